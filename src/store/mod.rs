//! The only place with SQL: keeps a ledger in SQLite or PostgreSQL, and upgrades, checks, dumps and
//! moves what is kept there.
//!
//! It may touch the data folder and the database, and decides nothing about a message.

mod commit;
mod contents;
mod database;
mod generations;
pub mod migrate;
mod ownership;
mod postgres;
mod progress;
mod registry;
pub mod restored;
mod salvage;
mod sqlite;
mod stamp;
#[cfg(test)]
mod tests;
mod upgrade;
mod v1;

pub use self::contents::Contents;
pub use self::ownership::{claim, lock};
pub use self::postgres::{Access, Candidate, accept_loss, is_refusal};
pub use self::salvage::{Salvaged, salvage};
pub use self::sqlite::{FILE, Sqlite};

#[cfg(test)]
pub fn table_names() -> impl Iterator<Item = &'static str> {
    registry::tables().map(|table| table.name())
}
