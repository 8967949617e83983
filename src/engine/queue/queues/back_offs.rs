//! Leases that back off: a message whose push has failed waits in its place until the next.

use super::Queues;
use crate::engine::queue::fifo::{BackOff, Ending, Failing, Holder, Holds, Loan, Stall, Troubles};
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
        assert!(self.holds(lease).is_none(), "a message was pushed while it backed off");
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

    /// What a lease holds up, if it backs off.
    pub fn holds(&self, lease: &Lease) -> Option<Holds> {
        Some(self.loan(lease)?.back_off()?.holds)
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

    /// Takes back all that a queue's workers held, and forgets their troubles.
    pub fn end_pushes(&mut self, name: &Name) {
        self.end_loans(name, |loan| loan.until.is_none());
        if let Some(queue) = self.queues.get_mut(name) {
            queue.troubles = Troubles::default();
        }
        self.stirred.insert(name.clone());
    }
}
