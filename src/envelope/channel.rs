//! The frames of a channel connection, and what a node asks of a site's authenticator.
//! `schemas/channel.xsd` defines them.

use super::fault::Problem;
use super::record::{self, Reading, Strangers, Value, records};
use crate::model::{
    Address, Bookmark, Encoding, Invalid, Message, MessageId, Name, Payload, Post, Properties,
    Refusal, Start, Target,
};
use crate::soap::Version;
use crate::soap::package::Envelope;

const NAMESPACE: &str = "urn:waystation:channel:1";

records! {
    #[derive(Default)]
    pub struct Credentials {
        user: Option<String> = "user",
        password: Option<String> = "password",
        token: Option<String> = "token",
    }
    pub struct Identified { identity: Name = "identity", roles: Vec<Name> = "role" }
    pub struct Subscribe { channel: Name = "channel", from: Option<Start> = "from" }
    pub struct Unsubscribe { channel: Name = "channel" }
    pub struct Place { channel: Name = "channel", position: Bookmark = "position" }
    pub struct Publish {
        channel: Target = "channel",
        payload: Payload = "payload",
        key: Option<String> = "key",
        properties: Properties = "property",
    }
    pub struct Published { id: MessageId = "id", duplicate: Option<bool> = "duplicate" }
    pub struct Ended { channel: Name = "channel", reason: String = "reason" }
    pub struct Posted {
        channel: Name = "channel",
        position: Bookmark = "position",
        id: MessageId = "id",
        sender: Address = "sender",
        key: String = "key",
        properties: Properties = "property",
        payload: Payload = "payload",
    }
}

macro_rules! frames {
    ($($name:ident($content:ty),)+) => {
        pub enum Frame {
            $($name($content),)+
        }

        impl Frame {
            pub fn write(&self, version: Version) -> Payload {
                match self {
                    $(Self::$name(content) => record::envelope(version, NAMESPACE, stringify!($name), content, Encoding::Text),)+
                }
            }

            fn of(envelope: Envelope, strangers: Strangers) -> Result<Self, Invalid> {
                let content = envelope.content()?;
                let reading = &mut Reading { attachments: envelope.attachments, strangers };
                match content.name {
                    $(stringify!($name) if content.namespace == NAMESPACE => Value::read(content, reading).map(Self::$name),)+
                    other => Err(Invalid::new(format!("{{{}}}{other} is no frame of {NAMESPACE}", content.namespace))),
                }
            }
        }
    };
}

frames! {
    Authenticate(Credentials),
    AuthenticateResponse(Identified),
    Subscribe(Subscribe),
    SubscribeResponse(Place),
    Unsubscribe(Unsubscribe),
    UnsubscribeResponse(Unsubscribe),
    Publish(Publish),
    PublishResponse(Published),
    Message(Posted),
    Gap(Place),
    Ended(Ended),
}

impl Frame {
    pub fn read_request(payload: &Payload) -> Result<Self, Refusal> {
        Envelope::read(payload, |envelope| {
            envelope.check_understood(|_| false)?;
            Ok(Self::of(envelope, Strangers::Refuse)?)
        })
    }

    pub fn read_answer(payload: &Payload) -> Result<Self, Problem> {
        let read = Envelope::read(payload, |envelope| Ok(Self::of(envelope, Strangers::Ignore)?));
        read.map_err(|refusal| Problem::read(payload).unwrap_or_else(|| Problem::from(&refusal)))
    }
}

impl From<&Post> for Frame {
    fn from(post: &Post) -> Self {
        let Message { id, header, payload } = post.message.clone();
        Self::Message(Posted {
            channel: header.to.name,
            position: post.bookmark,
            id,
            sender: header.sender,
            key: header.key.into(),
            properties: header.properties,
            payload,
        })
    }
}
