//! The options and kinds of sockets that only some systems have. A connection works without them.

use std::time::Duration;

use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio_postgres::config::{Config, Host};

/// Keeps the system from taking more than so many bytes that it cannot send yet.
pub fn limit_unsent_bytes(_stream: &TcpStream, _bytes: u32) {
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(_stream).set_tcp_notsent_lowat(_bytes);
}

/// Makes the connection fail if what is sent stays unacknowledged for so long.
pub fn set_acknowledgement_timeout(_stream: &TcpStream, _timeout: Option<Duration>) {
    #[cfg(target_os = "linux")]
    let _ = SockRef::from(_stream).set_tcp_user_timeout(_timeout);
}

/// Lets so many connections wait to be accepted. The usual 128 make a burst's clients wait a second.
pub fn set_backlog(listener: &TcpListener, connections: i32) {
    let _ = SockRef::from(listener).listen(connections);
}

/// Has the system test the connection whenever it has been idle for so long.
pub fn probe_when_idle(stream: &TcpStream, idle: Duration) {
    let probes = socket2::TcpKeepalive::new().with_time(idle).with_interval(idle);
    let _ = SockRef::from(stream).set_tcp_keepalive(&probes);
}

/// Whether bytes wait in the system, which the runtime may not know yet.
pub fn has_input(stream: &TcpStream) -> bool {
    let peeked = SockRef::from(stream).peek(&mut [std::mem::MaybeUninit::uninit()]);
    peeked.is_ok_and(|count| count > 0)
}

/// Adds a PostgreSQL host, which may be a socket in this machine's file system.
pub fn add_postgres_host(config: &mut Config, host: &Host) {
    match host {
        Host::Tcp(name) => config.host(name),
        Host::Unix(path) => config.host_path(path),
    };
}
