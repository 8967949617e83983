//! This process's limits, and how it is asked to stop or to reload.

use std::io;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// From now on, only its owner can read a file that this process makes.
pub fn make_new_files_private() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

/// The most bytes that this process may write to one file, if there is a limit.
pub fn file_size_limit() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

/// The most descriptors that this process may have open, if there is a limit.
pub fn open_file_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Readies the process to run a node, and gives what `stop_request` gives.
pub fn become_server() -> io::Result<CancellationToken> {
    allow_many_connections();
    // Now a write past a limit on file size fails as on a full disk, and does not end the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    stop_request()
}

pub fn allow_many_connections() {
    let most = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// The token is cancelled when the process is asked to stop: by SIGTERM or SIGINT.
pub fn stop_request() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(guard);
    });
    Ok(stop)
}

/// The system's requests that the process read its settings again.
pub struct ReloadRequests(Signal);

impl ReloadRequests {
    /// What an operator calls such a request.
    pub const NAME: &str = "SIGHUP";

    /// From the first call on, such a request no longer ends the process.
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::hangup()).map(Self)
    }

    pub async fn recv(&mut self) -> Option<()> {
        self.0.recv().await
    }
}
