//! Power cuts at every sync, a failure of every write, and harm to every file. `WAYSTATION_SEEDS`
//! says how many of the possible outcomes of each are tried.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;

use super::disk::{Disk, Files, Moment};
use crate::ledger::{Change, Changes, Row, Span, Storage, Tables, Upkeep, intact, write_row};
use crate::store::registry;

/// It makes generations short, and SQLite's own checkpoints frequent.
const QUOTA: u64 = 2 << 20;
const COMMITS: usize = 36;
/// Small ones soon replace each other. The large ones stay for long enough to reach the tables.
const SMALL_BODIES: u64 = 12;
const BODIES: u64 = SMALL_BODIES + 5;

/// Every row, and the first bodies.
type Contents = (BTreeMap<&'static str, Vec<Row>>, Vec<Option<Bytes>>);

fn tries(usual: u64) -> u64 {
    std::env::var("WAYSTATION_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn folder_of(files: &Files) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

/// An error is a refusal.
fn open(files: &Files) -> anyhow::Result<Contents> {
    let folder = folder_of(files);
    Disk::without_syncs(|| {
        let mut store = super::open_with_quota(folder.path(), QUOTA)?;
        let rows = registry::tables()
            .map(|table| Ok((table.name(), store.rows(table.name(), &Span::all(), usize::MAX)?)));
        let mut rows = rows.collect::<anyhow::Result<BTreeMap<_, _>>>()?;
        rows.retain(|_, rows| !rows.is_empty());
        Ok((rows, (1..=BODIES).map(|id| store.body(id)).collect::<Result<_, _>>()?))
    })
}

fn commit_number(number: usize) -> Changes {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    let mut changes = Changes::default();
    let id = rng.u64(1..=SMALL_BODIES);
    let key = vec![number as u8];
    let id = if number % 3 == 2 { BODIES - number as u64 % 5 } else { id };
    let rows = [
        (key.clone().into(), Change::Put(write_row(&key, &number).into())),
        (vec![rng.u8(..) % 40 + 100].into(), Change::Delete),
    ];
    changes.rows.insert("queue_entries", rows.into());
    let body =
        Bytes::from_iter(std::iter::repeat_with(|| rng.u8(..)).take([30, 900, 70_000][number % 3]));
    changes.bodies.insert(id, if number % 7 == 6 { Change::Delete } else { Change::Put(body) });
    changes
}

fn contents_after(commits: usize) -> Contents {
    let mut all = Changes::default();
    (0..commits).for_each(|number| all.absorb(commit_number(number), &mut Changes::default()));
    let rows = all.rows.iter().map(|(table, rows)| {
        (
            *table,
            rows.iter()
                .filter_map(|(key, it)| Some((key.to_vec(), it.value()?.to_vec())))
                .collect(),
        )
    });
    (
        rows.collect(),
        (1..=BODIES).map(|id| all.bodies.get(&id).and_then(Change::value).cloned()).collect(),
    )
}

/// From an empty folder through checkpoints, a backup and a clean stop to another. Whatever fails is
/// tried again, as a sender or an operator would.
fn work(folder: &Path) {
    let start = || {
        super::open_with_quota(folder, QUOTA)
            .or_else(|_| super::open_with_quota(folder, QUOTA))
            .unwrap()
    };
    let mut store = start();
    for number in 0..COMMITS {
        store
            .commit(commit_number(number))
            .or_else(|_| store.commit(commit_number(number)))
            .unwrap();
        Disk::note_progress(number + 1);
        match number {
            8 => drop(store.tidy()),
            12 | 35 => {
                let is_frozen = || folder.join("waystation.db-wal").exists();
                assert!(store.snapshot().is_err() || is_frozen());
            }
            16 => {
                store.close();
                drop(store);
                store = start();
            }
            _ => {}
        }
    }
    store.close();
}

fn record(disk: Disk) -> Disk {
    let folder = tempfile::tempdir().unwrap();
    disk.run(folder.path(), || work(folder.path())).0
}

/// A power cut alone must never cost a confirmed commit, nor make the node refuse to start.
fn check(moment: &Moment, seed: u64) -> Result<(), String> {
    let contents = open(&moment.after_a_power_cut(&mut fastrand::Rng::with_seed(seed)))
        .map_err(|error| format!("{error:#}"))?;
    let is_whole =
        (moment.progress..=moment.progress + 1).any(|commits| contents == contents_after(commits));
    is_whole.then_some(()).ok_or_else(|| format!("it lacks some of {} commits", moment.progress))
}

fn first_fault(disk: &Disk, tries: u64) -> Option<String> {
    let mut cuts = disk
        .moments
        .iter()
        .zip(0..)
        .flat_map(|(moment, place)| (0..tries).map(move |it| (moment, place << 32 | it)));
    cuts.find_map(|(moment, seed)| Some(format!("seed {seed:x}: {}", check(moment, seed).err()?)))
}

#[test]
fn a_power_cut_at_any_sync_leaves_every_confirmed_commit() {
    let disk = record(Disk::default());
    assert!(disk.moments.len() > 2 * COMMITS, "{}", disk.moments.len());
    assert_eq!(first_fault(&disk, tries(4)), None);
}

#[test]
fn without_any_one_kind_of_sync_a_power_cut_does_harm() {
    for ignored in [".log", ".db-wal", ".db", "/"] {
        let mut disk = Disk::default();
        disk.ignored = Some(ignored);
        assert!(
            first_fault(&record(disk), 4).is_some(),
            "nothing went wrong without the syncs of {ignored}"
        );
    }
}

#[test]
fn a_write_or_a_sync_that_fails_costs_nothing_even_if_the_power_goes_next() {
    let operations = record(Disk::default()).operations;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut places = Vec::from_iter(0..operations);
    rng.shuffle(&mut places);
    for failing in places.into_iter().take(tries(40) as usize) {
        let mut disk = Disk::default();
        disk.failing = Some(failing);
        let moments = record(disk).moments;
        for moment in rng.choose_multiple(&moments, 3).into_iter().chain(moments.last()) {
            assert_eq!(check(moment, rng.u64(..)), Ok(()), "with operation {failing} failing");
        }
    }
}

#[test]
fn a_power_cut_at_any_sync_of_an_upgrade_loses_nothing() {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released/0.1/killed/hq");
    let mut files = Files::new();
    for entry in fs::read_dir(released).unwrap().flatten() {
        let Some(name) = entry.file_name().to_str().unwrap().strip_suffix(".gz").map(String::from)
        else {
            continue;
        };
        flate2::read::GzDecoder::new(fs::File::open(entry.path()).unwrap())
            .read_to_end(files.entry(name).or_default())
            .unwrap();
    }
    let expected = open(&files).unwrap();
    let folder = folder_of(&files);
    let (disk, _store) = Disk::default()
        .run(folder.path(), || super::open_with_quota(folder.path(), QUOTA).unwrap());
    assert!(disk.moments.len() > 20 && expected.0.len() > 20);
    for (moment, place) in disk.moments.iter().zip(0..) {
        for seed in (0..tries(2)).map(|it| place << 32 | it) {
            let files = moment.after_a_power_cut(&mut fastrand::Rng::with_seed(seed));
            assert!(
                open(&files).unwrap_or_else(|error| panic!("seed {seed:x}: {error:#}")) == expected,
                "seed {seed:x}"
            );
        }
    }
}

/// A node names a row that fails its checksum, and a body that its row refers to and that is not there.
fn is_whole_or_named((rows, bodies): &Contents, (all_rows, all_bodies): &Contents) -> bool {
    let has_damaged_row = rows.values().flatten().any(|(key, row)| intact(key, row).is_err());
    (rows == all_rows || has_damaged_row)
        && bodies
            .iter()
            .zip(all_bodies)
            .all(|(body, due)| body == due || body.is_none() || due.is_none())
}

#[test]
fn the_loss_the_cutting_or_a_flipped_bit_of_any_file_ends_whole_or_refused() {
    let disk = record(Disk::default());
    let mut rng = fastrand::Rng::with_seed(2);
    let mut refusals = 0;
    let killed = [3, 11, 15, 22]
        .map(|commits| disk.moments.iter().find(|it| it.progress == commits).unwrap());
    for moment in killed.into_iter().chain(disk.moments.last()) {
        let files = moment.written();
        let (confirmed, whole) = (contents_after(moment.progress), open(&files).unwrap());
        for (name, bytes) in files.iter().filter(|(_, bytes)| !bytes.is_empty()) {
            // Most of a file is zeros or a body's bulk, so half of the flips go next to zeros, where its structure is.
            let edges =
                Vec::from_iter((1..bytes.len()).filter(|at| bytes[*at] != 0 && bytes[at - 1] == 0));
            for attempt in 0..tries(12) {
                let mut harmed = files.clone();
                let at = if rng.bool() {
                    *rng.choice(&edges).unwrap_or(&0)
                } else {
                    rng.usize(..bytes.len())
                };
                match attempt {
                    0 => drop(harmed.remove(name)),
                    1 => harmed.get_mut(name).unwrap().clear(),
                    _ if attempt % 4 == 2 => harmed.get_mut(name).unwrap().truncate(at),
                    _ => harmed.get_mut(name).unwrap()[at] ^= 1 << rng.u8(..8),
                }
                match open(&harmed) {
                    Ok(found) => assert!(
                        is_whole_or_named(&found, &whole) || is_whole_or_named(&found, &confirmed),
                        "{name}, attempt {attempt} at {at}, after {} commits",
                        moment.progress
                    ),
                    Err(_) => refusals += 1,
                }
            }
        }
    }
    assert!(refusals > 20, "{refusals}");
}
