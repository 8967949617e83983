//! Keeps a refused login from being tried in a loop, which would lock its account.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::{Instant, timeout};

/// The waits after each refusal in a row. The last one repeats.
pub type Waits = &'static [Duration];

/// Directories commonly lock an account after five wrong passwords in half an hour.
pub const PASSWORD_WAITS: Waits =
    &[Duration::from_secs(2), Duration::from_mins(1), Duration::from_mins(30)];
pub const TOKEN_WAITS: Waits = &[
    Duration::from_secs(2),
    Duration::from_secs(10),
    Duration::from_mins(1),
    Duration::from_mins(5),
];
/// A refusal comes sooner than this, so a request that takes longer has been let in.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// What is known of one name and secret. All who log in with them share it.
pub struct Account {
    waits: Waits,
    record: Mutex<Record>,
    /// Until the login is known to work, only the holder of this tries it.
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Record {
    is_proven: bool,
    refusals_in_a_row: usize,
    /// The users whose last try was refused. One alone may only lack a right at its service.
    refused: BTreeSet<String>,
    cause: String,
    next_try: Instant,
    hurry: watch::Receiver<()>,
}

impl Account {
    /// A change of `hurry` is an operator's word that it may be tried again at once.
    pub fn new(waits: Waits, mut hurry: watch::Receiver<()>) -> Self {
        hurry.mark_unchanged();
        let record = Record {
            is_proven: false,
            refusals_in_a_row: 0,
            refused: BTreeSet::new(),
            cause: String::new(),
            next_try: Instant::now(),
            hurry,
        };
        Self { waits, record: record.into(), turn: Arc::default() }
    }
}

/// One user's view of an account.
#[derive(Clone)]
pub struct Guard {
    pub account: Arc<Account>,
    /// It tells this user from the account's others.
    pub user: String,
}

impl Guard {
    fn record(&self) -> MutexGuard<'_, Record> {
        let mut record = self.account.record.lock();
        if record.hurry.has_changed().unwrap_or(false) {
            record.hurry.mark_unchanged();
            record.next_try = Instant::now();
        }
        record
    }

    /// The error says why the login must not be tried now.
    pub fn check(&self) -> Result<(), String> {
        let record = self.record();
        let is_held =
            record.refused.contains(&self.user) || (!record.is_proven && record.refused.len() > 1);
        if is_held && record.next_try > Instant::now() { Err(record.explain()) } else { Ok(()) }
    }

    /// Keep the result until the answer has been noted.
    pub async fn await_turn(&self) -> Result<Option<OwnedMutexGuard<()>>, String> {
        let mut turn = None;
        if !self.record().is_proven {
            turn = timeout(LONGEST_TURN, self.account.turn.clone().lock_owned()).await.ok();
        }
        self.check()?;
        Ok(turn.filter(|_| !self.record().is_proven))
    }

    pub fn note_success(&self) {
        let mut record = self.record();
        record.is_proven = true;
        record.refusals_in_a_row = 0;
        record.refused.remove(&self.user);
    }

    /// Gives the cause, with what follows from it.
    pub fn note_refusal(&self, cause: String) -> String {
        let mut record = self.record();
        let now = Instant::now();
        // Requests that were under way together count as one.
        if record.refused.insert(self.user.clone()) || record.next_try <= now {
            let waits = self.account.waits;
            record.next_try = now + waits[record.refusals_in_a_row.min(waits.len() - 1)];
            record.refusals_in_a_row += 1;
        }
        record.is_proven = false;
        record.cause = cause;
        record.explain()
    }
}

impl Record {
    fn explain(&self) -> String {
        let wait = self.next_try.saturating_duration_since(Instant::now());
        let wait = humantime::format_duration(Duration::from_secs(wait.as_secs() + 1));
        format!(
            "{}; so that the account is not locked, the next try is in {wait}, or after `waystation retry`",
            self.cause
        )
    }
}
