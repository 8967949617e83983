//! Moves messages between nodes: the forward layer and the transfer layer, joined.

use std::collections::{BTreeMap, BTreeSet};

use super::reports::CAPABILITIES;
use super::{Accounted, Context, Evidence, Findings, Inbox, Outbox};
use crate::engine::access::actions::{OwnAffairs, Repair};
use crate::engine::access::{Caller, Gate, Permit};
use crate::engine::ends::Ended;
use crate::engine::forward::{Courier, Custody, Links, Loss, PAUSED_LINKS, TrackKey};
use crate::engine::room::Traffic;
use crate::engine::round::{Round, WakeKey};
use crate::ledger::{Ledger, StoredMessage};
use crate::model::{
    Capabilities, Header, MessageId, NodeName, Position, Reason, Refusal, StreamId, Switch, Ticket,
    Timestamp,
};

mod hops;

pub struct Transport {
    custody: Custody,
    links: Links,
    courier: Courier,
    outbox: Outbox,
    inbox: Inbox,
    capabilities: BTreeMap<NodeName, Capabilities>,
    /// The start of each destination that was last audited.
    audited: BTreeMap<NodeName, u64>,
    map_changes: u64,
}

fn context<'a>(round: &'a mut Round, custody: &'a mut Custody) -> Context<'a> {
    Context {
        me: &round.me,
        ledger: &mut round.ledger,
        room: &round.room,
        custody,
        copies: &mut round.copies,
        now: round.now,
        wall: round.wall,
        troubles: &mut round.troubles,
    }
}

impl Transport {
    pub fn load(
        Round { me, ledger, room, rights, now, .. }: &mut Round,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let topology = &rights.topology;
        let transport = Self {
            custody: Custody::load(ledger, topology.limits.destination_quota.as_u64(), *now),
            links: Links::new(me, topology, rng.fork(), *now),
            courier: Courier::load(ledger),
            outbox: Outbox::load(
                ledger,
                rng.fork(),
                *now,
                topology
                    .nodes
                    .get(me)
                    .and_then(|node| Some(node.archive.as_ref()?.keep))
                    .unwrap_or_default(),
            ),
            inbox: Inbox::load(ledger, rng.u32(1..), *now),
            capabilities: ledger.all(&CAPABILITIES).into_iter().collect(),
            audited: BTreeMap::new(),
            map_changes: 0,
        };
        room.traffic = transport.traffic();
        transport
    }

    fn traffic(&self) -> Traffic {
        Traffic { promised_bytes: self.inbox.promised_bytes(), ..self.outbox.traffic() }
    }

    pub fn reconfigure(&mut self, round: &Round) {
        self.custody.quota_bytes = round.topology().limits.destination_quota.as_u64();
        self.links.reconfigure(&mut self.custody, round.topology(), round.now);
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let forward = [self.custody.next_deadline(), self.links.next_deadline()];
        let transfer = [self.outbox.next_deadline(), self.inbox.next_deadline()];
        forward.into_iter().chain(transfer).flatten().min()
    }

    /// Gives up the messages whose lifetime has ended on the way.
    pub fn tick(&mut self, round: &mut Round) -> Vec<(StoredMessage, Reason)> {
        self.custody.tick(&mut round.ledger, round.now);
        self.links.tick(&mut self.custody, round.now);
        self.outbox.tick(&mut context(round, &mut self.custody))
    }

    /// Gives the early arrivals whose lifetime has ended.
    pub fn expire_early(&mut self, round: &mut Round) -> Vec<StoredMessage> {
        self.inbox.tick(&mut round.ledger, round.now)
    }

    /// Gives the early arrivals that the last round had no time to release.
    pub fn release_more(&mut self, round: &mut Round) -> Vec<StoredMessage> {
        self.inbox.release_more(&mut context(round, &mut self.custody))
    }

    pub fn take_given_up(&mut self, round: &mut Round) -> Vec<(StoredMessage, Reason)> {
        self.outbox.take_given_up(&mut round.ledger)
    }

    pub fn take_findings(&mut self) -> Findings {
        self.outbox.take_findings()
    }

    /// Takes back a message that was given up, since its destination has it after all.
    pub fn keep_spare(&mut self, round: &mut Round, position: Position, stored: StoredMessage) {
        self.outbox.keep_spare(&mut context(round, &mut self.custody), position, stored);
    }

    /// Notes that a dead letter's sender can no longer be told of it.
    pub fn forget_fate(&mut self, round: &mut Round, position: Position) {
        self.outbox.forget_fate(&mut round.ledger, position);
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    pub fn note_restore(&mut self, round: &mut Round) {
        self.inbox.note_restore(&mut round.ledger, round.now);
    }

    pub fn release_without_word(&mut self, round: &mut Round) {
        self.inbox.release_without_word(&mut round.ledger);
    }

    /// Gives what origins have shown of this node's past since this was last asked.
    pub fn take_evidence(&mut self) -> Evidence {
        self.inbox.take_evidence()
    }

    fn note_ends(&mut self, round: &mut Round) {
        while let all @ [_, ..] = &round.copies.take_ended(&mut round.ledger)[..] {
            let context = &mut context(round, &mut self.custody);
            for Ended { origin, stream, stretch } in all {
                match origin == context.me {
                    true => self.outbox.note_local_end(context, *stream, stretch.clone()),
                    false => self.inbox.note_end(
                        context.ledger,
                        &(origin.clone(), *stream),
                        stretch.clone(),
                    ),
                }
            }
        }
    }

    /// A node that has started again may have been restored or rebuilt, and no message need follow to show it.
    fn check_new_starts(&mut self, now: Timestamp) {
        let map = &self.links.map;
        if std::mem::replace(&mut self.map_changes, map.changes()) == map.changes() {
            return;
        }
        for node in
            Vec::from_iter(self.outbox.destinations().filter(|node| **node != map.me).cloned())
        {
            let start = map.start_of(&node);
            if start > 0 && self.audited.insert(node.clone(), start) != Some(start) {
                self.outbox.audit_all(now, &node);
            }
        }
    }

    /// Acknowledges what has come, and wakes the links that have something new to send.
    pub fn finish_round(&mut self, round: &mut Round) {
        round.room.traffic = self.traffic();
        self.outbox.make_room(&mut context(round, &mut self.custody));
        self.note_ends(round);
        self.outbox.finish_round(&mut round.ledger);
        self.inbox.finish_round(&mut context(round, &mut self.custody));
        round.room.traffic = self.traffic();
        if self.links.map.reroute() {
            self.outbox.probe_soon(round.now);
            self.inbox.ask_again();
        }
        self.check_new_starts(round.now);
        let tracks = self.custody.finish_round(&mut round.ledger);
        let hops = tracks
            .iter()
            .filter_map(|track| self.links.map.next_hop(&track.destination, track.stream));
        round.woken.extend(hops.cloned().map(WakeKey::Link));
        round.woken.extend(self.links.take_untold().into_iter().map(WakeKey::Link));
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    pub fn capabilities(&self) -> &BTreeMap<NodeName, Capabilities> {
        &self.capabilities
    }

    pub fn custody(&self) -> &Custody {
        &self.custody
    }

    /// Counts the applications' messages that wait for a link in each stream, and says when the first was born.
    pub fn backlogs(&self, ledger: &mut Ledger) -> Vec<(&TrackKey, u64, Option<Timestamp>)> {
        let mut backlogs = self.custody.messages(ledger);
        // An own message that was given up has an item until its turn comes.
        for (key, messages, _) in &mut backlogs {
            if key.origin == self.links.map.me {
                *messages = self.outbox.counted_messages(key.stream).min(*messages);
            }
        }
        backlogs.retain(|(_, messages, _)| *messages > 0);
        backlogs
    }

    pub fn check_room(&self, round: &Round, node: &NodeName, bytes: u64) -> Result<(), Refusal> {
        round.topology().node(node)?;
        let quota = round.topology().limits.destination_quota;
        if self.outbox.bytes_for(node) + bytes > quota.as_u64() {
            return Err(Refusal::Full(format!(
                "this node holds its quota of {quota} for `{node}`"
            )));
        }
        Ok(())
    }

    /// Gives the id of the next message. `send` or `pass_locally` then takes that number.
    pub fn next_id(&mut self, round: &mut Round, header: &Header) -> MessageId {
        self.outbox.next_id(&mut context(round, &mut self.custody), header)
    }

    /// Gives the ticket by which the message's end is to be noted.
    pub fn pass_locally(&mut self, round: &mut Round, header: &Header) -> Ticket {
        self.outbox.pass_locally(&mut context(round, &mut self.custody), header)
    }

    pub fn send(&mut self, round: &mut Round, stored: &StoredMessage) -> Position {
        assert_ne!(stored.message.header.to.node, round.me, "a local message enters a stream");
        self.inbox.note_departure(&stored.message.header);
        self.outbox.send(&mut context(round, &mut self.custody), stored)
    }

    pub fn refill(
        &mut self,
        round: &mut Round,
        stream: StreamId,
        accounted: Vec<Accounted>,
        through: u64,
        is_answered: impl Fn(&mut Ledger, MessageId) -> bool,
    ) {
        let context = &mut context(round, &mut self.custody);
        self.outbox.refill(context, stream, accounted, through, is_answered);
    }

    pub fn withdraw(
        &mut self,
        round: &mut Round,
        _: &Permit<Repair>,
        position: Position,
    ) -> Option<StoredMessage> {
        self.outbox.withdraw(&mut round.ledger, position)
    }

    pub fn probe_now(&mut self, round: &Round) {
        self.outbox.probe_soon(round.now);
    }

    pub fn paused_links(&self, round: &mut Round) -> BTreeSet<NodeName> {
        round.ledger.get(&PAUSED_LINKS, &()).unwrap_or_default()
    }

    pub fn switch_link(
        &mut self,
        round: &mut Round,
        neighbour: &NodeName,
        switch: Switch,
    ) -> Result<BTreeSet<NodeName>, Refusal> {
        if round.topology().link(&round.me, neighbour).is_none_or(|link| link.offline) {
            return Err(Refusal::NotFound(format!(
                "`{}` has no live link with `{neighbour}`",
                round.me
            )));
        }
        let mut paused = self.paused_links(round);
        paused.remove(neighbour);
        if switch == Switch::Pause {
            paused.insert(neighbour.clone());
            self.lose_link(
                round,
                neighbour,
                None,
                Loss { cause: "an operator paused it".into(), retry_in: None },
            );
            round.wake(WakeKey::Link(neighbour.clone()));
        }
        round.ledger.put(&PAUSED_LINKS, &(), &paused);
        Ok(paused)
    }
}

/// Only a message's sender may ask about it, and others are not told that it exists.
pub fn check_sender(
    gate: &Gate,
    outbox: &Outbox,
    caller: &Caller,
    id: MessageId,
) -> Result<(), Refusal> {
    let sender = gate.authorise(caller, OwnAffairs)?;
    if !outbox.issued(id, sender.holder()) {
        return Err(Refusal::NotFound(format!(
            "this node knows of no message {id} from {}",
            sender.holder()
        )));
    }
    Ok(())
}
