//! Moves a stopped node between SQLite and PostgreSQL. The copy is made under another name and read
//! back, and only then takes its place. The original is renamed and never deleted.

use std::path::Path;

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use super::database::{Database, Pages};
use super::postgres::Postgres;
use super::{Access, Candidate, FILE, Sqlite, commit, registry};
use crate::ledger::{ByTable, Change, Changes, Span, Upkeep, intact};
use crate::platform::files;

const PAGE: usize = 1000;
const BODY_BYTES_AT_ONCE: usize = 8 << 20;

pub struct Moved {
    pub rows: usize,
    /// Where the original now is.
    pub original: String,
}

pub fn to_postgres(folder: &Path, access: &Access) -> anyhow::Result<Moved> {
    ensure!(folder.join(FILE).exists(), "{} holds no store", folder.display());
    let mut source = Sqlite::open(folder)?.into_database()?;
    let schema = &access.schema;
    ensure!(
        !Candidate::new(access.clone()).has_schema()?,
        "PostgreSQL has a schema `{schema}` already; drop it if it holds nothing that you need"
    );
    // No node's schema has a `$` in its name.
    let staging = access.in_schema(format!("{schema}$incoming"));
    Candidate::new(staging.clone()).drop_schema()?;
    let mut target = lead(staging)?;
    let rows = copy(&mut source, &mut target)?;
    // The copy counts its terms and commits anew.
    super::accept_loss(folder)?;
    target.rename(schema)?;
    source.close();
    drop(source);
    let original = folder.join(format!("{FILE}.until-{}", jiff::Timestamp::now().as_second()));
    std::fs::remove_file(folder.join(super::sqlite::STAMP))?;
    files::rename(&folder.join(FILE), &original)?;
    Ok(Moved { rows, original: original.display().to_string() })
}

pub fn to_sqlite(access: &Access, folder: &Path) -> anyhow::Result<Moved> {
    let _lock = super::lock(folder)?;
    let schema = &access.schema;
    ensure!(!folder.join(FILE).exists(), "{} holds a store already", folder.display());
    ensure!(Candidate::new(access.clone()).has_schema()?, "PostgreSQL has no schema `{schema}`");
    let mut source = lead(access.clone())?;
    let staging = files::private_scratch_folder(folder)?;
    let mut target = Sqlite::open(staging.path())?.into_database()?;
    let rows = copy(&mut source, &mut target)?;
    target.close();
    drop(target);
    files::rename(&staging.path().join(FILE), &folder.join(FILE))?;
    let original = format!("{schema}$until_{}", jiff::Timestamp::now().as_second());
    source.rename(&original)?;
    Ok(Moved { rows, original: format!("the schema `{original}`") })
}

fn lead(access: Access) -> anyhow::Result<Postgres> {
    Ok(Candidate::new(access)
        .try_to_lead()?
        .context("a process of this node is running; stop them all")?
        .into_database()?)
}

fn copy(source: &mut impl Database, target: &mut impl Database) -> anyhow::Result<usize> {
    let copied = read_all(source, |page| Ok(target.checkpoint(page, 0)?))?;
    ensure!(
        read_all(target, |_| Ok(()))? == copied,
        "the copy differs from the original, which stays in use"
    );
    Ok(copied.0)
}

/// Gives the count of rows and bodies, and their digest.
fn read_all(
    database: &mut impl Database,
    mut take: impl FnMut(&Changes) -> anyhow::Result<()>,
) -> anyhow::Result<(usize, [u8; 32])> {
    let mut count = 0;
    let mut digest = Sha256::new();
    let mut take = |mut page: Changes| {
        count += page.len();
        digest.update(commit::write(&mut page));
        take(&page)
    };
    for table in registry::tables().map(|table| table.name()) {
        let mut pages = Pages::of(table, Span::all());
        while let Some(rows) =
            pages.next(|table, span, limit| database.tables().rows(table, span, limit))?
        {
            ensure!(
                rows.iter().all(|(key, value)| intact(key, value).is_ok()),
                "a row of `{table}` is damaged"
            );
            let rows = rows.into_iter().map(|(key, value)| (key.into(), Change::Put(value.into())));
            take(Changes {
                rows: ByTable::from_iter([(table, rows.collect())]),
                ..Changes::default()
            })?;
        }
    }
    let mut after = 0;
    while let ids @ [_, ..] = &database.tables().body_ids(after, PAGE)?[..] {
        let mut page = Changes::default();
        let mut bytes = 0;
        for &id in ids {
            let body =
                database.tables().body(id)?.with_context(|| format!("the body {id} is damaged"))?;
            (after, bytes) = (id, bytes + body.len());
            page.bodies.insert(id, Change::Put(body));
            if bytes >= BODY_BYTES_AT_ONCE {
                break;
            }
        }
        take(page)?;
    }
    Ok((count, digest.finalize().into()))
}
