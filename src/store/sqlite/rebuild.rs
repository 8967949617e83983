//! Makes a sound database of the rows on a damaged one's pages. Rows and bodies have checksums, so
//! all that must be found out is which table each page belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rusqlite::types::Value;
use rusqlite::{Connection, params};

use super::folder::FILE;
use super::pages::{Cell, Mapped, PageFile, TreePage};
use super::{FIRST_TABLES, create_tables};
use crate::store::registry;

/// SQLite's own list of the tables is on the first page. This keeps a second one, far from it.
pub const NOTE_ROOTS: &str = "
    CREATE TABLE IF NOT EXISTS roots (name TEXT NOT NULL, page INTEGER NOT NULL);
    DELETE FROM roots;
    INSERT INTO roots SELECT name, rootpage FROM sqlite_schema WHERE type = 'table';";

/// The tables that are not the ledger's, but which a salvage reads.
const OWN_TABLES: [&str; 2] = ["bodies", "log"];
/// No tree of a store is deeper.
const MAX_DEPTH: usize = 20;

pub struct Rebuilt {
    pub database: Connection,
    pub gone: Vec<String>,
}

/// Which table each page belongs to.
struct Owners {
    of_page: BTreeMap<u32, String>,
    /// The tables of which a page or a cell cannot be read.
    damaged: BTreeSet<String>,
}

pub fn rebuild(damaged: &Path, new: &Path) -> anyhow::Result<Rebuilt> {
    let mut file = PageFile::open(damaged)?;
    let mut owners = Owners::descend(&mut file);
    let database = Connection::open(new)?;
    let format = file.user_version().filter(|it| (1..=registry::FORMAT).contains(it)).unwrap_or(0);
    let tables = create_tables();
    database.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = {format};
         BEGIN; {FIRST_TABLES} {tables} DELETE FROM log;
         ALTER TABLE log ADD revision INTEGER NOT NULL DEFAULT 0;"
    ))?;
    let mut ownerless_rows = 0;
    for number in 2..=file.pages {
        let Some(page) = live_page(&mut file, &owners, number) else { continue };
        let owner = owners.climb(&mut file, number).or_else(|| guess_table(&page));
        match &owner {
            Some(table) if page.has_damaged_cells => _ = owners.damaged.insert(table.clone()),
            Some(_) => {}
            None => ownerless_rows += page.cells.iter().filter(|it| it.row_id.is_none()).count(),
        }
        for cell in page.cells {
            keep(&database, owner.as_deref(), cell)?;
        }
    }
    database.execute_batch("COMMIT")?;

    let mut gone = vec![format!("anything that was on the damaged pages of {FILE}")];
    for table in owners.damaged {
        gone.push(format!("a part of the table `{table}`, whose pages cannot be read"));
    }
    if ownerless_rows > 0 {
        gone.push(format!("{ownerless_rows} rows whose table can no longer be told"));
    }
    Ok(Rebuilt { database, gone })
}

/// A free page may still hold rows that were deleted.
fn live_page(file: &mut PageFile, owners: &Owners, number: u32) -> Option<TreePage> {
    let is_live =
        owners.of_page.contains_key(&number) || !matches!(file.mapped(number), Mapped::NotOfATree);
    if is_live { file.tree_page(number) } else { None }
}

impl Owners {
    /// Goes down from each table's root, as far as the pages allow.
    fn descend(file: &mut PageFile) -> Self {
        let mut owners = Self { of_page: find_roots(file), damaged: BTreeSet::new() };
        let mut unread = Vec::from_iter(owners.of_page.clone());
        while let Some((number, table)) = unread.pop() {
            let Some(page) = file.tree_page(number) else {
                owners.damaged.insert(table);
                continue;
            };
            for child in page.children {
                // A damaged pointer must not take another table's page.
                let is_anothers = matches!(file.mapped(child), Mapped::ChildOf(it) if it != number);
                if !is_anothers && !owners.of_page.contains_key(&child) {
                    owners.of_page.insert(child, table.clone());
                    unread.push((child, table.clone()));
                }
            }
        }
        owners
    }

    /// Goes up by the pointer map, for a page below one that is damaged.
    fn climb(&self, file: &mut PageFile, mut number: u32) -> Option<String> {
        for _ in 0..MAX_DEPTH {
            if let Some(table) = self.of_page.get(&number) {
                return Some(table.clone());
            }
            let Mapped::ChildOf(parent) = file.mapped(number) else { break };
            number = parent;
        }
        None
    }
}

/// Reads both lists of the tables. Where they differ, SQLite's own is the newer.
fn find_roots(file: &mut PageFile) -> BTreeMap<u32, String> {
    let is_known = |name: &str| {
        OWN_TABLES.contains(&name) || registry::tables().any(|table| table.name() == name)
    };
    let mut roots = BTreeMap::new();
    for number in 1..=file.pages {
        let is_live = !matches!(file.mapped(number), Mapped::NotOfATree);
        let Some(page) = is_live.then(|| file.tree_page(number)).flatten() else { continue };
        for cell in page.cells {
            match &cell.columns[..] {
                [_, Value::Text(name), _, Value::Integer(root), _] if is_known(name) => {
                    roots.insert(name.clone(), *root as u32);
                }
                [Value::Text(name), Value::Integer(root)] if is_known(name) => {
                    roots.entry(name.clone()).or_insert(*root as u32);
                }
                _ => {}
            }
        }
    }
    roots.into_iter().map(|(name, root)| (root, name)).collect()
}

/// Messages show their table by their shape, when nothing else does.
fn guess_table(page: &TreePage) -> Option<String> {
    page.cells.iter().find_map(|cell| {
        let [Value::Blob(key), Value::Blob(row)] = &cell.columns[..] else { return None };
        let mut tables = registry::tables().filter(|table| table.is_of_messages());
        Some(tables.find(|table| table.check(key, row).is_ok())?.name().to_owned())
    })
}

fn keep(database: &Connection, table: Option<&str>, cell: Cell) -> rusqlite::Result<()> {
    let insert = |table: &str, places: &str| {
        database.prepare_cached(&format!("INSERT OR IGNORE INTO {table} VALUES ({places})"))
    };
    match (table, cell.row_id, &cell.columns[..]) {
        (_, Some(id), [Value::Null, Value::Integer(checksum), Value::Blob(bytes)])
            if i64::from(crc32fast::hash(bytes)) == *checksum =>
        {
            insert("bodies", "?, ?, ?")?.execute(params![id, checksum, bytes])?;
        }
        (Some("log"), Some(_), [mark, folded, is_needed, revision @ ..]) => {
            let revision = revision.first().unwrap_or(&Value::Integer(0));
            insert("log", "?, ?, ?, ?")?.execute([mark, folded, is_needed, revision])?;
        }
        (Some(table), None, [key, row]) if !OWN_TABLES.contains(&table) => {
            insert(table, "?, ?")?.execute([key, row])?;
        }
        _ => {}
    }
    Ok(())
}
