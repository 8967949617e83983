//! Leases that back off: a message whose push has failed waits in its place until the next. Also
//! what else a queue remembers of its service.

use super::Queues;
use crate::engine::queue::fifo::{BackOff, Ending, Failing, Holder, Holds, Loan, Stall, Troubles};
use crate::engine::queue::wariness::{Caution, Wariness};
use crate::ledger::Ledger;
use crate::model::{Lease, Name, Refusal, Timestamp};

impl Queues {
    pub fn troubles(&self, name: &Name) -> Result<&Troubles, Refusal> {
        Ok(&self.queue(name)?.troubles)
    }

    pub fn stall(&self, name: &Name) -> Option<Stall> {
        let failing = &self.queues.get(name)?.troubles.failing;
        Some(Stall { messages: failing.len(), ..failing.values().next()?.stall.clone() })
    }

    /// Turns a worker's lease into a back-off.
    pub fn back_off(
        &mut self,
        ledger: &mut Ledger,
        lease: &Lease,
        back_off: Box<BackOff>,
        failing: Failing,
    ) -> Result<(), Refusal> {
        let is_backing_off = self.loan(lease).is_some_and(|loan| loan.back_off().is_some());
        assert!(!is_backing_off, "a message was pushed while it backed off");
        let place = self.check_lease(lease)?;
        let holds = back_off.holds;
        self.pass_lease(lease, lease.token, Holder::BackOff(back_off), None)?;
        let queue = self.queues.get_mut(&lease.queue).ok_or(Refusal::StaleLease)?;
        queue.troubles.failing.insert(place, failing);
        if holds == Holds::Nothing {
            queue.let_pass(ledger, &lease.queue, place);
        }
        Ok(())
    }

    pub fn caution(&self, name: &Name, now: Timestamp) -> Result<Caution, Refusal> {
        Ok(self.queue(name)?.wariness.caution(now))
    }

    pub fn change_wariness(&mut self, name: &Name, change: impl FnOnce(&mut Wariness)) {
        let Some(queue) = self.queues.get_mut(name) else { return };
        let before = queue.wariness.clone();
        change(&mut queue.wariness);
        if queue.wariness != before {
            self.changed.insert(name.clone());
        }
    }

    /// The lease of a back-off that is over. If there is an ending, the caller settles the lease.
    /// Otherwise the message is back at the front of its queue.
    pub fn pop_due_back_off(&mut self, now: Timestamp) -> Option<(Lease, Option<Ending>)> {
        let due = self.back_offs.first_entry().filter(|due| due.key().0 <= now)?;
        let ((_, queue, _), token) = due.remove_entry();
        let lease = Lease { queue, token };
        let loan = self.queues.get_mut(&lease.queue).and_then(|it| it.leases.get_mut(&token));
        let ending = match loan {
            Some(Loan { holder: Holder::BackOff(back_off), .. }) => back_off.ending.take(),
            _ => None,
        };
        if ending.is_none() {
            self.end_back_off(&lease);
        }
        Some((lease, ending))
    }

    /// Ends every back-off, for an operator who knows that the service is back.
    pub fn end_all_back_offs(&mut self) {
        while let Some(((_, queue, _), token)) = self.back_offs.pop_first() {
            self.end_back_off(&Lease { queue, token });
        }
        self.queues.values_mut().for_each(|queue| queue.wariness.end_rest());
    }

    pub fn end_back_offs(&mut self, name: &Name) {
        self.end_loans(name, |loan| loan.back_off().is_some());
        self.stirred.insert(name.clone());
    }

    /// The service has taken a message, so those that it overtook go next.
    pub fn note_taken(&mut self, name: &Name) {
        let Some(queue) = self.queues.get_mut(name) else { return };
        queue.troubles.taken += 1;
        for token in std::mem::take(&mut queue.troubles.overtaken).into_values() {
            self.end_back_off(&Lease { queue: name.clone(), token });
        }
    }

    fn end_back_off(&mut self, lease: &Lease) {
        let _ = self.unlease(lease);
        self.stirred.insert(lease.queue.clone());
    }

    /// Forgets all that a queue knows of a service that it no longer pushes to.
    pub fn forget_service(&mut self, name: &Name) {
        self.end_back_offs(name);
        self.change_wariness(name, |wariness| *wariness = Wariness::default());
        if let Some(queue) = self.queues.get_mut(name) {
            queue.troubles = Troubles::default();
        }
    }
}
