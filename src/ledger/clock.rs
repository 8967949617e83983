//! A node's own time. It goes on from one start to the next whatever the system's clock says, so a
//! clock that is wrong, or is put right, ages nothing and reorders nothing.

use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{Durability, Ledger, Table};
use crate::model::Timestamp;

pub const CLOCK: Table<(), Clock> = Table::new("clock");

/// The time is stored this often, so no row has a time more than this after the stored one.
const NOTED_EVERY: Duration = Duration::from_secs(1);

/// How long a machine has run. Nobody can set it, so it measures a pause between two processes.
#[derive(Clone, Debug, Serialize, Encode, Decode)]
pub struct Uptime {
    #[n(0)]
    pub boot: String,
    #[n(1)]
    pub elapsed: Duration,
}

#[derive(Clone, Serialize, Encode, Decode)]
pub struct Clock {
    /// The node's time when this process began, and the machine's uptime then.
    #[n(0)]
    pub start: Timestamp,
    #[n(1)]
    uptime: Option<Uptime>,
    #[n(2)]
    noted: Timestamp,
}

impl Clock {
    /// Both readings of the uptime are rounded down, so a start adds this, or time could go back.
    pub const UPTIME_ERROR: Duration = Duration::from_millis(20);

    /// A pause that the uptime cannot measure does not count, so messages outlast a machine that is off.
    pub fn resume(ledger: &mut Ledger, wall: Timestamp, uptime: Option<Uptime>) -> Self {
        let start = ledger.get(&CLOCK, &()).map_or(wall, |last| {
            let ran = last
                .uptime
                .zip(uptime.as_ref())
                .filter(|(then, now)| then.boot == now.boot)
                .and_then(|(then, now)| now.elapsed.checked_sub(then.elapsed));
            let measured = ran.map(|ran| last.start + ran + Self::UPTIME_ERROR);
            measured.filter(|now| *now >= last.noted).unwrap_or(last.noted + NOTED_EVERY)
        });
        Self { start, uptime, noted: Timestamp::default() }
    }

    /// This must be called before each commit that changes something.
    pub fn note(&mut self, ledger: &mut Ledger, now: Timestamp) {
        if now.since(self.noted) >= NOTED_EVERY {
            self.noted = now;
            ledger.with(Durability::Deferred, |ledger| ledger.put(&CLOCK, &(), self));
        }
    }

    /// Forgets that the time was stored, since the commit failed.
    pub fn unnoted(self) -> Self {
        Self { noted: Timestamp::default(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::memory::MemoryStorage;

    #[test]
    fn only_the_uptime_of_one_boot_measures_a_pause() {
        let uptime = |boot: &str, seconds| {
            Some(Uptime { boot: boot.into(), elapsed: Duration::from_secs(seconds) })
        };
        let mut ledger = Ledger::open(Box::new(MemoryStorage::default()));
        let mut first = Clock::resume(&mut ledger, Timestamp(1_000_000), uptime("a", 100));
        first.note(&mut ledger, Timestamp(1_050_000));
        for wall in [0, u64::MAX / 2].map(Timestamp) {
            let mut start = |uptime| Clock::resume(&mut ledger, wall, uptime).start.0;
            assert_eq!(start(uptime("a", 400)), 1_300_020);
            assert_eq!([uptime("b", 400), uptime("a", 120), None].map(start), [1_051_000; 3]);
        }
    }
}
