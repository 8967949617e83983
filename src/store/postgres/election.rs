//! Which of a node's processes is active: the one whose session holds the lock. Each winner starts a
//! new term, and every write names its term.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::runtime::Runtime;

use super::password_guard::ClearPasswordRefused;
use super::session::{Access, Session};
use super::{Postgres, TIMEOUT, create_tables};
use crate::store::contents::Contents;
use crate::store::database::{Database, Unfit};
use crate::store::generations::Store;
use crate::store::registry::{self, FORMAT};
use crate::store::stamp::{Stamp, StampFile};

const STAMP: &str = "postgres.stamp";
/// How often a standby looks for a newer primary.
const SURVEYS: Duration = Duration::from_secs(2);

const FIRST_TABLES: &str = "
    CREATE TABLE log (number bigint PRIMARY KEY, record bytea NOT NULL);
    CREATE TABLE bodies (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (toast_tuple_target = 8160);
    ALTER TABLE log ALTER record SET STORAGE EXTERNAL;
    ALTER TABLE bodies ALTER value SET STORAGE EXTERNAL;";

/// Drives connections on the thread that uses them, which spares each query two hand-overs.
pub(super) struct Driver(Option<Runtime>);

impl Driver {
    pub fn wait<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let timed = async { tokio::time::timeout(TIMEOUT, work).await };
        let runtime = self.0.as_ref().context("it is closed")?;
        runtime
            .block_on(timed)
            .with_context(|| format!("PostgreSQL did not answer in {TIMEOUT:?}"))?
    }
}

impl Drop for Driver {
    /// A plain drop panics inside another runtime.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// A process that wants to become the active one. Its methods block.
pub struct Candidate {
    access: Access,
    connection: Option<(Session, Arc<Driver>)>,
    connected: Instant,
    /// The file that says how far this process has seen the store come.
    stamp: Option<PathBuf>,
}

impl Candidate {
    pub fn new(access: Access) -> Self {
        Self { access, connection: None, connected: Instant::now(), stamp: None }
    }

    /// It will lead no store that is behind one which it has seen.
    pub fn remembering_in(self, folder: &Path) -> Self {
        Self { stamp: Some(folder.join(STAMP)), ..self }
    }

    /// An error drops the connection, and so the lock.
    fn ask<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session, &str) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let (mut session, driver) = match self.connection.take() {
            Some(open) => open,
            None => {
                self.connected = Instant::now();
                let driver = Driver(Some(
                    tokio::runtime::Builder::new_current_thread().enable_all().build()?,
                ));
                (driver.wait(Session::open(&self.access))?, driver.into())
            }
        };
        let answer = driver.wait(work(&mut session, &self.access.schema))?;
        self.connection = Some((session, driver));
        Ok(answer)
    }

    /// Gives the store, or `None` while another process is active.
    pub fn try_to_lead(&mut self) -> anyhow::Result<Option<Store<Postgres>>> {
        if self.access.has_several_hosts() && self.connected.elapsed() >= SURVEYS {
            self.connection = None;
        }
        let store = u64::from(crc32fast::hash(self.access.schema.as_bytes()));
        let known =
            self.stamp.as_deref().and_then(Stamp::read).filter(|known| known.store == store);
        let (term, seen) = self.ask(async |session, schema| {
            let is_locked = session.try_lock(None).await?;
            let (term, last) = session.position().await?;
            let seen = Stamp {
                store,
                revision: term.cast_unsigned(),
                checkpointed: 0,
                committed: last.cast_unsigned(),
            };
            if let Some(known) = &known {
                check_is_not_behind(&seen, known)?;
            }
            if !is_locked {
                return session.check_holder_can_commit().await.map(|()| (None, seen));
            }
            let term = begin_term(session, schema).await?;
            Ok((Some(term), Stamp { revision: term.cast_unsigned(), ..seen }))
        })?;
        let stamp = self
            .stamp
            .as_deref()
            .filter(|_| Some(seen) != known)
            .map(|path| StampFile::open(path, seen))
            .transpose()?;
        let Some((term, (session, driver))) =
            term.and_then(|term| Some((term, self.connection.take()?)))
        else {
            return Ok(None);
        };
        Ok(Some(Store::open(Postgres {
            stamp,
            ..Postgres::new(self.access.clone(), session, driver, Some(term))
        })?))
    }

    /// Reads the tables as they are at one moment, whether or not a node is running.
    pub fn contents(mut self) -> anyhow::Result<Contents> {
        let schema = self.access.schema.clone();
        anyhow::ensure!(self.has_schema()?, "PostgreSQL has no schema `{schema}`");
        let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        self.ask(async |session, _| Ok(session.client.batch_execute(snapshot).await?))?;
        let (session, driver) = self.connection.context("it is closed")?;
        let mut tables = Postgres::new(self.access, session, driver, None);
        let (_, records) = tables.read_log()?;
        Contents::new(Box::new(tables), records, Vec::new())
    }

    pub fn has_schema(&mut self) -> anyhow::Result<bool> {
        self.ask(async |session, schema| has_schema(session, schema).await)
    }

    pub fn drop_schema(&mut self) -> anyhow::Result<()> {
        self.ask(async |session, schema| {
            Ok(session
                .client
                .batch_execute(&format!(r#"DROP SCHEMA IF EXISTS "{schema}" CASCADE"#))
                .await?)
        })
    }
}

fn check_is_not_behind(seen: &Stamp, known: &Stamp) -> anyhow::Result<()> {
    anyhow::ensure!(
        seen.revision >= known.revision && seen.committed >= known.committed,
        "PostgreSQL is behind what this node has committed: it is at commit {} of term {}, and the node had reached commit {} of term {}. Bring the newer primary back, or give up what it had with `waystation store accept-loss`",
        seen.committed,
        seen.revision,
        known.committed,
        known.revision
    );
    Ok(())
}

/// Makes a process forget how far its store had come. It says whether it knew.
pub fn accept_loss(folder: &Path) -> std::io::Result<bool> {
    match std::fs::remove_file(folder.join(STAMP)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        removed => removed.and_then(|()| crate::store::restored::mark(folder)).map(|()| true),
    }
}

/// Whether the server has turned the node away, as opposed to being out of reach.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<tokio_postgres::Error>().and_then(|error| error.code());
    let wants_clear_password = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref())
        .any(|cause| cause.is::<ClearPasswordRefused>());
    // The classes of a wrong login, an unknown database and a missing privilege.
    error.is::<Unfit>()
        || wants_clear_password
        || code.is_some_and(|code| ["28", "3D", "42"].contains(&&code.code()[..2]))
}

async fn has_schema(session: &Session, schema: &str) -> anyhow::Result<bool> {
    Ok(session
        .client
        .query_opt("SELECT FROM pg_namespace WHERE nspname = $1", &[&schema])
        .await?
        .is_some())
}

/// Its commit also waits until a synchronous replica has all that the last term left.
async fn begin_term(session: &mut Session, schema: &str) -> anyhow::Result<i64> {
    let is_new = !has_schema(session, schema).await?;
    let transaction = session.client.transaction().await?;
    if is_new {
        let moved =
            "SELECT nspname FROM pg_namespace WHERE starts_with(nspname, $1 || '$until') LIMIT 1";
        if let Some(moved) = transaction.query_opt(moved, &[&schema]).await? {
            let moved: String = moved.try_get(0)?;
            bail!(Unfit(format!(
                "this node's store was moved to SQLite; to begin anew here, drop the schema `{moved}`"
            )));
        }
        transaction.batch_execute(&format!(r#"CREATE SCHEMA "{schema}""#)).await?;
    }
    let state = "CREATE TABLE IF NOT EXISTS state AS SELECT 0 AS version, 0::bigint AS term, 0::bigint AS folded";
    transaction.batch_execute(state).await?;
    // It has no key, so a publication for all tables would forbid its updates.
    let lacks_identity =
        "SELECT FROM pg_class WHERE oid = 'state'::regclass AND relreplident <> 'f'";
    if transaction.execute(lacks_identity, &[]).await? > 0 {
        transaction.batch_execute("ALTER TABLE state REPLICA IDENTITY FULL").await?;
    }
    let version: i32 = transaction.query_one("SELECT version FROM state", &[]).await?.try_get(0)?;
    registry::check_format(version.cast_unsigned())?;
    if version == 0 {
        let tables = create_tables();
        let create = format!("{FIRST_TABLES} {tables} UPDATE state SET version = {FORMAT}");
        transaction.batch_execute(&create).await?;
    }
    // The planner's statistics would keep samples of messages, where no erasure reaches them.
    let sampled = "SELECT format('ALTER TABLE %I ALTER %I SET STATISTICS 0', relname, attname)
        FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
        WHERE nspname = $1 AND relkind = 'r' AND attname IN ('value', 'record') AND attstattarget IS DISTINCT FROM 0";
    for statement in transaction.query(sampled, &[&schema]).await? {
        transaction.batch_execute(statement.try_get(0)?).await?;
    }
    let term = transaction
        .query_one("UPDATE state SET term = term + 1 RETURNING term", &[])
        .await?
        .try_get(0)?;
    transaction.commit().await?;
    session.check_replicated().map(|()| term)
}
