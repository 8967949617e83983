//! Puts messages into channels, and passes them on to their mirrors.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::Channels;
use crate::engine::delivery::Delivery;
use crate::engine::event::Step;
use crate::engine::round::Round;
use crate::ledger::StoredMessage;
use crate::model::{
    Address, Draft, Header, Invalid, Message, MessageId, Name, NodeName, Priority, Refusal, Role,
    Timestamp, Trail, Watched,
};

/// Beyond it the memory starts over, which can only hide a mirror's gap.
const MAX_MIRRORED: usize = 100_000;

pub struct Publishing {
    channels: Arc<Channels>,
    /// They reach subscribers only once the round that brought them is committed.
    uncommitted: Vec<(Message, Option<Watched>)>,
    mirrored: HashMap<Name, Mirrored>,
    /// The mirrors that have been sent word of a gap, and when.
    gaps: HashMap<Address, Timestamp>,
    /// The current second, and how often each application has published in it.
    rates: (u64, BTreeMap<Name, u32>),
}

struct Mirrored {
    /// The mirrors that this node feeds.
    next: Vec<NodeName>,
    last: Option<MessageId>,
}

impl Publishing {
    pub fn new(channels: Arc<Channels>) -> Self {
        let (uncommitted, mirrored, gaps, rates) = Default::default();
        Self { channels, uncommitted, mirrored, gaps, rates }
    }

    pub fn forget_mirrors(&mut self) {
        self.mirrored.clear();
        self.gaps.clear();
    }

    /// The limits on what an application here may publish, on whichever node.
    pub fn check_publication(
        &mut self,
        round: &Round,
        Draft { header, payload }: &Draft,
    ) -> Result<(), Refusal> {
        if !header.delay.is_zero() {
            return Err(Refusal::BadOption(Invalid::new("a channel takes no `delay`")));
        }
        self.check_post_size(round, &header.to, header.size(payload.body.len() as u64))?;
        self.charge_publication(round, header)
    }

    fn charge_publication(&mut self, round: &Round, header: &Header) -> Result<(), Refusal> {
        let limit = round.topology().node(&round.me)?.channel_service.publish_rate;
        let (second, counts) = &mut self.rates;
        if std::mem::replace(second, round.now.0 / 1000) != round.now.0 / 1000 {
            counts.clear();
        }
        let count = counts.entry(header.sender.name.clone()).or_default();
        if *count >= limit {
            return Err(Refusal::Full(format!(
                "{} is over the limit of {limit} publications a second",
                header.sender
            )));
        }
        *count += 1;
        Ok(())
    }

    fn check_post_size(&self, round: &Round, to: &Address, bytes: u64) -> Result<(), Refusal> {
        let topology = &round.topology();
        let frame = topology.node(&to.node)?.channel_service.frame_size;
        let limit = topology
            .channel(to)
            .map_or(frame, |settings| frame.min(settings.buffer))
            .min(bytesize::ByteSize(crate::model::WHOLE_BYTES as u64));
        if bytes > limit.as_u64() {
            return Err(Refusal::TooLarge(format!(
                "the message is over the limit of {limit} for the channel {to}"
            )));
        }
        Ok(())
    }

    pub fn check_room(&self, round: &Round, name: &Name) -> Result<(), Refusal> {
        self.channels.check_room(name, &round.topology().node(&round.me)?.channel_service)
    }

    /// Whether a message that has reached this node may enter its channel.
    pub fn check_post(&mut self, round: &Round, stored: &StoredMessage) -> Result<(), Refusal> {
        let header = &stored.message.header;
        self.check_post_size(round, &header.to, stored.size())?;
        self.check_room(round, &header.to.name)?;
        // What was sent to the channel itself was counted when it was accepted.
        if header.trail.is_some() && header.sender.node == round.me && header.forwarder().is_none()
        {
            self.charge_publication(round, header)?;
        }
        Ok(())
    }

    /// Gives the headers of its copies for the mirrors that this node feeds.
    pub fn post(
        &mut self,
        round: &mut Round,
        stored: &StoredMessage,
    ) -> Result<Vec<Header>, Refusal> {
        let mut post = Delivery::load(round, stored);
        post.unpack()?;
        round.emit(stored, Step::Published(stored.message.header.to.name.clone()));
        self.uncommitted.push((post.message, post.watched));
        Ok(self.mirror(round, stored))
    }

    fn mirror(&mut self, round: &Round, stored: &StoredMessage) -> Vec<Header> {
        let (Message { id, header, .. }, topology) = (&stored.message, round.topology().clone());
        let home =
            Address::new(&header.to.name, topology.channel_home(&header.to).unwrap_or(&round.me));
        let Some(settings) = topology.channel(&home).filter(|settings| !settings.mirror.is_empty())
        else {
            return Vec::new();
        };
        if self.mirrored.len() >= MAX_MIRRORED {
            self.forget_mirrors();
        }
        let mirrored = self.mirrored.entry(home.name.clone()).or_insert_with(|| {
            let tree = topology.mirror_tree(&home.node, &settings.mirror).into_iter();
            Mirrored {
                next: tree
                    .filter(|(_, feeder)| *feeder == round.me)
                    .map(|(mirror, _)| mirror)
                    .collect(),
                last: None,
            }
        });
        let last = mirrored.last.replace(*id);
        let previous = if let Role::Mirror { previous } = header.role { previous } else { last };
        // Stale news is of no use, and one priority keeps the channel's order.
        let copy = |node| Header {
            to: Address::new(&home.name, node),
            role: Role::Mirror { previous },
            priority: Priority::default(),
            lifetime: stored.age(round.now) + settings.keep,
            trail: Some(
                Trail { forwarder: Some(round.me.clone()), ..Trail::starting_at(&home) }.into(),
            ),
            ..*header.clone()
        };
        mirrored.next.iter().map(copy).collect()
    }

    /// A mirror sees a gap by the next copy that comes. It is told when there is none, once for as
    /// long as the outage lasts: `heard` is when it last confirmed anything.
    pub fn must_tell_of_gap(&mut self, round: &Round, mirror: &Address, heard: Timestamp) -> bool {
        let is_due = self.gaps.get(mirror).is_none_or(|told| heard > *told);
        if is_due {
            self.gaps.insert(mirror.clone(), round.now);
        }
        is_due
    }

    /// Gives the mirrors that this node feeds, which have the same gap.
    pub fn note_gap(&mut self, channel: &Name) -> Vec<Address> {
        self.channels.skip(channel);
        let next = self.mirrored.get(channel).into_iter().flat_map(|it| &it.next);
        next.map(|node| Address::new(channel, node)).collect()
    }

    pub fn release_posts(&mut self, round: &Round, now: Instant) {
        for (message, watched) in self.uncommitted.drain(..) {
            if let Some(settings) = round.topology().channel(&message.header.to) {
                self.channels.publish(message, watched, settings, now);
            }
        }
    }
}
