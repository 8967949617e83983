//! Makes a message's copies for the queues and far nodes that its exchange chooses. They share one
//! body, and are committed together like everything else in a round.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Exchanges;
use crate::engine::queue::MATCHES_NOTHING;
use crate::engine::round::Round;
use crate::ledger::{Ledger, StoredMessage};
use crate::model::{
    Address, Cause, Header, MAX_LABEL_BYTES, MessageId, Name, Reason, Refusal, Trail, Unmatched,
};

/// One copy for a far node names at most so many targets there, beside its first.
const MAX_TARGETS: usize = 999;
/// A copy's age leaves out its time on the wire, so it can come back after its lifetime has ended here.
const VISIT_MARGIN: Duration = Duration::from_hours(24);

/// Each has its own hold on the body.
pub enum RoutedCopy {
    Here(StoredMessage),
    Afar(StoredMessage),
    Refused(StoredMessage, Refusal),
    Unroutable(StoredMessage, Reason, Unmatched),
}

impl RoutedCopy {
    /// What it counts for among a round's copies. Ten far targets cost about as much as one copy.
    pub fn cost(&self) -> usize {
        let Self::Afar(stored) = self else { return 1 };
        1 + stored.message.header.trail.as_ref().map_or(0, |trail| trail.also.len() / 10)
    }

    pub fn stored_mut(&mut self) -> &mut StoredMessage {
        match self {
            Self::Here(stored)
            | Self::Afar(stored)
            | Self::Refused(stored, _)
            | Self::Unroutable(stored, ..) => stored,
        }
    }
}

impl Exchanges {
    /// For a message that is addressed to an exchange, or has come through one.
    pub fn fan_out(&mut self, round: &mut Round, mut stored: StoredMessage) -> Vec<RoutedCopy> {
        let id = stored.message.id;
        let header = &mut stored.message.header;
        let mut trail =
            header.trail.take().map_or_else(|| Trail::starting_at(&header.to), |trail| *trail);
        trail.diverted_from = None;
        // Or else a redelivery would be taken for a copy that has been here.
        let begun = header.sending.redelivered.unwrap_or_default();
        let visitor = MessageId { tag: id.tag ^ begun.0 as u32, ..id };
        let entrances: Vec<_> =
            [header.to.name.clone()].into_iter().chain(std::mem::take(&mut trail.also)).collect();
        let me = round.me.clone();
        let copy = |ledger: &mut Ledger, to: Address, trail: &Trail| {
            let mut copy = ledger.share(&stored);
            (copy.message.header.to, copy.message.header.trail) = (to, Some(trail.clone().into()));
            copy
        };

        let mut open = Vec::new();
        let mut copies = Vec::new();
        for name in entrances {
            let to = Address::new(&name, &me);
            let entering = Header {
                to: to.clone(),
                trail: Some(trail.clone().into()),
                ..*stored.message.header.clone()
            };
            match round.rights.check_message(&entering) {
                Ok(()) => open.push(name),
                Err(refusal) => {
                    copies.push(RoutedCopy::Refused(copy(&mut round.ledger, to, &trail), refusal))
                }
            }
        }

        let mut visited = trail
            .may_meet
            .then(|| self.visits.get(&mut round.ledger, &visitor))
            .flatten()
            .unwrap_or_default();
        let is_first_visit = visited.is_empty();
        let Header { key, properties, to, .. } = &*stored.message.header;
        let routed =
            self.catalogue.router.route(&open, key.as_str(), properties, &mut visited, |_| {});
        let is_lost =
            routed.here.is_empty() && routed.afar.is_empty() && is_first_visit && !trail.is_placed;
        if let Some(exchange) = open.first().filter(|_| is_lost) {
            let reason = Reason::new(
                Cause::Unroutable,
                format_args!("{MATCHES_NOTHING} at the exchange {exchange}@{}", to.node),
            );
            copies.push(RoutedCopy::Unroutable(
                copy(&mut round.ledger, Address::new(exchange, &me), &trail),
                reason,
                routed.unmatched,
            ));
            round.ledger.release(stored);
            return copies;
        }

        let afar: Vec<_> = routed
            .afar
            .iter()
            .flat_map(|(node, names)| names.iter().map(|name| Address::new(name, node)))
            .collect();
        let to_far_queues = afar
            .iter()
            .filter(|to| {
                round.topology().queue(to).is_some() || round.topology().channel(to).is_some()
            })
            .count();
        trail.is_placed |= routed.here.len() + to_far_queues > 0;
        trail.may_meet |= to_far_queues < afar.len();
        if trail.may_meet {
            self.visits.put(&mut round.ledger, visitor, visited, stored.expires() + VISIT_MARGIN);
        }

        copies.extend(routed.here.iter().map(|name| {
            RoutedCopy::Here(copy(&mut round.ledger, Address::new(name, &me), &trail))
        }));
        trail.forwarder = Some(round.me.clone());
        for (node, mut names) in routed.afar {
            while let Some(first) = names.pop_first() {
                let trail = Trail { also: take_some(&mut names), ..trail.clone() };
                let to = Address::new(&first, &node);
                copies.push(RoutedCopy::Afar(copy(&mut round.ledger, to, &trail)));
            }
        }
        round.ledger.release(stored);
        copies
    }

    /// Splits off the targets for which the forwarding node may not speak for the sender.
    pub fn vet_forwarder(&self, round: &mut Round, mut stored: StoredMessage) -> Vec<RoutedCopy> {
        let Header { to, trail: Some(trail), .. } = &mut *stored.message.header else {
            return vec![RoutedCopy::Here(stored)];
        };
        let targets: BTreeSet<Name> =
            [to.name.clone()].into_iter().chain(std::mem::take(&mut trail.also)).collect();
        let mut allowed = Vec::new();
        let mut copies = Vec::new();
        for name in targets {
            stored.message.header.to.name = name.clone();
            let was_asked =
                |forwarder: &_| self.far_bindings.leads_to(&mut round.ledger, &name, forwarder);
            match round.rights.check_forwarder(&stored.message.header, was_asked) {
                Ok(()) => allowed.push(name),
                Err(refusal) => {
                    copies.push(RoutedCopy::Refused(round.ledger.share(&stored), refusal))
                }
            }
        }
        let header = &mut stored.message.header;
        if let Some((first, trail)) = allowed.pop().zip(header.trail.as_mut()) {
            (header.to.name, trail.also) = (first, allowed);
            copies.push(RoutedCopy::Here(stored));
        } else {
            round.ledger.release(stored);
        }
        copies
    }
}

/// Takes as many names as one copy carries. Their limit keeps its row and its envelope small.
fn take_some(names: &mut BTreeSet<Name>) -> Vec<Name> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    while bytes < MAX_LABEL_BYTES
        && taken.len() < MAX_TARGETS
        && let Some(name) = names.pop_first()
    {
        bytes += name.as_str().len();
        taken.push(name);
    }
    taken
}
