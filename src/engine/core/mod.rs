//! A node's parts, and the carrying of one's results to another. The parts decide.

mod accept;
mod archive;
mod consume;
mod desks;
mod notices;
mod pushes;
mod recovery;
mod release;
mod repairs;
mod replies;
mod sequences;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use self::recovery::Past;
use crate::engine::access::Rights;
use crate::engine::archive::Archiving;
use crate::engine::call::Calls;
use crate::engine::channel::Publishing;
use crate::engine::condition::{Conditions, Unsent};
use crate::engine::exchange::Exchanges;
use crate::engine::intake::Intake;
use crate::engine::overview::{Live, Monitor};
use crate::engine::queue::Broker;
use crate::engine::round::{Round, WakeKey};
use crate::engine::sequence::{Inbound, Outbound};
use crate::engine::transfer::Transport;
use crate::ledger::{Ledger, Storage, StoreError};
use crate::model::{Cause, NodeName, Reason, Timestamp};

pub use self::accept::Admission;
pub use self::consume::Settlement;

pub struct Core {
    round: Round,
    transport: Transport,
    intake: Intake,
    broker: Broker,
    exchanges: Exchanges,
    publishing: Publishing,
    calls: Calls,
    conditions: Conditions,
    archiving: Archiving,
    inbound: Inbound,
    outbound: Outbound,
    monitor: Monitor,
    /// No round has begun since the load.
    is_fresh: bool,
    past: Past,
}

impl Core {
    pub fn load(
        me: NodeName,
        rights: Rights,
        live: Arc<Live>,
        storage: Box<dyn Storage>,
        mut rng: fastrand::Rng,
        now: Timestamp,
    ) -> Self {
        let mut round = Round::new(me, rights, Ledger::open(storage), now);
        let mut core = Self {
            transport: Transport::load(&mut round, &mut rng),
            intake: Intake::load(&mut round, live.callers.clone()),
            broker: Broker::load(&mut round, live.push_notes.clone(), rng),
            exchanges: Exchanges::load(&mut round),
            publishing: Publishing::new(live.channels.clone()),
            calls: Calls::load(&mut round),
            conditions: Conditions::load(&mut round),
            archiving: Archiving::load(&mut round),
            inbound: Inbound::load(&mut round.ledger, now),
            outbound: Outbound::load(&mut round.ledger, now),
            past: Past::new(&live, now),
            monitor: Monitor::new(live),
            is_fresh: true,
            round,
        };
        core.exchanges().review_routes();
        core
    }

    /// Returns memory to what is on disk.
    pub fn reload(self, rng: fastrand::Rng) -> Self {
        let Round { me, rights, ledger, now, .. } = self.round;
        Self::load(me, rights, self.monitor.into_live(), ledger.into_storage(), rng, now)
    }

    pub fn reconfigure(&mut self, rights: Rights) {
        let old = std::mem::replace(&mut self.round.rights, rights);
        if !Arc::ptr_eq(&old.topology, &self.round.rights.topology) {
            let Round { room, ledger, rights, me, .. } = &mut self.round;
            room.configure(ledger, &rights.topology, me);
            self.transport.reconfigure(&self.round);
            self.broker.reconfigure(&mut self.round, &old.topology);
            self.exchanges.reconfigure(&mut self.round);
            self.publishing.forget_mirrors();
            self.archiving.reconfigure(&mut self.round);
            self.monitor.reconfigure();
        }
        self.exchanges().review_routes();
        self.round.wake(WakeKey::Everything);
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        &mut self.round.ledger
    }

    pub fn is_full(&self) -> bool {
        self.round.is_full()
    }

    /// Follows a round's answers, since it may take a moment.
    pub fn review_room(&mut self) {
        self.round.room.review(&mut self.round.ledger);
    }

    pub fn is_pulling_ahead(&self) -> bool {
        self.transport.outbox().is_pulling_ahead(self.round.now)
    }

    #[cfg(test)]
    pub fn is_settled(&self) -> bool {
        self.transport.outbox().is_settled()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let deadlines = [
            (self.is_fresh || self.round.ledger.has_garbage()).then_some(self.round.now),
            self.transport.next_deadline(),
            self.intake.next_deadline(),
            self.broker.next_deadline(),
            self.exchanges.next_deadline(),
            self.broker.eviction_due(&self.round),
            self.calls.next_deadline(),
            self.calls.thinning_due(&self.round),
            self.conditions.next_deadline(),
            self.archiving.archive.next_deadline(),
            self.archiving.proofs.next_deadline(),
            self.archiving.updates.next_deadline(),
            self.inbound.next_deadline(),
            self.outbound.next_deadline(),
            self.monitor.next_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Moves time on, and does what has fallen due.
    pub fn begin_round(&mut self, now: Timestamp, wall: Timestamp) {
        assert!(now >= self.round.now, "the node's time goes back");
        (self.round.now, self.round.wall) = (now, wall);
        self.round.ledger.collect_garbage();
        self.monitor.tick(&self.round);
        self.archiving.archive.tick(&mut self.round.ledger, now);
        self.archiving.proofs.tick(&mut self.round.ledger, now);
        self.intake.tick(&mut self.round);
        self.outbound.compare_clocks(now, wall);
        self.outbound.tick(&mut self.round.ledger, now);
        let idle = self.round.topology().limits.sequence_idle;
        let held = self.inbound.tick(&mut self.round.ledger, idle, now);
        self.give_up_held(held, sequences::waited_in_vain);
        if std::mem::take(&mut self.is_fresh) {
            self.begin_recovery();
            self.recover_pushes();
        }
        self.refill();
        self.route_backlog();
        for stored in self.transport.release_more(&mut self.round) {
            self.arrive(stored);
        }
        for (stored, reason) in self.transport.tick(&mut self.round) {
            self.give_up(stored, reason);
        }
        for stored in self.transport.expire_early(&mut self.round) {
            self.arrive_expired(stored);
        }
        for (stored, reason, answer) in self.broker.end_due_back_offs(&mut self.round) {
            self.dead_letter(stored, reason, answer);
        }
        self.exchanges.tick(&mut self.round);
        for (stored, reason) in self.broker.tick(&mut self.round) {
            self.dead_letter(stored, reason, None);
        }
        self.broker.evict_unmatched(&mut self.round);
        self.end_unanswered_requests();
        let mut forgotten = self.calls.expire_final_states(&mut self.round);
        forgotten.extend(self.calls.thin_final_states(&mut self.round));
        for id in forgotten {
            self.transport.forget_fate(&mut self.round, id.position);
        }
        for queue in self.calls.tick(&mut self.round) {
            for stored in self.end_tenancy(&queue) {
                self.dead_letter(
                    stored,
                    Reason::new(Cause::Removed, "its reply queue expired"),
                    None,
                );
            }
        }
        self.conditions.tick(&mut self.round, self.transport.outbox());
    }

    /// Completes the round's changes, and says who has something new to look at. Commands that
    /// follow need it to be called again.
    pub fn finish_round(&mut self) -> BTreeSet<WakeKey> {
        self.act_on_findings();
        self.recover();
        for (stored, reason) in self.transport.take_given_up(&mut self.round) {
            self.give_up(stored, reason);
        }
        for queue in self.calls.finished_reply_queues(self.broker.queues()) {
            self.end_tenancy(&queue);
        }
        self.inbound.finish_round(&mut self.round.ledger);
        self.send_binding_notices();
        loop {
            self.spread_events();
            let unsent = self.conditions.take_unsent();
            if unsent.is_empty() {
                break;
            }
            unsent.into_iter().for_each(|unsent| match unsent {
                Unsent::Notice { to, priority, about, news } => {
                    self.notify(&to, priority, about, news)
                }
                Unsent::Outcome(outcome) => self.enqueue(*outcome),
            });
        }
        self.send_updates();
        self.archiving.archive.finish_round(&mut self.round.ledger);
        self.round.room.archive_bytes = self.archiving.archive.totals().bytes;
        assert!(self.round.events.is_empty(), "an event has not reached its consumers");
        self.broker.finish_round(&mut self.round);
        self.transport.finish_round(&mut self.round);
        self.monitor.finish_round(&mut self.round);
        std::mem::take(&mut self.round.woken)
    }

    fn spread_events(&mut self) {
        for event in std::mem::take(&mut self.round.events) {
            self.conditions.observe(&mut self.round, &event);
            self.archiving.observe(&mut self.round, &event);
            self.monitor.observe(&self.round, event);
        }
    }

    pub fn commit(&mut self) -> Result<(), StoreError> {
        assert!(self.round.events.is_empty(), "an event would miss its commit");
        self.round.ledger.commit()?;
        self.monitor.note_commit();
        Ok(())
    }

    /// For when nothing can undo the round any more.
    pub fn show_round(&mut self, now: Instant) {
        assert!(!self.round.ledger.owes_commit(), "a round is shown before it is on disk");
        self.publishing.release_posts(&self.round, now);
        self.monitor.show_captures();
    }
}
