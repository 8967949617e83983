//! Who may do what with a dead letter.

use super::{Audience, DeadLetter, Disposal};
use crate::engine::access::actions::{Bind, Receive, Repair};
use crate::engine::access::{Action, Caller, Gate};
use crate::engine::access::{ChannelRight, Right};
use crate::model::{Address, Header, Refusal, Role};

/// A dead letter is for its sender, and for whoever could have received it and still could.
pub struct ReadLetter<'a>(pub &'a DeadLetter);

pub struct DisposeOfLetter {
    pub number: u64,
    pub letter: Box<DeadLetter>,
    pub disposal: Disposal,
}

impl Gate<'_> {
    pub fn audience(&self, header: &Header) -> Audience {
        let queue = Some(&header.to.name).filter(|_| header.to.node == *self.me);
        let of_queue = queue.and_then(|queue| self.receivers(queue)).map(<[_]>::to_vec);
        let of_exchange =
            || [&header.to, header.addressed()].into_iter().find_map(|it| self.rights.policy(it));
        Audience {
            keeper: queue.and_then(|queue| self.keeper(queue)).cloned(),
            receivers: of_queue.or_else(|| Some(of_exchange()?.receivers)),
        }
    }

    /// No rule is needed for it: it was sent by this application, or for it alone.
    fn is_own_letter(&self, application: &Address, letter: &DeadLetter) -> bool {
        let Header { sender, to, .. } = &*letter.stored.message.header;
        let is_private = to.name.is_reserved() || to.name.is_temporary();
        let is_for_it = match &letter.stored.reply_policy {
            Some(policy) if is_private || policy.seal().is_some() => {
                policy.requester == *application
            }
            _ => is_private && letter.keeper.as_ref() == Some(&application.name),
        };
        sender == application || is_for_it
    }

    fn could_receive(&self, caller: &Caller, letter: &DeadLetter) -> bool {
        let application = &caller.address;
        let to = &letter.stored.message.header.to;
        let is_private = to.name.is_reserved()
            || to.name.is_temporary()
            || letter.stored.reply_policy.as_ref().is_some_and(|policy| policy.seal().is_some());
        let is_listed = |receivers: &Vec<Address>| {
            receivers.contains(application) || self.rights.policy(to).is_some()
        };
        if to.node != *self.me || is_private || !letter.receivers.as_ref().is_none_or(is_listed) {
            false
        } else if let Some(keeper) = &letter.keeper {
            *keeper == application.name && self.rights.check_entitled(application, &to.name).is_ok()
        } else if self.is_channel(to) {
            self.rights.check_channel_use(caller, ChannelRight::Subscribe, to).is_ok()
        } else if self.names.exchanges.has(&to.name) {
            Bind(&to.name).judge(self, caller).is_ok()
        } else if self.names.queues.has(&to.name) {
            Receive(&to.name).judge(self, caller).is_ok()
        } else if letter.receivers.is_some() {
            self.rights.check_entitled(application, &to.name).is_ok()
        } else {
            // Nothing says any more whose it was, so it takes a rule even without keys.
            self.rights.has_receive_rule(application)
                && self.rights.check(application, Right::Receive, &to.name).is_ok()
        }
    }
}

impl Action for ReadLetter<'_> {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        let application = &caller.address;
        let to = &self.0.stored.message.header.to;
        let is_unrestricted =
            !gate.rights.checks_callers() && !gate.rights.has_receive_rule(application);
        if is_unrestricted
            || gate.is_own_letter(application, self.0)
            || gate.could_receive(caller, self.0)
        {
            return Ok(());
        }
        Err(Refusal::Forbidden(format!("{application} may not read the dead letters of {to}")))
    }
}

impl Action for DisposeOfLetter {
    fn judge(&self, gate: &Gate, caller: &Caller) -> Result<(), Refusal> {
        ReadLetter(&self.letter).judge(gate, caller)?;
        let header = &self.letter.stored.message.header;
        match self.disposal {
            Disposal::RedriveInto(_) => Repair.judge(gate, caller),
            Disposal::Purge if gate.is_own_letter(&caller.address, &self.letter) => Ok(()),
            Disposal::Purge => gate.rights.check(&caller.address, Right::Delete, &header.to.name),
            Disposal::Redrive
                if matches!(header.role, Role::Reply { .. }) || header.to.name.is_reserved() =>
            {
                Ok(())
            }
            // It is sent again in its sender's name.
            Disposal::Redrive => {
                gate.rights.check_send(&header.sender, header.addressed()).map(drop)
            }
        }
    }
}
