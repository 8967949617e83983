//! Consecutive messages of a stream that travel as one, so that a relay does its work once for all.

use std::time::Duration;

use super::{Message, Role};

/// A run cannot be split on its way, so it is kept well under a part of a large message.
const MAX_BYTES: usize = 64 * 1024;
const MAX_MEMBERS: usize = 1 + u8::MAX as usize;
/// What a property, an HTTP header or a target takes beside its text, in each member that repeats it.
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub message: Message,
    /// Than the run, whose age is that of its first member.
    pub younger: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Run {
    members: Vec<Member>,
    bytes: usize,
}

impl Run {
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn into_members(self) -> Vec<Member> {
        self.members
    }

    /// Whether one run can hold both.
    pub fn can_begin_with(first: &Message, second: &Message) -> bool {
        weight(first).zip(weight(second)).is_some_and(|(first, second)| first + second <= MAX_BYTES)
    }

    pub fn has_room_for(&self, message: &Message) -> bool {
        self.members.len() < MAX_MEMBERS
            && weight(message).is_some_and(|weight| self.bytes + weight <= MAX_BYTES)
    }

    /// Call `has_room_for` first.
    pub fn push(&mut self, member: Member) {
        self.bytes += weight(&member.message).expect("it can be in a run");
        self.members.push(member);
    }
}

/// Adds up all of a message that can be large. A message that must travel alone has no weight.
fn weight(Message { header, payload, .. }: &Message) -> Option<usize> {
    let certificate = match &header.role {
        Role::Notice(_) => return None,
        Role::Request { certificate, .. } => certificate.as_ref().map_or(0, Vec::len),
        Role::OneWay | Role::Reply { .. } | Role::Mirror { .. } => 0,
    };
    let targets = header.trail.iter().flat_map(|trail| &trail.also).map(|name| name.as_str().len());
    let entries = header.properties.len() + header.http_headers.len() + targets.clone().count();
    let texts = header.label_bytes(payload) + header.key.as_str().len() + targets.sum::<usize>();
    let labels = texts + entries * ENTRY_BYTES;
    (header.chunks().parts == 0).then_some(payload.body.len() + labels + certificate)
}
