//! One suite for both databases. Dropping a store without closing it is a crash.

#[path = "../../tests/behaviour/support/postgres.rs"]
mod server;

#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
mod power_cuts;

use std::collections::BTreeMap;
use std::fs;

use super::{Access, Candidate, Sqlite};
use crate::ledger::{Hold, Ledger, Span, Storage, Table};
use crate::topology::Topology;

const TABLES: [Table<(u8, u64), (u32, Hold)>; 2] =
    [Table::new("queue_entries"), Table::new("custody_items")];

fn body_of(value: u32) -> bytes::Bytes {
    value
        .to_be_bytes()
        .repeat(if value.is_multiple_of(8) { 60_000 } else { value as usize % 50 })
        .into()
}

/// Enough is written for many generations, so rows are met in both of them and in the tables.
fn acts_like_ordered_maps_through_folds_and_crashes(mut open: impl FnMut() -> Box<dyn Storage>) {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut ledger = Ledger::open(open());
    let mut expected = BTreeMap::new();
    let mut committed = expected.clone();
    let mut slices = 0;
    for step in 0..20_000 {
        let place = rng.usize(..2);
        let key = (rng.u8(254..), rng.u64(..150));
        let value = rng.u32(..);
        let table = &TABLES[place];
        match rng.u16(..3000) {
            0..3 => {
                drop(ledger);
                (ledger, expected) = (Ledger::open(open()), committed.clone());
            }
            3 => drop(ledger.upkeep().tidy()),
            4..200 => {
                ledger.commit().unwrap();
                committed = expected.clone();
                if ledger.upkeep().owes_checkpoint() {
                    ledger.upkeep().checkpoint_some();
                    slices += 1;
                }
            }
            action => {
                let taken = ledger.take(table, &key);
                assert_eq!(
                    taken.as_ref().map(|(value, _)| *value),
                    expected.remove(&(place, key)),
                    "step {step}"
                );
                if let Some((value, body)) = taken {
                    assert!(ledger.body(body.body()) == Ok(body_of(value)), "step {step}");
                    ledger.release_body(body);
                }
                if action > 1400 {
                    let body = ledger.keep_body(body_of(value));
                    ledger.insert(table, &key, &(value, body));
                    expected.insert((place, key), value);
                }
            }
        }
        let page = ledger
            .scan(table, Span::prefix(&key.0).from(&key), 3)
            .into_iter()
            .map(|(key, (value, _))| (key, value));
        let due = expected
            .range((place, key)..=(place, (key.0, u64::MAX)))
            .take(3)
            .map(|((_, key), value)| (*key, *value));
        assert_eq!(Vec::from_iter(page), Vec::from_iter(due), "step {step}");
    }
    assert!(slices > 100, "{slices}");
    ledger.commit().unwrap();
    ledger.upkeep().close();
    drop(ledger);
    let mut storage = open();
    let bodies = (1..20_000).filter(|id| storage.body(*id).unwrap().is_some());
    assert_eq!(bodies.count(), expected.len());
}

#[test]
fn the_suite_passes_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    acts_like_ordered_maps_through_folds_and_crashes(|| {
        Box::new(Sqlite::open(folder.path()).unwrap())
    });
}

fn open_with_quota(
    folder: &std::path::Path,
    quota: u64,
) -> anyhow::Result<super::generations::Store<Sqlite>> {
    let mut store = Sqlite::open(folder)?;
    crate::ledger::Upkeep::fit_logs_to(&mut store, Some(quota));
    Ok(store)
}

/// Generations then fill by their bytes.
#[test]
fn the_suite_passes_on_sqlite_with_a_short_log() {
    let folder = tempfile::tempdir().unwrap();
    acts_like_ordered_maps_through_folds_and_crashes(|| {
        Box::new(open_with_quota(folder.path(), 32 << 20).unwrap())
    });
}

#[test]
fn a_store_holds_still_for_a_backup() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("waystation.db");
    let mut ledger = Ledger::open(Box::new(open_with_quota(folder.path(), 32 << 20).unwrap()));
    let grow = |ledger: &mut Ledger| {
        for _ in 0..70 {
            let _ = ledger.keep_body(vec![7; 100_000].into());
            ledger.commit().unwrap();
        }
        fs::read(&file).unwrap()
    };
    let snapshot = ledger.upkeep().snapshot().unwrap();
    let copy = fs::read(&file).unwrap();
    assert!(grow(&mut ledger) == copy);
    drop(snapshot);
    assert!(grow(&mut ledger) != copy);
}

#[test]
fn a_long_row_that_is_rewritten_leaves_no_copy_for_an_erasure_to_miss() {
    const PAGES: Table<u8, String> = Table::new("archive_pages");
    let folder = tempfile::tempdir().unwrap();
    let mut ledger = Ledger::open(Box::new(Sqlite::open(folder.path()).unwrap()));
    let mut has_a_marker_after = |text: String| {
        ledger.put(&PAGES, &1, &text);
        ledger.commit().unwrap();
        ledger.upkeep().scrub().unwrap();
        let file = fs::read(folder.path().join("waystation.db")).unwrap();
        memchr::memmem::find(&file, b"a-marker").is_some()
    };
    assert!(has_a_marker_after("a-marker".repeat(10_000)));
    assert!(!has_a_marker_after(String::new()));
}

#[test]
#[ignore = "needs PostgreSQL; .ci/run installs it"]
fn the_suite_passes_on_postgres() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = server::Postgres::new(port);
    let topology =
        Topology::parse(&format!("[nodes.n]\nlisten = '127.0.0.1:1'\nstore = '{}'", server.url()))
            .unwrap();
    let mut candidate =
        Candidate::new(Access::of(&topology, &"n".parse().unwrap()).unwrap().unwrap());
    acts_like_ordered_maps_through_folds_and_crashes(|| {
        Box::new(
            std::iter::repeat_with(|| candidate.try_to_lead().unwrap()).flatten().next().unwrap(),
        )
    });
}

#[test]
fn without_its_stamp_a_log_may_lose_only_its_last_record() {
    const WORDS: Table<u8, String> = Table::new("queues");
    let rows_after_damage_to = |words: &[&str]| {
        let folder = tempfile::tempdir().unwrap();
        let mut ledger = Ledger::open(Box::new(Sqlite::open(folder.path()).unwrap()));
        for (key, word) in [(1, "first"), (2, "second")] {
            ledger.put(&WORDS, &key, &word.into());
            ledger.commit().unwrap();
        }
        drop(ledger);
        fs::remove_file(folder.path().join("waystation.stamp")).unwrap();
        let path = folder.path().join("waystation.log0");
        let mut log = fs::read(&path).unwrap();
        for word in words {
            let at = memchr::memmem::find(&log, word.as_bytes()).unwrap();
            log[at] ^= 1;
        }
        fs::write(path, log).unwrap();
        Sqlite::open(folder.path()).map(|store| Ledger::open(Box::new(store)).all(&WORDS))
    };
    assert_eq!(rows_after_damage_to(&["second"]).unwrap(), [(1, "first".into())]);
    for words in [&["first"][..], &["first", "second"]] {
        assert!(
            format!("{:#}", rows_after_damage_to(words).unwrap_err())
                .contains("waystation.log1 is damaged")
        );
    }
}

/// If this fails, raise `FORMAT` and give `upgrade.rs` the step, and only then change the figures.
#[test]
fn the_tables_change_only_with_the_format() {
    let mut names = Vec::from_iter(super::registry::tables().map(|table| table.name()));
    let listed = names.len();
    names.sort();
    names.dedup();
    assert_eq!((super::registry::FORMAT, listed, names.len()), (3, 106, 106));
}

#[test]
fn no_mark_reaches_the_tables_before_its_messages() {
    const MARKS: Table<u64, ()> = Table::new("inbox_streams");
    const MESSAGES: Table<u64, ()> = Table::of_messages("queue_entries");
    let folder = tempfile::tempdir().unwrap();
    let mut ledger = Ledger::open(Box::new(Sqlite::open(folder.path()).unwrap()));
    let rows = |table: &str| {
        let copy = tempfile::tempdir().unwrap();
        for name in ["waystation.db", "waystation.db-wal"] {
            fs::copy(folder.path().join(name), copy.path().join(name)).unwrap();
        }
        let file = rusqlite::Connection::open(copy.path().join("waystation.db")).unwrap();
        let count = format!("SELECT count(*) FROM {table}");
        file.query_row(&count, [], |row| row.get::<_, u32>(0)).unwrap()
    };
    let mut seen = Vec::new();
    for number in 0..200 {
        ledger.put(&MARKS, &number, &());
        ledger.put(&MESSAGES, &number, &());
        ledger.commit().unwrap();
        if ledger.upkeep().owes_checkpoint() {
            ledger.upkeep().checkpoint_some();
            seen.push((rows(MARKS.name), rows(MESSAGES.name)));
        }
    }
    assert!(seen.iter().all(|(marks, messages)| marks <= messages), "{seen:?}");
    assert!(seen.iter().any(|(marks, messages)| marks < messages), "{seen:?}");
}
