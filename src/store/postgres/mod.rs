//! A database in a schema of its own, for as long as this process's term lasts.

mod connection;
mod election;
mod hosts;
mod password_guard;
mod scrub;
mod session;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use tokio::time::error::Elapsed;

use self::election::Driver;
use self::session::Session;
use self::window::Window;
use super::database::{Database, Listing, Unfit};
use super::registry;
use super::registry::FORMAT;
use super::stamp::StampFile;
use crate::ledger::{
    AnyTable, Change, Changes, Key, Row, RowKey, Scrubbing, Snapshot, Space, Span, StoreError,
    Tables, Tidiness, Upkeep,
};

pub use self::election::{Candidate, accept_loss, is_refusal};
pub use self::session::Access;

/// The longest that any one exchange with the server may take.
const TIMEOUT: Duration = Duration::from_secs(10);
/// For getting a broken connection back, before the term is given up.
const RESUMING: Duration = Duration::from_secs(3);
const RESUME_PAUSE: Duration = Duration::from_millis(50);
/// Well inside the silence after which a standby takes over.
const HEARTBEAT: Duration = Duration::from_secs(1);
const BODIES: &str = "bodies";
/// A reload of the server can turn `fsync` off under an open session.
const FENCE: &str = "term = $1 AND current_setting('fsync')::boolean";

pub struct Postgres {
    access: Access,
    session: Session,
    driver: Arc<Driver>,
    /// A process that only reads has no term, and so can pass no fence.
    term: Option<i64>,
    /// The last commit that the server has confirmed.
    confirmed: i64,
    stamp: Option<StampFile>,
    windows: BTreeMap<&'static str, Window>,
    lost: Option<StoreError>,
}

impl Postgres {
    fn new(access: Access, session: Session, driver: Arc<Driver>, term: Option<i64>) -> Self {
        Self {
            access,
            session,
            driver,
            term,
            confirmed: 0,
            stamp: None,
            windows: BTreeMap::new(),
            lost: None,
        }
    }

    /// If the connection breaks, `work` is done again on a new one. So a commit whose result was
    /// lost on the way gets one, and `work` must bear repeating.
    fn run<T>(
        &mut self,
        work: impl AsyncFn(&mut Session) -> anyhow::Result<T>,
    ) -> Result<T, StoreError> {
        self.lost.clone().map_or(Ok(()), Err)?;
        let work = async |session: &mut Session| {
            let done = work(session).await?;
            session.check_replicated().map(|()| done)
        };
        let mut result = self.driver.wait(work(&mut self.session));
        let first_failure = Instant::now();
        let mut pause = Duration::ZERO;
        while result.as_ref().is_err_and(|error| !error.is::<Unfit>() && !error.is::<Elapsed>())
            && self.term.is_some()
            && first_failure.elapsed() < RESUMING
        {
            std::thread::sleep(std::mem::replace(&mut pause, RESUME_PAUSE));
            result = self.resume().and_then(|()| self.driver.wait(work(&mut self.session)));
        }
        result.map_err(|error| self.lost.insert(StoreError::Lost(format!("{error:#}"))).clone())
    }

    fn resume(&mut self) -> anyhow::Result<()> {
        self.driver.wait(async {
            let mut session = Session::open(&self.access).await?;
            let is_locked = session.try_lock(Some(self.session.process)).await?;
            let (term, last) = session.position().await?;
            ensure!(Some(term) <= self.term, Unfit("another process has taken over".into()));
            ensure!(
                Some(term) == self.term && last >= self.confirmed,
                Unfit("PostgreSQL has lost commits that it had confirmed".into())
            );
            ensure!(is_locked, "another process holds the lock");
            self.session = session;
            tracing::warn!("connected to PostgreSQL again");
            Ok(())
        })
    }

    pub fn rename(&mut self, schema: &str) -> anyhow::Result<()> {
        let sql = format!(r#"ALTER SCHEMA "{}" RENAME TO "{schema}""#, self.access.schema);
        self.driver.wait(async { Ok(self.session.client.batch_execute(&sql).await?) })
    }
}

fn create_tables() -> String {
    let create = |table: &dyn AnyTable| {
        format!(
            "CREATE TABLE IF NOT EXISTS {} (key bytea PRIMARY KEY, value bytea NOT NULL);",
            table.name()
        )
    };
    registry::tables().map(create).collect()
}

fn check_fence(rows: u64) -> anyhow::Result<()> {
    ensure!(
        rows == 1,
        Unfit("another process has taken over, or PostgreSQL has `fsync = off`".into())
    );
    Ok(())
}

/// One table's changes, as arrays for two statements.
#[derive(Default)]
struct Columns<'a> {
    keys: Vec<&'a [u8]>,
    values: Vec<&'a [u8]>,
    deleted: Vec<&'a [u8]>,
}

impl<'a> Columns<'a> {
    fn of(rows: &'a BTreeMap<RowKey, Change<Bytes>>) -> Self {
        let mut columns = Self::default();
        for (key, change) in rows {
            match change.value() {
                Some(value) => {
                    columns.keys.push(key);
                    columns.values.push(value);
                }
                None => columns.deleted.push(key),
            }
        }
        columns
    }
}

impl Tables for Postgres {
    fn row(&mut self, table: &'static str, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut window = self.windows.remove(table).unwrap_or_default();
        let row = window.get(key, |span, limit| self.rows(table, span, limit));
        self.windows.insert(table, window);
        row
    }

    fn rows(
        &mut self,
        table: &'static str,
        span: &Span,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let sql = format!(
            "SELECT key, value FROM {table} WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3"
        );
        let limit = i64::try_from(limit).ok();
        self.run(async |session| {
            let select = session.statement(&sql).await?;
            let rows = session.client.query(&select, &[&span.start, &span.end, &limit]).await?;
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
        })
    }

    fn body(&mut self, id: u64) -> Result<Option<Bytes>, StoreError> {
        let row = self.row(BODIES, &id.to_bytes())?.map(Bytes::from).unwrap_or_default();
        let intact = row
            .split_last_chunk()
            .filter(|(body, sum)| crc32fast::hash(body).to_be_bytes() == **sum);
        Ok(intact.map(|(body, _)| row.slice_ref(body)))
    }
}

impl Listing for Postgres {
    fn format(&mut self) -> Result<u32, StoreError> {
        self.run(async |session| session.format().await)
    }

    fn body_ids(&mut self, after: u64, limit: usize) -> Result<Vec<u64>, StoreError> {
        let keys: Vec<Vec<u8>> = self.run(async |session| {
            let select = "SELECT key FROM bodies WHERE key > $1 ORDER BY key LIMIT $2";
            let rows = session.client.query(select, &[&after.to_bytes(), &(limit as i64)]).await?;
            rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
        })?;
        keys.iter().map(|key| u64::read(&mut &key[..]).ok_or(StoreError::Damaged(BODIES))).collect()
    }
}

impl Database for Postgres {
    fn tables(&mut self) -> &mut dyn Listing {
        self
    }

    fn create_tables(&mut self) -> Result<(), StoreError> {
        self.run(async |session| Ok(session.client.batch_execute(&create_tables()).await?))
    }

    fn raise_format(&mut self) -> Result<(), StoreError> {
        let term = self.term;
        let raise = format!("UPDATE state SET version = {FORMAT} WHERE {FENCE}");
        self.run(async |session| check_fence(session.client.execute(&raise, &[&term]).await?))
    }

    fn read_log(&mut self) -> Result<(u64, Vec<Bytes>), StoreError> {
        let (checkpointed, log): (i64, Vec<(i64, Vec<u8>)>) =
            self.run(async |Session { client, .. }| {
                let checkpointed =
                    client.query_one("SELECT folded FROM state", &[]).await?.try_get(0)?;
                let log =
                    client.query("SELECT number, record FROM log ORDER BY number", &[]).await?;
                Ok((
                    checkpointed,
                    log.iter()
                        .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
                        .collect::<anyhow::Result<_>>()?,
                ))
            })?;
        if log.iter().zip(checkpointed + 1..).any(|((found, _), due)| *found != due) {
            return Err(StoreError::Damaged("log"));
        }
        self.confirmed = checkpointed + log.len() as i64;
        Ok((
            checkpointed.cast_unsigned(),
            log.into_iter().map(|(_, record)| record.into()).collect(),
        ))
    }

    fn append(&mut self, number: u64, record: &[u8]) -> Result<(), StoreError> {
        // A repeat writes again, since only a write waits for the replica.
        let sql = format!(
            "INSERT INTO log SELECT $2, $3 FROM state WHERE {FENCE} ON CONFLICT (number) DO UPDATE SET record = excluded.record"
        );
        let term = self.term;
        let number = number.cast_signed();
        self.run(async |session| {
            let insert = session.statement(&sql).await?;
            check_fence(session.client.execute(&insert, &[&term, &number, &record]).await?)
        })?;
        self.confirmed = number;
        if let Some(stamp) = &mut self.stamp {
            stamp.advance(|stamp| stamp.committed = number.cast_unsigned());
        }
        Ok(())
    }

    fn checkpoint(&mut self, changes: &Changes, through: u64) -> Result<(), StoreError> {
        self.windows.clear();
        if let Some(stamp) = &self.stamp {
            stamp.sync();
        }
        let summed = |body: &Bytes| {
            Change::Put([body, &crc32fast::hash(body).to_be_bytes()[..]].concat().into())
        };
        let bodies = changes
            .bodies
            .iter()
            .map(|(id, change)| {
                (id.to_bytes().into(), change.value().map_or(Change::Delete, summed))
            })
            .collect();
        let tables = Vec::from_iter(
            changes
                .rows
                .iter()
                .chain([(&BODIES, &bodies)])
                .map(|(table, rows)| (*table, Columns::of(rows))),
        );
        let term = self.term;
        let through = through.cast_signed();
        self.run(async |Session { client, .. }| {
            let transaction = client.transaction().await?;
            check_fence(transaction.execute(&format!("UPDATE state SET folded = $2 WHERE {FENCE}"), &[&term, &through]).await?)?;
            for (table, Columns { keys, values, deleted }) in &tables {
                if !deleted.is_empty() {
                    transaction.execute(&format!("DELETE FROM {table} WHERE key = ANY($1)"), &[deleted]).await?;
                }
                if !keys.is_empty() {
                    let put = format!("INSERT INTO {table} SELECT * FROM unnest($1::bytea[], $2::bytea[]) ON CONFLICT (key) DO UPDATE SET value = excluded.value");
                    transaction.execute(&put, &[keys, values]).await?;
                }
            }
            transaction.execute("DELETE FROM log WHERE number <= $1", &[&through]).await?;
            transaction.commit().await?;
            // Autovacuum comes once a minute, by when the log would have left gigabytes behind.
            Ok(client.batch_execute("VACUUM (SKIP_LOCKED, TRUNCATE false) log").await?)
        })
    }
}

/// The server looks after its own space and backups.
impl Upkeep for Postgres {
    fn heartbeat(&self) -> Option<Duration> {
        Some(HEARTBEAT)
    }

    fn scrub(&mut self) -> Result<Scrubbing, StoreError> {
        self.run(async |session| scrub::rewrite_tables(&session.client).await)
    }

    fn confirm(&mut self) -> Result<(), StoreError> {
        let term = self.term;
        self.run(async |session| {
            let select = session.statement(&format!("SELECT FROM state WHERE {FENCE}")).await?;
            check_fence(session.client.execute(&select, &[&term]).await?)
        })
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn fit_logs_to(&mut self, _quota: Option<u64>) {}

    fn tidy(&mut self) -> Tidiness {
        Tidiness::Done
    }

    fn begin_scrubbing(&mut self) -> Result<(), StoreError> {
        Ok(())
    }

    fn close(&mut self) {}

    fn snapshot(&mut self) -> Result<Snapshot, StoreError> {
        Err(StoreError::Failed("back this store up with its database's own tools".into()))
    }
}
