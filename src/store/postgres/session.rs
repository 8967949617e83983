//! A connection to the server that takes writes, and the lock that makes its holder the node.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, Error, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connection::Connection;
use super::hosts;
use crate::model::NodeName;
use crate::net::tls;
use crate::store::database::Unfit;
use crate::topology::Topology;

/// A holder of the lock that has said nothing for this long is frozen or gone.
const SILENCE: Duration = Duration::from_secs(4);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The session that has the lock `$1`.
const HOLDER: &str = "FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
      AND classid::bigint << 32 | objid::bigint = $1";

/// Where a node's store is, with the secrets to reach it.
#[derive(Clone)]
pub struct Access {
    /// Each host has its own.
    configs: Vec<Config>,
    tls: MakeRustlsConnect,
    /// It has only the characters of a node's name, so quotes around it make it safe in SQL.
    pub schema: String,
}

impl Access {
    /// Gives `None` for a node on SQLite.
    pub fn of(topology: &Topology, node: &NodeName) -> anyhow::Result<Option<Self>> {
        let settings = topology.node(node)?;
        let Some(mut config) = settings.store.clone().map(|url| url.0) else { return Ok(None) };
        if let Some(password) = &settings.store_password {
            config.password(password.read(&topology.folder).context("in `store_password`")?);
        }
        let ca = settings
            .store_ca
            .as_ref()
            .map(|ca| ca.read(&topology.folder))
            .transpose()
            .context("in `store_ca`")?;
        let connector = if ca.is_some() || config.get_ssl_mode() == SslMode::Require {
            config.ssl_mode(SslMode::Require);
            tls::connector(ca.as_deref(), None)?
        } else {
            // As in libpq, a certificate is not judged where the server could as well show none.
            tls::unverified_connector()?
        };
        let mut tls = rustls::ClientConfig::clone(connector.config());
        tls.alpn_protocols = vec![b"postgresql".into()];
        let tls = MakeRustlsConnect::new(tls);
        config.application_name(format!("waystation {node}"));
        Ok(Some(Self { configs: hosts::separate(&config), tls, schema: settings.schema(node) }))
    }

    pub fn has_several_hosts(&self) -> bool {
        self.configs.len() > 1
    }

    pub fn in_schema(&self, schema: String) -> Self {
        Self { schema, ..self.clone() }
    }
}

pub struct Session {
    pub client: Client,
    pub process: i32,
    lock: i64,
    was_wait_cut_short: Arc<AtomicBool>,
    statements: HashMap<String, Statement>,
}

impl Session {
    pub async fn open(access: &Access) -> anyhow::Result<Self> {
        tokio::time::timeout(CONNECT_TIMEOUT, Self::connect(access))
            .await
            .with_context(|| format!("PostgreSQL did not answer in {CONNECT_TIMEOUT:?}"))?
    }

    async fn connect(Access { configs, tls, schema }: &Access) -> anyhow::Result<Self> {
        let Connection { client, was_wait_cut_short } =
            hosts::newest_primary(configs, tls).await.context("cannot connect to PostgreSQL")?;
        for (setting, harm) in [
            ("fsync", "a commit would not survive a power cut"),
            ("synchronous_commit", "a commit would not survive a crash"),
            ("track_activities", "a standby could not see that the active process is frozen"),
        ] {
            // Setting it keeps a reload of the server from changing it. `local` would not wait for a replica.
            let sql = match setting {
                "synchronous_commit" => {
                    "SELECT set_config($1, replace(current_setting($1), 'local', 'on'), false)"
                }
                _ => "SELECT current_setting($1)",
            };
            let value: String = client.query_one(sql, &[&setting]).await?.try_get(0)?;
            ensure!(value != "off", Unfit(format!("PostgreSQL has `{setting} = off`, so {harm}")));
        }
        // Every query is by key, and the planner's idea of a table that fills and empties is always old.
        let settings = format!(
            r#"SET search_path = "{schema}"; SET statement_timeout = 0; SET lock_timeout = 0;
               SET client_min_messages = warning; SET jit = off;
               SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off"#
        );
        client.batch_execute(&settings).await?;
        let process = client.query_one("SELECT pg_backend_pid()", &[]).await?.try_get(0)?;
        let lock =
            Sha256::digest(schema)[..7].iter().fold(0, |lock, byte| lock << 8 | i64::from(*byte));
        Ok(Self { client, process, lock, was_wait_cut_short, statements: HashMap::new() })
    }

    /// Checks that the last commit has reached the replicas. PostgreSQL reports success, with a
    /// mere warning, when someone has cancelled its wait for a synchronous replica.
    pub fn check_replicated(&self) -> anyhow::Result<()> {
        ensure!(
            !self.was_wait_cut_short.swap(false, Ordering::Relaxed),
            "PostgreSQL gave up waiting for its synchronous replica"
        );
        Ok(())
    }

    /// The term and the number of the last commit. Both are 0 for a store that does not exist.
    pub async fn position(&self) -> anyhow::Result<(i64, i64)> {
        if self.client.query_one("SELECT to_regclass('log') IS NULL", &[]).await?.try_get(0)? {
            return Ok((0, 0));
        }
        let row = self
            .client
            .query_one(
                "SELECT term, greatest(folded, (SELECT max(number) FROM log)) FROM state",
                &[],
            )
            .await?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    }

    /// A session that waits for a replica keeps the lock, even once its process has gone.
    pub async fn check_holder_can_commit(&mut self) -> anyhow::Result<()> {
        let waiting = self.statement(&format!("SELECT {HOLDER} AND wait_event = 'SyncRep' AND query_start < clock_timestamp() - make_interval(secs => $2)")).await?;
        ensure!(
            self.client.execute(&waiting, &[&self.lock, &SILENCE.as_secs_f64()]).await? == 0,
            "PostgreSQL cannot commit, since it waits for a synchronous replica"
        );
        Ok(())
    }

    pub async fn format(&self) -> anyhow::Result<u32> {
        let version: i32 =
            self.client.query_one("SELECT version FROM state", &[]).await?.try_get(0)?;
        Ok(version.cast_unsigned())
    }

    pub async fn statement(&mut self, sql: &str) -> Result<Statement, Error> {
        if let Some(known) = self.statements.get(sql) {
            return Ok(known.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Ends a holder that is silent, or that is this process's own `earlier` session.
    pub async fn try_lock(&mut self, earlier: Option<i32>) -> Result<bool, Error> {
        let is_gone = "pid = $2 OR wait_event_type = 'Client' AND state_change < clock_timestamp() - make_interval(secs => $3)";
        let oust = self
            .statement(&format!("SELECT pg_terminate_backend(pid, 1000) {HOLDER} AND ({is_gone})"))
            .await?;
        self.client.execute(&oust, &[&self.lock, &earlier, &SILENCE.as_secs_f64()]).await?;
        let lock = self.statement("SELECT pg_try_advisory_lock($1)").await?;
        self.client.query_one(&lock, &[&self.lock]).await?.try_get(0)
    }
}
