//! What the transfer layers of an origin and a destination say to each other.

use std::ops::RangeInclusive;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::{
    Capabilities, Compression, Ends, Mark, Message, NodeName, Position, Priority, Refusal, Role,
    Run, StreamId, Token, keywords,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub from: NodeName,
    pub to: NodeName,
    pub stream: StreamId,
    pub priority: Priority,
    pub content: Content,
    /// The words that `from` announces, if any.
    pub capabilities: Option<Capabilities>,
    /// How the transfer envelope is written. It never applies to the application's envelope.
    pub compression: Compression,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Numbered {
        number: u64,
        progress: StreamProgress,
        freight: Freight,
    },
    /// Messages with the numbers from `first` on.
    Run {
        first: u64,
        progress: StreamProgress,
        run: Run,
    },
    /// Asks which of the numbers up to `through` are missing.
    Probe {
        through: u64,
        token: Token,
        progress: StreamProgress,
        /// The origin's record, if the destination has asked for that.
        ends: Option<Ends>,
        /// How many of applications' messages the destination lost when it last went back in time.
        lost: u64,
    },
    Acknowledgement(Acknowledgement),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freight {
    Message(Box<Message>),
    /// The parts of a large body have the numbers just before their message.
    Part {
        index: u32,
        bytes: bytes::Bytes,
        /// A part that the first release stored does not say what it belongs to.
        of: Option<Whole>,
    },
    /// It fills the number of something that the origin has given up.
    Void,
}

impl Transfer {
    /// Checks that its origin may send its messages, and that they are for its destination.
    pub fn check_parties(&self) -> Result<(), Refusal> {
        for Message { header, .. } in self.content.messages() {
            // Whether a forwarder may speak for the sender is for the target's rules to say.
            let speaks_for_itself = match (&header.role, header.forwarder()) {
                (Role::Request { reply_to, .. }, _) if reply_to.node != header.sender.node => false,
                (Role::OneWay | Role::Request { .. } | Role::Mirror { .. }, Some(forwarder)) => {
                    *forwarder == self.from
                }
                (_, Some(_)) | (Role::Mirror { .. }, None) => false,
                (Role::Notice(notice), None) if notice.at != self.from => false,
                (_, None) => header.sender.node == self.from,
            };
            if !speaks_for_itself || header.to.node != self.to {
                let cause = format!(
                    "`{}` cannot send from {} to {} by way of this node",
                    self.from, header.sender, header.to
                );
                return Err(Refusal::Forbidden(cause));
            }
        }
        Ok(())
    }
}

impl Freight {
    /// Leaves a void in its place.
    pub fn take_message_if(&mut self, is_wanted: impl FnOnce(&Message) -> bool) -> Option<Message> {
        match std::mem::replace(self, Self::Void) {
            Self::Message(message) if is_wanted(&message) => return Some(*message),
            other => *self = other,
        }
        None
    }
}

/// The size of the message that a part belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Whole {
    pub parts: u32,
    pub bytes: u64,
    /// It ends a call, so no quota keeps it out.
    pub is_reply: bool,
}

keywords! {
    pub enum ItemKind {
        Message = "message",
        Probe = "probe",
        Acknowledgement = "acknowledgement",
    }
}

impl Content {
    /// Whether it goes with a `Capabilities` header. These kinds are rare enough to cost little, and
    /// each end of a stream hears one of them.
    pub fn announces_capabilities(&self) -> bool {
        matches!(
            self,
            Self::Numbered { number: 1, .. } | Self::Probe { .. } | Self::Acknowledgement(_)
        )
    }

    /// Lists the messages that are whole in this content.
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        let (alone, members) = match self {
            Self::Numbered { freight: Freight::Message(message), .. } => {
                (Some(&**message), &[][..])
            }
            Self::Run { run, .. } => (None, run.members()),
            _ => (None, &[][..]),
        };
        alone.into_iter().chain(members.iter().map(|member| &member.message))
    }

    pub fn kind(&self) -> ItemKind {
        match self {
            Self::Numbered { .. } | Self::Run { .. } => ItemKind::Message,
            Self::Probe { .. } => ItemKind::Probe,
            Self::Acknowledgement(_) => ItemKind::Acknowledgement,
        }
    }
}

/// Where a stream stands at its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamProgress {
    /// The lowest number still live; the destination waits for nothing below it.
    pub floor: u64,
    /// The last message of an earlier stream, which the destination must have passed.
    pub after: Option<Position>,
    /// An item that the first release stored does not have this.
    pub confirmed: Option<Confirmed>,
    /// The most that the destination had confirmed before it went back in time. The origin accounts
    /// for those numbers, so what it wrote of them in an earlier epoch is void.
    pub accounted: u64,
    /// How much the origin has heard of the stream's ends. Without it, the origin wants no such news.
    pub heard: Option<Mark>,
}

impl StreamProgress {
    /// The progress of a stream of which nothing is known but its floor.
    pub fn from_floor(floor: u64) -> Self {
        Self { floor, after: None, confirmed: None, accounted: 0, heard: None }
    }

    pub fn epoch(&self) -> u32 {
        self.confirmed.map_or(0, |it| it.epoch)
    }
}

/// How far the destination has said that it had come. If it is not that far, it has gone back in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Confirmed {
    #[n(0)]
    pub through: u64,
    /// It rises each time that the origin learns of that, and so voids all that was said before.
    #[n(1)]
    pub epoch: u32,
}

/// Where a stream stands at its destination.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acknowledgement {
    /// Every number up to this one has been consumed.
    pub released: u64,
    pub gaps: Option<Gaps>,
    /// The highest that it has heard of. `None` from the first release.
    pub epoch: Option<u32>,
    pub behind: Option<Behind>,
    /// The numbers of messages that it can never hold, each with the most bytes that it could.
    pub too_large: Vec<(u64, u64)>,
    /// The ends that the origin has not heard of. Without it, whatever is released has ended.
    pub ends: Option<Ends>,
    /// A destination that has started again asks for the origin's record, after this number.
    pub question: Option<Mark>,
    /// How far it had come in an earlier epoch, which shows that a loss declared since then is none.
    pub kept: Option<Confirmed>,
}

/// Says that the destination lacks numbers which it had confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Behind {
    /// How long ago it released the last that it still knows of.
    pub since: Option<std::time::Duration>,
}

/// What was missing when the latest probe arrived.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
pub struct Gaps {
    #[n(0)]
    pub probe: Token,
    #[n(1)]
    pub missing: Vec<RangeInclusive<u64>>,
}
