//! Whatever a node may make, the next can read.

use std::time::Duration;

use proptest::prelude::*;

use super::transfer;
use crate::model::{
    Cause, Compression, Content, Draft, Freight, Header, Message, MessageId, News, Notice, Payload,
    Position, Reason, ReplyKind, Role, StreamId, StreamProgress, Transfer,
};

/// Texts of any characters, and texts around the limit on their length.
fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        4 => "[ -~\t\u{80}-\u{FF}]{0,20}",
        1 => "(?s).{0,10}",
        1 => (16_370..16_400usize, "[x\"&\u{E9}]").prop_map(|(bytes, it)| it.repeat(bytes / it.len())),
    ]
}

fn id() -> MessageId {
    let stream = StreamId::random(&mut fastrand::Rng::with_seed(0));
    MessageId { position: Position { stream, number: 1 }, tag: 0 }
}

fn role() -> impl Strategy<Value = Role> {
    let notice = |detail: String| {
        let news = News::DeadLettered(Reason::new(Cause::Rejected, detail));
        Role::Notice(Notice { about: id(), at: "branch".parse().unwrap(), news })
    };
    prop_oneof![
        Just(Role::OneWay),
        Just(Role::Request { reply_to: "replies@branch".parse().unwrap(), certificate: None }),
        any::<u16>().prop_map(|status| Role::Reply {
            relates_to: id(),
            status,
            kind: ReplyKind::Fault
        }),
        text().prop_map(notice),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_message_that_passes_its_makers_check_is_read_as_it_was_written(
        role in role(),
        content_type in prop::option::of(text()),
        soap_action in prop::option::of(text()),
        properties in prop::collection::btree_map(text(), text(), 0..2),
        http_headers in prop::collection::vec((text(), text()), 0..2),
    ) {
        let [sender, to] = ["till@branch", "orders@hq"].map(|address| address.parse().unwrap());
        let header = Header::new(sender, to, role, Duration::from_secs(1));
        let draft = Draft {
            header: Header { properties, http_headers, ..header }.into(),
            payload: Payload { content_type, soap_action, body: "body".into() },
        };
        if draft.check_labels().is_err() {
            return Ok(());
        }
        let message = Message { id: id(), header: draft.header, payload: draft.payload };
        let written = transfer::write(&Transfer {
            compression: Compression::Zstd,
            from: message.header.sender.node.clone(),
            to: message.header.to.node.clone(),
            stream: id().position.stream,
            priority: message.header.priority,
            capabilities: None,
            content: Content::Numbered {
                number: 1,
                progress: StreamProgress::from_floor(1),
                freight: Freight::Message(message.clone().into()),
            },
        });

        let read = transfer::read(written).map_err(|it| TestCaseError::fail(it.to_string()))?;
        let mut read = read.content.messages().next().unwrap().clone();
        // A reason is for people, and loses the characters that XML cannot hold.
        if let Role::Notice(_) = read.header.role {
            read.header.role = message.header.role.clone();
        }
        prop_assert_eq!(read, message);
    }
}
