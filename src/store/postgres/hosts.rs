//! Chooses among a store's hosts. After a failover the old primary may boot again, and take writes too.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::{Connection, HOST_TIMEOUT, more_telling};
use crate::platform::sockets;

pub fn separate(all: &Config) -> Vec<Config> {
    let one = |index: usize| {
        let mut one = Config::new();
        match all.get_hosts().get(index) {
            Some(host) => sockets::add_postgres_host(&mut one, host),
            // TLS needs a name, and a certificate can have an address as one.
            None => _ = one.host(all.get_hostaddrs()[index].to_string()),
        }
        all.get_hostaddrs().get(index).map(|address| one.hostaddr(*address));
        all.get_ports().get(index).or(all.get_ports().first()).map(|port| one.port(*port));
        all.get_user().map(|user| one.user(user));
        all.get_password().map(|password| one.password(password));
        all.get_dbname().map(|name| one.dbname(name));
        all.get_options().map(|options| one.options(options));
        all.get_application_name().map(|name| one.application_name(name));
        // PostgreSQL has no TLS on a Unix socket, which no network carries.
        let is_local = !matches!(one.get_hosts(), [Host::Tcp(_)]) && one.get_hostaddrs().is_empty();
        one.ssl_mode(if is_local { SslMode::Disable } else { all.get_ssl_mode() })
            .ssl_negotiation(all.get_ssl_negotiation())
            .channel_binding(all.get_channel_binding())
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .connect_timeout(HOST_TIMEOUT);
        one
    };
    (0..all.get_hosts().len().max(all.get_hostaddrs().len())).map(one).collect()
}

/// Connects to the host that was promoted last, among those that take writes.
pub async fn newest_primary(
    configs: &[Config],
    tls: &MakeRustlsConnect,
) -> anyhow::Result<Connection> {
    let survey = async |config| {
        let connection = Connection::open(config, tls).await?;
        // The name begins with the timeline, which each promotion raises. Some hosted servers withhold it.
        let name = connection
            .client
            .query_one("SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)", &[])
            .await;
        anyhow::Ok((name.and_then(|row| row.try_get::<_, String>(0)).ok(), connection))
    };
    let mut answers = FuturesUnordered::from_iter(configs.iter().map(survey));
    let mut failure = anyhow::anyhow!("it has no host");
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(first) => {
                let others: Vec<_> =
                    answers.take_until(tokio::time::sleep(HOST_TIMEOUT)).collect().await;
                return Ok(others
                    .into_iter()
                    .flatten()
                    .fold(first, |best, other| if other.0 > best.0 { other } else { best })
                    .1);
            }
            Err(error) => failure = more_telling(failure, error),
        }
    }
    Err(failure)
}
