//! Reads a SQLite file page by page, without SQLite, which gives up at the first damage in its tree.
//! The layout is that of <https://www.sqlite.org/fileformat2.html>. No page is trusted.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use rusqlite::types::Value;

/// The size of every store's pages.
pub const PAGE_BYTES: usize = 16384;
const FILE_HEADER_BYTES: usize = 100;
/// A page of the pointer map has an entry of five bytes for each of the pages that follow it.
const MAPPED_PAGES: u32 = PAGE_BYTES as u32 / 5;
/// No row or body is larger.
const MAX_CELL_BYTES: usize = 64 << 20;

pub struct PageFile {
    file: File,
    pub pages: u32,
}

/// What the pointer map says of a page.
pub enum Mapped {
    Root,
    ChildOf(u32),
    /// It is free, or holds the rest of a long cell.
    NotOfATree,
    Unknown,
}

/// A page of a b-tree, as far as it can be read.
#[derive(Default)]
pub struct TreePage {
    pub children: Vec<u32>,
    pub cells: Vec<Cell>,
    pub has_damaged_cells: bool,
}

pub struct Cell {
    /// The rows of a table that is `WITHOUT ROWID` have none.
    pub row_id: Option<i64>,
    pub columns: Vec<Value>,
}

#[derive(Clone, Copy)]
struct Layout {
    is_leaf: bool,
    has_row_ids: bool,
}

impl PageFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let pages = file.metadata()?.len().div_ceil(PAGE_BYTES as u64) as u32;
        Ok(Self { file, pages })
    }

    /// Pages are numbered from 1. One that is cut short is filled with zeros.
    fn read(&mut self, number: u32) -> Option<Vec<u8>> {
        let index = number.checked_sub(1).filter(|index| *index < self.pages)?;
        self.file.seek(SeekFrom::Start(u64::from(index) * PAGE_BYTES as u64)).ok()?;
        let mut page = Vec::with_capacity(PAGE_BYTES);
        (&self.file).take(PAGE_BYTES as u64).read_to_end(&mut page).ok()?;
        page.resize(PAGE_BYTES, 0);
        Some(page)
    }

    /// The store's format, if the file's header is there.
    pub fn user_version(&mut self) -> Option<u32> {
        let page = self.read(1).filter(|page| page.starts_with(b"SQLite format 3\0"))?;
        word(&page, 60)
    }

    pub fn mapped(&mut self, number: u32) -> Mapped {
        let Some(after_first) = number.checked_sub(2) else { return Mapped::Root };
        let place = after_first % (MAPPED_PAGES + 1);
        if place == 0 {
            return Mapped::NotOfATree;
        }
        let Some(map) = self.read(number - place) else { return Mapped::Unknown };
        let at = 5 * (place as usize - 1);
        match (map[at], word(&map, at + 1).unwrap_or(0)) {
            (1, 0) => Mapped::Root,
            (2, 0) => Mapped::NotOfATree,
            (3 | 4, parent) if (1..=self.pages).contains(&parent) => Mapped::NotOfATree,
            (5, parent) if (1..=self.pages).contains(&parent) => Mapped::ChildOf(parent),
            _ => Mapped::Unknown,
        }
    }

    /// Gives `None` unless the page begins as one of a b-tree does.
    pub fn tree_page(&mut self, number: u32) -> Option<TreePage> {
        let page = self.read(number)?;
        let start = if number == 1 { FILE_HEADER_BYTES } else { 0 };
        let layout = match page[start] {
            2 => Layout { is_leaf: false, has_row_ids: false },
            5 => Layout { is_leaf: false, has_row_ids: true },
            10 => Layout { is_leaf: true, has_row_ids: false },
            13 => Layout { is_leaf: true, has_row_ids: true },
            _ => return None,
        };
        let count = usize::from(u16::from_be_bytes([page[start + 3], page[start + 4]]));
        let pointers = &page[start + if layout.is_leaf { 8 } else { 12 }..];
        let mut tree = TreePage::default();
        if !layout.is_leaf {
            tree.children.extend(word(&page, start + 8));
        }
        for pointer in pointers.as_chunks().0.iter().take(count) {
            let mut rest = page.get(usize::from(u16::from_be_bytes(*pointer))..).unwrap_or(&[]);
            if !layout.is_leaf {
                tree.children.extend(word(rest, 0));
                rest = rest.get(4..).unwrap_or(&[]);
            }
            if layout.is_leaf || !layout.has_row_ids {
                match self.cell(rest, layout) {
                    Some(cell) => tree.cells.push(cell),
                    None => tree.has_damaged_cells = true,
                }
            }
        }
        Some(tree)
    }

    fn cell(&mut self, mut rest: &[u8], layout: Layout) -> Option<Cell> {
        let length = usize::try_from(varint(&mut rest)?).ok().filter(|it| *it <= MAX_CELL_BYTES)?;
        let row_id = if layout.has_row_ids { Some(varint(&mut rest)?.cast_signed()) } else { None };
        let (local, after) = rest.split_at_checked(local_bytes(length, layout))?;
        let mut record = local.to_vec();
        let mut next = word(after, 0);
        while record.len() < length {
            let overflow = self.read(next?)?;
            next = word(&overflow, 0);
            record.extend(overflow[4..].iter().take(length - record.len()));
        }
        Some(Cell { row_id, columns: columns(&record)? })
    }
}

/// How much of a record is on its cell's own page, by section 1.6 of the format.
fn local_bytes(length: usize, layout: Layout) -> usize {
    let most = if layout.has_row_ids { PAGE_BYTES - 35 } else { (PAGE_BYTES - 12) * 64 / 255 - 23 };
    let least = (PAGE_BYTES - 12) * 32 / 255 - 23;
    if length <= most {
        return length;
    }
    let filling_the_last_page = least + (length - least) % (PAGE_BYTES - 4);
    if filling_the_last_page <= most { filling_the_last_page } else { least }
}

/// Reads a record, by section 2.1 of the format. A store has no real numbers.
fn columns(record: &[u8]) -> Option<Vec<Value>> {
    let mut rest = record;
    let header_bytes = usize::try_from(varint(&mut rest)?).ok()?;
    let mut types = record.get(record.len() - rest.len()..header_bytes)?;
    let mut values = &record[header_bytes..];
    let mut columns = Vec::new();
    while !types.is_empty() {
        columns.push(match varint(&mut types)? {
            0 => Value::Null,
            kind @ 1..=6 => {
                let bytes = values.split_off(..[1, 2, 3, 4, 6, 8][kind as usize - 1])?;
                let sign = i64::from(bytes[0].cast_signed()) >> 8;
                Value::Integer(bytes.iter().fold(sign, |sum, byte| (sum << 8) | i64::from(*byte)))
            }
            8 => Value::Integer(0),
            9 => Value::Integer(1),
            kind @ 12.. => {
                let bytes = values.split_off(..usize::try_from((kind - 12) / 2).ok()?)?;
                match kind % 2 {
                    0 => Value::Blob(bytes.to_vec()),
                    _ => Value::Text(String::from_utf8_lossy(bytes).into()),
                }
            }
            _ => return None,
        });
    }
    Some(columns)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = (value << 7) | u64::from(byte & 0x7F);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some((value << 8) | u64::from(*bytes.split_off_first()?))
}
