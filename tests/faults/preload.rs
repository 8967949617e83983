//! Preloaded into a node, it makes its disk and clock misbehave while a file of the fault's name is in
//! the folder `$FAULTS`. `$CLOCK_SHIFT` moves its clock by that many seconds.
//! `$DIE_AT_SYNC` kills it at that sync, counted from 1. The tests build it with rustc.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

const EIO: c_int = 5;
const ENOSPC: c_int = 28;
const SIGKILL: c_int = 9;
const CLOCK_REALTIME: c_int = 0;
const CLOCK_MONOTONIC: c_int = 1;
const RTLD_NEXT: *mut c_void = -1isize as *mut c_void;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn raise(signal: c_int) -> c_int;
    safe fn __errno_location() -> *mut c_int;
}

fn switch(fault: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("FAULTS").unwrap_or_default()).join(fault)
}

fn fails(fault: &str, errno: c_int) -> bool {
    let is_on = switch(fault).exists();
    if is_on {
        // SAFETY: it is this thread's own.
        unsafe { *__errno_location() = errno };
    }
    is_on
}

/// SAFETY: `F` must be the type of the function with this name.
unsafe fn real<F>(name: &CStr) -> F {
    unsafe { std::mem::transmute_copy(&dlsym(RTLD_NEXT, name.as_ptr())) }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    static SYNCS: AtomicU32 = AtomicU32::new(1);
    if std::env::var("DIE_AT_SYNC") == Ok(SYNCS.fetch_add(1, Ordering::SeqCst).to_string()) {
        raise(SIGKILL);
    }
    while switch("hold-sync").exists() {
        let _ = std::fs::write(switch("held"), "");
        std::thread::sleep(Duration::from_millis(5));
    }
    if fails("fail-sync", EIO) {
        -1
    } else {
        unsafe { real::<extern "C" fn(c_int) -> c_int>(c"fsync")(file) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}

#[unsafe(no_mangle)]
extern "C" fn pwrite64(file: c_int, bytes: *const c_void, count: usize, offset: i64) -> isize {
    type Write = extern "C" fn(c_int, *const c_void, usize, i64) -> isize;
    if fails("disk-full", ENOSPC) {
        -1
    } else {
        unsafe { real::<Write>(c"pwrite64")(file, bytes, count, offset) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn writev(file: c_int, pieces: *const c_void, count: c_int) -> isize {
    type Write = extern "C" fn(c_int, *const c_void, c_int) -> isize;
    if PathBuf::from(format!("/proc/self/fd/{file}")).is_file() && fails("disk-full", ENOSPC) {
        -1
    } else {
        unsafe { real::<Write>(c"writev")(file, pieces, count) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int {
    let result = unsafe {
        real::<extern "C" fn(c_int, &mut [i64; 2]) -> c_int>(c"clock_gettime")(clock, time)
    };
    if clock == CLOCK_REALTIME {
        time[0] += 86_400
            * (i64::from(switch("day-ahead").exists()) - i64::from(switch("day-behind").exists()));
        time[0] += std::env::var("CLOCK_SHIFT").map_or(0, |seconds| seconds.parse().unwrap_or(0));
    }
    if clock == CLOCK_MONOTONIC {
        static STOPPED_AT: Mutex<Option<[i64; 2]>> = Mutex::new(None);
        let mut stopped_at = STOPPED_AT.lock().unwrap();
        *stopped_at = switch("timers-stopped").exists().then(|| stopped_at.unwrap_or(*time));
        *time = stopped_at.unwrap_or(*time);
    }
    result
}
