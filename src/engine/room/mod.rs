//! Whether this node's store has room for something more. The store only reports its space, and
//! every decision on that space is made here.
//!
//! Nothing that frees room may need room. So a node's own intake stops first, and leaves a reserve to
//! the messages that let other nodes drain. Replies and notices stop last, when the disk is at its end.

use bytesize::ByteSize;

use crate::ledger::{Ledger, Space};
use crate::model::{Chunks, Header, NodeName, Refusal, Role};
use crate::topology::Topology;

/// The reserve is a quarter of the quota, within these bounds. The simulation's messages are tiny.
const LEAST_RESERVE_BYTES: u64 = if cfg!(test) { 1 } else { 2 << 20 };
const MOST_RESERVE_BYTES: u64 = 64 << 20;

/// All in-memory queues together hold this much, and each of their messages a quarter of it.
const MEMORY_BYTES: u64 = 64 << 20;

const DISK_IS_FULL: &str = "this node's disk is nearly full";
const AT_QUOTA: &str = "this node's store is at its quota";

/// What wants room, from the first that is refused to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// A message from one of this node's applications, or anything else that can wait at no cost.
    Intake,
    /// A message from another node, whose turn it is. Its origin gets room when it is taken.
    Arrival,
    /// An arrival that an exchange has sent on. Other arrivals turn into these, so two nodes could
    /// otherwise fill their reserves with copies for each other.
    Forwarded,
    /// A reply or a notice, which ends a message that was accepted before.
    Settling,
}

impl Claim {
    pub fn of_arrival(header: &Header) -> Self {
        match header.role {
            Role::Reply { .. } | Role::Notice(_) => Self::Settling,
            Role::Mirror { .. } => Self::Forwarded,
            _ if header.trail.is_some() => Self::Forwarded,
            _ => Self::Arrival,
        }
    }
}

/// What the transport holds or has promised, as of the end of the last round.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// The most that this node's own unconfirmed messages can take on the disk.
    pub outgoing_bytes: u64,
    pub largest_outgoing_bytes: u64,
    /// The spare copies count as free, since they give way to anything else.
    pub spare_bytes: u64,
    /// The room that is promised to the parts of large messages that are yet to come.
    pub promised_bytes: u64,
}

/// A large message that asks for room before its parts come.
pub struct LargeArrival {
    pub claim: Claim,
    pub bytes: u64,
    /// What it has yet to be promised, with all that other large messages are promised already.
    pub wanted_bytes: u64,
}

#[derive(Default)]
pub struct Room {
    quota: Option<u64>,
    pub traffic: Traffic,
    /// An archive has a quota of its own.
    pub archive_bytes: u64,
    /// The shortage that the log has last told of.
    logged: Option<&'static str>,
}

impl Room {
    pub fn configure(&mut self, ledger: &mut Ledger, topology: &Topology, me: &NodeName) {
        self.quota = topology.nodes.get(me).and_then(|node| node.disk_quota).map(|it| it.as_u64());
        ledger.upkeep().fit_logs_to(self.quota);
    }

    fn quota(&self) -> u64 {
        self.quota.unwrap_or(u64::MAX)
    }

    /// How far arrivals may take the store beyond its quota.
    pub fn reserve(&self) -> u64 {
        (self.quota() / 4).clamp(LEAST_RESERVE_BYTES, MOST_RESERVE_BYTES)
    }

    /// The bytes that count against the quota: all but what only the archive holds.
    fn counted(&self, ledger: &Ledger, space: Space) -> u64 {
        let still_live = ledger.shared_bytes().min(self.archive_bytes);
        let archived = self.archive_bytes - still_live;
        // Bodies of an awkward size leave up to a third of their pages empty.
        space.used.saturating_sub(archived + archived / 2).max(still_live).min(space.used)
    }

    fn free_in_quota(&self, ledger: &Ledger, space: Space, claim: Claim) -> u64 {
        let beyond = match claim {
            Claim::Intake => 0,
            Claim::Arrival => self.reserve(),
            Claim::Forwarded => 2 * self.reserve(),
            Claim::Settling => u64::MAX,
        };
        self.quota().saturating_add(beyond).saturating_sub(self.counted(ledger, space))
    }

    fn free_on_disk(&self, space: Space, claim: Claim) -> u64 {
        let reserve = space.reserve();
        let kept_free = match claim {
            // Of two nodes with large messages for each other, one then has room for the other's.
            Claim::Intake => reserve.max(reserve / 2 + self.traffic.largest_outgoing_bytes),
            Claim::Arrival => reserve / 2,
            Claim::Forwarded => reserve / 8 * 3,
            Claim::Settling => reserve / 4,
        };
        space.free.saturating_sub(kept_free)
    }

    fn free_for(&self, ledger: &Ledger, space: Space, claim: Claim) -> u64 {
        self.free_in_quota(ledger, space, claim).min(self.free_on_disk(space, claim))
    }

    /// The room that is left for this node's own intake, or `None` if the store knows of no limit.
    pub fn free(&self, ledger: &Ledger) -> Option<u64> {
        Some(self.free_for(ledger, ledger.space()?, Claim::Intake))
    }

    /// What `free` would give for an empty store.
    pub fn capacity(&self, ledger: &Ledger) -> Option<u64> {
        Some(ledger.space()?.capacity().min(self.quota()))
    }

    /// The most that the store could take in one message, even when it is empty.
    pub fn largest_message(&self, ledger: &Ledger) -> u64 {
        self.capacity(ledger).map_or(u64::MAX, |capacity| capacity - capacity / 16)
    }

    /// Says why there is no room for this claim, if that is so.
    pub fn shortage(&self, ledger: &Ledger, claim: Claim) -> Option<&'static str> {
        let space = ledger.space()?;
        let Traffic { spare_bytes, promised_bytes, .. } = self.traffic;
        if self.free_on_disk(space, claim) == 0 {
            Some(DISK_IS_FULL)
        } else if self.free_in_quota(ledger, space, claim) == 0 {
            Some(AT_QUOTA)
        } else if claim != Claim::Settling
            && self.free_for(ledger, space, claim).saturating_add(spare_bytes) < promised_bytes
        {
            Some("the rest of this node's room is kept for large messages that are arriving")
        } else {
            None
        }
    }

    pub fn is_full(&self, ledger: &Ledger) -> bool {
        self.shortage(ledger, Claim::Intake).is_some()
    }

    /// It holds from well before a shortage, and while it does, information gives way.
    pub fn is_nearly_full(&self, ledger: &Ledger) -> bool {
        ledger.space().is_some_and(|space| {
            self.free_on_disk(space, Claim::Intake) <= space.reserve()
                || self.counted(ledger, space) >= self.quota() / 4 * 3
        })
    }

    /// Checks that there is room for so many more bytes.
    pub fn check(&self, ledger: &mut Ledger, claim: Claim, bytes: u64) -> Result<(), Refusal> {
        if let Some(shortage) = self.shortage(ledger, claim) {
            return Err(Refusal::Full(shortage.into()));
        }
        // A few large batches must not take the reserve before the store has measured them.
        let fits = |ledger: &Ledger, space: Space| {
            let free = self.free_in_quota(ledger, space, claim);
            let leeway = self.traffic.spare_bytes + self.reserve() / 2;
            ledger.unmeasured_bytes() + bytes <= free.saturating_add(leeway)
        };
        if holds_when_measured(ledger, fits) { Ok(()) } else { Err(Refusal::Full(AT_QUOTA.into())) }
    }

    /// Checks that an upload can take further parts, which have `more` bytes.
    pub fn check_upload(
        &self,
        ledger: &mut Ledger,
        me: &NodeName,
        header: &Header,
        chunks: Chunks,
        more: u64,
    ) -> Result<(), Refusal> {
        let Some(space) = ledger.space() else { return Ok(()) };
        let is_reply = matches!(header.role, Role::Reply { .. });
        // As much of the disk as it takes stays free, for a message that crosses it.
        let needs_double = !is_reply && header.to.node != *me;
        let most_on_disk = if needs_double { space.capacity() / 2 } else { u64::MAX };
        let largest = self.largest_message(ledger).min(most_on_disk);
        if chunks.bytes + more > largest {
            return Err(Refusal::TooLarge(format!(
                "the message is larger than the {} that this node's store can hold",
                ByteSize(largest)
            )));
        }
        let free = self.free_on_disk(space, Claim::Arrival) + self.traffic.spare_bytes;
        if needs_double && free < chunks.bytes {
            return Err(Refusal::Full(DISK_IS_FULL.into()));
        }
        self.check(ledger, if is_reply { Claim::Settling } else { Claim::Intake }, more)
    }

    pub fn can_promise(&self, ledger: &mut Ledger, large: &LargeArrival) -> bool {
        holds_when_measured(ledger, |ledger, space| {
            let wanted = large.wanted_bytes.saturating_add(ledger.unmeasured_bytes());
            // Rows and pages take a little more than their bytes.
            let wanted = wanted.saturating_add(wanted / 64);
            let wanted = wanted.saturating_sub(self.traffic.spare_bytes);
            let in_quota = self
                .free_in_quota(ledger, space, large.claim)
                .max(self.free_beside_outgoing(ledger, space, large));
            wanted <= in_quota.min(self.free_on_disk(space, large.claim))
        })
    }

    /// What this node sends may be waiting for room at the large message's origin. So that does not
    /// count against the message, which gets the reserve, or the whole quota if it needs more.
    fn free_beside_outgoing(&self, ledger: &Ledger, space: Space, large: &LargeArrival) -> u64 {
        let reserve = self.reserve();
        let allowed = match large.claim {
            Claim::Intake => 0,
            _ if large.bytes <= reserve / 2 => reserve,
            _ => self.quota().saturating_add(reserve),
        };
        let outgoing = self.traffic.outgoing_bytes.min(self.quota().saturating_add(2 * reserve));
        allowed.saturating_sub(self.counted(ledger, space).saturating_sub(outgoing))
    }

    /// Spare copies may take as much as is still free, so they shrink as anything else grows.
    pub fn most_spare_bytes(&self, ledger: &Ledger) -> u64 {
        self.free(ledger).unwrap_or(u64::MAX).saturating_sub(self.traffic.promised_bytes)
    }

    /// Follows a commit. Only a measurement shows a full node that room has been made.
    pub fn review(&mut self, ledger: &mut Ledger) {
        if self.is_full(ledger) {
            ledger.upkeep().measure();
        }
        let shortage = self.shortage(ledger, Claim::Intake);
        if std::mem::replace(&mut self.logged, shortage) != shortage {
            match shortage {
                Some(cause) => tracing::warn!("{cause}; it takes no new messages"),
                None => tracing::warn!("there is room for new messages again"),
            }
        }
    }
}

/// Checks that an in-memory queue can take so many more bytes.
pub fn check_memory(ledger: &Ledger, bytes: u64) -> Result<(), Refusal> {
    if bytes > MEMORY_BYTES / 4 {
        let most = ByteSize(MEMORY_BYTES / 4);
        return Err(Refusal::TooLarge(format!("an in-memory queue takes at most {most} at once")));
    }
    if ledger.volatile_bytes() + bytes > MEMORY_BYTES {
        let most = ByteSize(MEMORY_BYTES);
        return Err(Refusal::Full(format!(
            "this node's in-memory queues hold their limit of {most}"
        )));
    }
    Ok(())
}

/// The store's log may have freed as much as it has added, so a refusal is worth a new measurement.
fn holds_when_measured(ledger: &mut Ledger, fits: impl Fn(&Ledger, Space) -> bool) -> bool {
    let holds = |ledger: &Ledger| ledger.space().is_none_or(|space| fits(ledger, space));
    holds(ledger) || {
        ledger.upkeep().measure();
        holds(ledger)
    }
}
