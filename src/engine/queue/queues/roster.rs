//! Which queues there are: declaring, pausing, listing and deleting them.

use std::collections::BTreeMap;

use super::{PAUSED, QUEUES, Queues};
use crate::engine::queue::fifo::{ENTRIES, Queue};
use crate::engine::queue::{Configured, Maker};
use crate::ledger::{Ledger, Span, StoredMessage};
use crate::model::{
    Address, Declaration, Name, QueueKind, QueueStatus, Refusal, Timestamp, Token, nearest,
};

const MAX_QUEUES: usize = 100_000;

impl Queues {
    /// A queue that has left the topology stays, as if declared, if it has messages.
    pub fn configure(&mut self, ledger: &mut Ledger, configured: BTreeMap<Name, Configured>) {
        self.queues.retain(|name, queue| {
            let was_configured = queue.maker == Maker::Topology || queue.was_pushed;
            let has_left = was_configured && !configured.contains_key(name);
            if has_left && queue.depth() == 0 {
                ledger.delete(&QUEUES, name);
                return false;
            }
            (queue.maker, queue.has_policy) = (Maker::Application, false);
            if queue.depth() == 0 && queue.receivers.take().is_some() {
                self.changed.insert(name.clone());
            }
            true
        });
        for (name, Configured { declaration, owner, receivers, order, is_pushed }) in configured {
            if self.queues.get(&name).is_some_and(|it| it.declaration.kind == QueueKind::InMemory) {
                self.move_to_disk(ledger, &name);
            }
            let queue = self
                .queues
                .entry(name.clone())
                .or_insert_with(|| Queue::new(declaration, Maker::Topology));
            if std::mem::replace(&mut queue.was_pushed, is_pushed) != is_pushed {
                self.changed.insert(name.clone());
            }
            if queue.set_order(order) {
                self.changed.insert(name.clone());
            }
            if receivers.is_some() {
                (queue.receivers, queue.has_policy) = (receivers, true);
                self.changed.insert(name.clone());
            }
            if let Some(at) = queue.idle_at.take() {
                self.idlers.remove(&(at, name));
            }
            (queue.declaration, queue.maker, queue.owner) = (declaration, Maker::Topology, owner);
        }
        for gone in self.paused.extract_if(.., |name| !self.queues.contains_key(name)) {
            ledger.delete(&PAUSED, &gone);
        }
        self.indexing = self
            .queues
            .iter()
            .filter(|(_, it)| it.is_indexing())
            .map(|(name, _)| name.clone())
            .collect();
    }

    /// Declaring a queue again, as it is, changes nothing.
    pub fn declare(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        declaration: Declaration,
        owner: &Name,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        match self.queues.get(name) {
            Some(queue) if queue.declaration == declaration => {}
            Some(_) => {
                return Err(Refusal::Conflict(format!(
                    "the queue `{name}` exists with other settings"
                )));
            }
            None => {
                self.check_room_for_queue()?;
                self.add(ledger, name, declaration, owner);
            }
        }
        self.keep_alive(name, now);
        Ok(())
    }

    pub fn check_room_for_queue(&self) -> Result<(), Refusal> {
        if self.queues.len() >= MAX_QUEUES {
            return Err(Refusal::Full(format!("this node has its limit of {MAX_QUEUES} queues")));
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        declaration: Declaration,
        owner: &Name,
    ) {
        let mut queue = Queue::new(declaration, Maker::Application);
        queue.owner = Some(owner.clone());
        ledger.put(&QUEUES, name, &queue);
        assert!(self.queues.insert(name.clone(), queue).is_none(), "a queue is made twice");
    }

    pub fn check_deletable(&self, name: &Name) -> Result<(), Refusal> {
        match self.queue(name)?.maker {
            Maker::Application => Ok(()),
            Maker::Topology => Err(Refusal::Conflict(format!(
                "the queue `{name}` is in the topology; remove it there"
            ))),
        }
    }

    /// Removes up to `limit` messages, leased ones too, and then the queue if that emptied it.
    pub fn delete(&mut self, ledger: &mut Ledger, name: &Name, limit: usize) -> Vec<StoredMessage> {
        self.end_leases(name);
        let removed = self.purge(ledger, name, limit);
        if removed.len() < limit {
            self.delete_if_empty(ledger, name);
        }
        removed
    }

    pub fn delete_if_empty(&mut self, ledger: &mut Ledger, name: &Name) {
        if ledger.count(&ENTRIES, Span::prefix(name), 1) == 0
            && let Some(queue) = self.queues.remove(name)
        {
            ledger.delete(&QUEUES, name);
            if self.paused.remove(name) {
                ledger.delete(&PAUSED, name);
            }
            if let Some(at) = queue.idle_at {
                self.idlers.remove(&(at, name.clone()));
            }
            self.changed.insert(name.clone());
            self.stirred.insert(name.clone());
        }
    }

    /// A counter would not do, since a restored node would give out its names again.
    pub fn name_for_reply_queue(&mut self) -> Name {
        Name::reserved(format_args!("replies.{}", Token::random(&mut self.rng)))
    }

    /// A temporary queue's idle time starts no sooner than `read_until`.
    pub fn keep_alive(&mut self, name: &Name, read_until: Timestamp) {
        let Some(queue) = self
            .queues
            .get_mut(name)
            .filter(|queue| queue.declaration.kind == QueueKind::Temporary)
        else {
            return;
        };
        let at =
            queue.idle_at.into_iter().fold(read_until + queue.declaration.idle, Timestamp::max);
        if let Some(old) = queue.idle_at.replace(at) {
            self.idlers.remove(&(old, name.clone()));
        }
        self.idlers.insert((at, name.clone()));
    }

    /// A temporary queue that is due to be deleted.
    pub fn idler(&self, now: Timestamp) -> Option<Name> {
        self.idlers.first().filter(|(at, _)| *at <= now).map(|(_, name)| name.clone())
    }

    /// The queues that have left the topology with their service, and hold messages that nobody will push.
    pub fn stranded(&self) -> impl Iterator<Item = (&Name, u64)> {
        let left =
            self.queues.iter().filter(|(_, it)| it.was_pushed && it.maker != Maker::Topology);
        left.map(|(name, queue)| (name, queue.depth())).filter(|(_, depth)| *depth > 0)
    }

    pub fn is_paused(&self, name: &Name) -> bool {
        self.paused.contains(name)
    }

    pub fn pause(&mut self, ledger: &mut Ledger, name: &Name) {
        ledger.put(&PAUSED, name, &());
        self.paused.insert(name.clone());
    }

    pub fn resume(&mut self, ledger: &mut Ledger, name: &Name) {
        ledger.delete(&PAUSED, name);
        self.paused.remove(name);
        self.stirred.insert(name.clone());
    }

    pub(super) fn queue(&self, name: &Name) -> Result<&Queue, Refusal> {
        self.queues.get(name).ok_or_else(|| {
            let known = self
                .queues
                .iter()
                .filter(|(name, queue)| queue.maker == Maker::Topology && !name.is_reserved());
            let hint = nearest(name.as_str(), known.map(|(name, _)| name.as_str()));
            Refusal::UnknownAddress(format!("unknown queue `{name}`{hint}"))
        })
    }

    pub fn has(&self, name: &Name) -> bool {
        self.queues.contains_key(name)
    }

    pub fn kind(&self, name: &Name) -> Option<QueueKind> {
        Some(self.queues.get(name)?.declaration.kind)
    }

    pub fn owner(&self, name: &Name) -> Option<&Name> {
        self.queues.get(name)?.owner.as_ref()
    }

    pub fn receivers(&self, name: &Name) -> Option<&[Address]> {
        self.queues.get(name)?.receivers.as_deref()
    }

    pub fn status(&self, name: &Name) -> Result<QueueStatus, Refusal> {
        let queue = self.queue(name)?;
        let Declaration { kind, max_length, .. } = queue.declaration;
        Ok(QueueStatus {
            name: name.clone(),
            kind,
            max_length,
            depth: queue.depth(),
            leased: queue.leases.len() as u64,
        })
    }

    pub fn statuses(&self) -> impl Iterator<Item = QueueStatus> {
        self.queues.keys().filter_map(|name| self.status(name).ok())
    }
}
