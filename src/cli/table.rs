//! Rows in aligned columns, for people.

use std::time::Duration;

use super::{printable, say};

pub fn print<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> anyhow::Result<()> {
    let rows = Vec::from_iter(
        [titles.map(str::to_uppercase)]
            .into_iter()
            .chain(rows)
            .map(|row| row.map(|cell| printable(&cell))),
    );
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    for row in rows {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  ")).collect();
        say!("{}", line.trim_end());
    }
    Ok(())
}

/// Writes a time in its two largest units.
pub fn roughly(time: Duration) -> String {
    let whole = if time.as_secs() == 0 {
        Duration::from_millis(time.as_millis() as u64)
    } else {
        Duration::from_secs(time.as_secs())
    };
    Vec::from_iter(humantime::format_duration(whole).to_string().split(' ').take(2)).join(" ")
}

pub fn or_dash(cell: Option<impl ToString>) -> String {
    cell.map_or("-".into(), |cell| cell.to_string())
}

/// The first few, and how many more there are.
pub fn some_of(all: impl IntoIterator<Item = impl ToString>) -> String {
    let mut all = all.into_iter();
    let first = Vec::from_iter(all.by_ref().take(3).map(|it| it.to_string())).join(", ");
    match all.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
