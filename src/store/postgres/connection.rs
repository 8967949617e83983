//! Opens a connection to one host, with as much TLS as the store's settings ask for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::Severity;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::password_guard::PasswordGuard;

/// A host has this long to accept a connection, and the others this long to answer once one has.
pub const HOST_TIMEOUT: Duration = Duration::from_secs(1);
const DEFAULT_PORT: u16 = 5432;

pub struct Connection {
    pub client: Client,
    pub was_wait_cut_short: Arc<AtomicBool>,
}

impl Connection {
    /// The `config` names one host. It is an error if that host takes no writes.
    pub async fn open(config: &Config, tls: &MakeRustlsConnect) -> anyhow::Result<Self> {
        match config.get_hosts() {
            [Host::Tcp(name)] if config.get_ssl_mode() == SslMode::Prefer => {
                Self::open_guarded(config, name, tls.clone()).await
            }
            _ => {
                let (client, driver) = config.connect(tls.clone()).await?;
                Ok(Self::drive(client, driver))
            }
        }
    }

    /// The server may decline TLS, so the socket must be one that guards the password.
    async fn open_guarded(
        config: &Config,
        name: &str,
        mut tls: MakeRustlsConnect,
    ) -> anyhow::Result<Self> {
        let port = config.get_ports().first().copied().unwrap_or(DEFAULT_PORT);
        let host = config.get_hostaddrs().first().map_or(name.to_owned(), ToString::to_string);
        let mut failure = anyhow!("{name} has no address");
        for address in lookup_host((host, port)).await.with_context(|| name.to_owned())? {
            let attempt = async {
                let stream = tokio::time::timeout(HOST_TIMEOUT, TcpStream::connect(address));
                let stream = stream.await.unwrap_or(Err(std::io::ErrorKind::TimedOut.into()));
                let stream = stream.with_context(|| address.to_string())?;
                stream.set_nodelay(true)?;
                let tls = MakeTlsConnect::<PasswordGuard>::make_tls_connect(&mut tls, name)?;
                let (client, driver) = config.connect_raw(PasswordGuard::new(stream), tls).await?;
                let connection = Self::drive(client, driver);
                let mode = connection.client.query_one("SHOW transaction_read_only", &[]).await?;
                ensure!(mode.try_get::<_, &str>(0)? == "off", "{address} does not allow writes");
                Ok(connection)
            };
            match attempt.await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = more_telling(failure, error),
            }
        }
        Err(failure)
    }

    fn drive<Socket, Tls>(
        client: Client,
        mut driver: tokio_postgres::Connection<Socket, Tls>,
    ) -> Self
    where
        Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        Tls: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let was_wait_cut_short = Arc::<AtomicBool>::default();
        let flag = was_wait_cut_short.clone();
        tokio::spawn(async move {
            let mut messages = stream::poll_fn(|context| driver.poll_message(context));
            while let Some(Ok(message)) = messages.next().await {
                // Its text is translated, and its code is that of any warning.
                if let AsyncMessage::Notice(notice) = message
                    && notice.file() == Some("syncrep.c")
                    && notice.parsed_severity() == Some(Severity::Warning)
                {
                    flag.store(true, Ordering::Relaxed);
                }
            }
        });
        Self { client, was_wait_cut_short }
    }
}

/// A server's own word says most, and a host that is down says least.
pub fn more_telling(earlier: anyhow::Error, later: anyhow::Error) -> anyhow::Error {
    let rank = |error: &anyhow::Error| {
        error.downcast_ref::<tokio_postgres::Error>().map(|error| error.code().is_some())
    };
    if rank(&earlier) > rank(&later) { earlier } else { later }
}
