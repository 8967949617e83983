//! What a process has used, and for how long the machine has run. Only Linux tells either so far.

use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// The most memory that it has held at once.
    pub memory: ByteSize,
}

impl Usage {
    pub fn of(process: u32) -> anyhow::Result<Self> {
        let read = |file| {
            std::fs::read_to_string(format!("/proc/{process}/{file}"))
                .context("this measurement needs Linux's /proc")
        };
        let stat = read("stat")?;
        let status = read("status")?;
        let parse = || {
            // proc(5): utime and stime, in ticks of 10 ms.
            let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
            let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
            let peak = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
            Some(Self { cpu: Duration::from_millis(10 * ticks), memory: ByteSize::kib(peak) })
        };
        parse().context("cannot read /proc")
    }
}

/// Gives a name for the machine's latest start, and the time since. Nobody can set that clock.
pub fn uptime() -> Option<(String, Duration)> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let seconds = std::fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some((boot.trim().into(), Duration::try_from_secs_f64(seconds).ok()?))
}
