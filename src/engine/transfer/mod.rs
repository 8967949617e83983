//! The transfer layer: once and in order from origin to destination, whatever happens between.
//! `docs/protocol.md` gives the rules.
//!
//! It owns the streams at both of their ends, and hands what is to travel to the forward layer. It has
//! no socket and no clock, and stores through the ledger.

mod desk;
mod inbox;
mod outbox;
mod reports;
mod setbacks;
mod transport;

use std::time::Duration;

use crate::engine::ends::Copies;
use crate::engine::forward::{Custody, Load};
use crate::engine::room::Room;
use crate::ledger::{AnyTable, Ledger};
use crate::model::{Item, ItemKind, Label, NodeName, Priority, StreamId, Timestamp};

pub use desk::LinkDesk;
pub use inbox::{Evidence, Inbox};
pub use outbox::{Accounted, Findings, FoundCopy, LostRun, Outbox, Pending, Whereabouts};
pub use reports::NODE_REPORTS;
pub use setbacks::Setback;
pub use transport::{Transport, check_sender};

pub const TABLES: &[&[&dyn AnyTable]] =
    &[reports::TABLES, inbox::TABLES, outbox::TABLES, &[&setbacks::SETBACKS]];

/// The lifetime of probes, acknowledgements and voids. It is long enough for a link that opens once a month.
pub const CONTROL_LIFETIME: Duration = Duration::from_hours(90 * 24);
/// How many numbers one answer to a probe can have resent.
const RESEND_WINDOW: usize = 4096;

/// What both halves of this layer work with.
pub struct Context<'a> {
    pub me: &'a NodeName,
    pub ledger: &'a mut Ledger,
    pub room: &'a Room,
    pub custody: &'a mut Custody,
    pub copies: &'a mut Copies,
    pub now: Timestamp,
    /// The system's time, for what people read.
    pub wall: Timestamp,
    pub troubles: &'a mut Vec<String>,
}

/// The way that a stream's items go from this node.
#[derive(Clone, Copy)]
struct Heading<'a> {
    to: &'a NodeName,
    stream: StreamId,
    priority: Priority,
}

impl Context<'_> {
    /// Lines up an item with no message in it. Its content is made when it is sent, so is fresh.
    fn send_empty(&mut self, heading: Heading, kind: ItemKind, number: u64) {
        self.send(self.label(heading, kind, number), 0);
    }

    fn send(&mut self, label: Label, bytes: u64) {
        // Custody never declines the node's own items: the outbox has applied the quota.
        let _ =
            self.custody.hold(self.ledger, Item { label, cargo: Load::Own { bytes } }, self.now);
    }

    fn label(&self, heading: Heading, kind: ItemKind, number: u64) -> Label {
        Label {
            kind,
            origin: self.me.clone(),
            destination: heading.to.clone(),
            stream: heading.stream,
            number,
            earlier: 0,
            // Only a message that an application has sent changes this.
            uncounted: (kind == ItemKind::Message).into(),
            priority: heading.priority,
            age: Duration::ZERO,
            lifetime: CONTROL_LIFETIME,
            path: Vec::new(),
        }
    }
}
