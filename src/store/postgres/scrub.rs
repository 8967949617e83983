//! Clears a store's tables of what has been deleted, when an operator erases a message. A deleted
//! row stays in its table's file until that file is written anew.

use tokio_postgres::Client;

use crate::ledger::Scrubbing;

/// Tables are locked while they are rewritten, so larger ones would hold up the node too long.
const REWRITTEN_BYTES: i64 = 64 << 20;

/// `state` holds no message, and standbys read it.
const TABLES: &str = "
    SELECT string_agg(quote_ident(relname), ', '), sum(pg_total_relation_size(oid))::bigint
    FROM pg_class
    WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
      AND relkind = 'r' AND relname <> 'state' AND pg_relation_size(oid) > 0";

const REWRITTEN: &str = "PostgreSQL's tables were written anew. It can still hold the message in its \
    write-ahead log and its backups, and for any transaction that was open meanwhile.";
const NOT_REWRITTEN: &str = "PostgreSQL still holds the message in its tables' files, which are too \
    large or too busy to be written anew while the node serves. To clear them, stop the node and run \
    VACUUM FULL on its tables. The write-ahead log and backups hold it too.";

pub async fn rewrite_tables(client: &Client) -> anyhow::Result<Scrubbing> {
    let found = client.query_one(TABLES, &[]).await?;
    let Some(tables) = found.try_get::<_, Option<&str>>(0)? else {
        return Ok(Scrubbing::Done { remains: Some(REWRITTEN) });
    };
    if found.try_get::<_, i64>(1)? > REWRITTEN_BYTES {
        return Ok(Scrubbing::Done { remains: Some(NOT_REWRITTEN) });
    }
    // A backup may have a lock on them, and a longer wait would pass for a server that hangs.
    client.batch_execute("SET statement_timeout = '5s'").await?;
    let rewritten = client.batch_execute(&format!("VACUUM FULL {tables}")).await;
    client.batch_execute("SET statement_timeout = 0").await?;
    if let Err(error) = &rewritten {
        tracing::warn!(cause = ?error.as_db_error().map(|it| it.message()), "cannot rewrite the tables");
    }
    Ok(Scrubbing::Done { remains: Some(if rewritten.is_ok() { REWRITTEN } else { NOT_REWRITTEN }) })
}
