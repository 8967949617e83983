//! Messages and dead letters as an operator sees them: as text, and sealed if they are.

use serde::{Deserialize, Serialize};

use super::Admin;
use crate::engine::Delivery;
use crate::engine::access::Rights;
use crate::engine::queue::{Letter, ReceiveLimits, Selection, WholeLetter};
use crate::envelope::hop::{Hop, Operation};
use crate::envelope::transfer;
use crate::model::{
    Address, Batch, Cause, Content, Encoding, Freight, Item, ItemKind, Label, Lane, Message,
    MessageId, Name, Payload, Properties, Refusal, StreamProgress, Timestamp, Token, Transfer,
    without_quotation,
};
use crate::net::TRACE_HEADERS;
use crate::soap::outline::{outline, outline_element};
use crate::soap::package::Envelope;
use crate::soap::secrets::without_credentials;

const MAX_LISTED: usize = 1000;
const MAX_SHOWN_BYTES: usize = 64 * 1024;

#[derive(Serialize, Deserialize)]
pub struct MessageView {
    pub id: String,
    pub sender: Address,
    pub to: Address,
    pub key: String,
    pub properties: Properties,
    pub age_ms: u64,
    pub deliveries: u32,
    pub bytes: u64,
    pub content: String,
    pub is_confidential: bool,
    pub content_type: Option<String>,
    pub soap_action: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct LetterView {
    pub number: u64,
    pub id: String,
    pub sender: Address,
    pub to: Address,
    pub cause: Cause,
    pub reason: String,
    pub at: Timestamp,
    /// The message and the service's answer are given only when one letter is asked for.
    pub message: Option<MessageView>,
    pub answer: Option<String>,
}

fn as_text(payload: &Payload) -> String {
    let mut text = outline(payload);
    if text.starts_with("(not XML") {
        // Without its zero bytes, the start of a large envelope in UTF-16 reads like any other.
        let start = &payload.body[..payload.body.len().min(MAX_SHOWN_BYTES)];
        text += &String::from_utf8_lossy(start).replace('\0', "");
    }
    let mut text = without_credentials(&text);
    if text.len() > MAX_SHOWN_BYTES {
        text.truncate(text.floor_char_boundary(MAX_SHOWN_BYTES));
        text += "\n(cut short)";
    }
    text
}

/// A node's own fault, in place of a reply, has no seal even if the request had one.
fn is_own_fault(Delivery { message, reply_policy, .. }: &Delivery) -> bool {
    reply_policy.as_ref().is_some_and(|policy| policy.requester == message.header.sender)
}

impl MessageView {
    fn of(mut delivery: Delivery, rights: &Rights) -> Self {
        let bytes = delivery.message.header.size(delivery.message.payload.body.len() as u64);
        let mut content = match delivery.message.header.seal {
            Some(seal) => format!("(sealed: {seal})"),
            None if rights.is_confidential(&delivery.message.header) => "(under a policy)".into(),
            None => delivery.unpack().map_or_else(
                |refusal| format!("({refusal})"),
                |()| as_text(&delivery.message.payload),
            ),
        };
        if is_own_fault(&delivery) {
            content.truncate(without_quotation(&content).len());
        }
        let Delivery { message: Message { id, header, payload }, age, deliveries, .. } = delivery;
        Self {
            id: id.to_string(),
            is_confidential: rights.is_confidential(&header),
            content_type: payload.content_type,
            soap_action: payload.soap_action,
            sender: header.sender,
            to: header.to,
            key: header.key.into(),
            properties: header.properties,
            age_ms: age.as_millis() as u64,
            deliveries,
            bytes,
            content,
        }
    }
}

impl LetterView {
    fn of(
        Letter { number, message: Message { id, header, .. }, reason, at, .. }: Letter,
        rights: &Rights,
    ) -> Self {
        let reason =
            if rights.is_confidential(&header) { reason.without_quotation() } else { reason };
        Self {
            number,
            id: id.to_string(),
            sender: header.sender,
            to: header.to,
            cause: reason.cause,
            reason: without_credentials(&reason.detail),
            at,
            message: None,
            answer: None,
        }
    }
}

pub async fn peek(
    admin: &Admin,
    queue: Name,
    max: Option<usize>,
) -> Result<Vec<MessageView>, Refusal> {
    let limits = ReceiveLimits {
        messages: max.unwrap_or(20).clamp(1, MAX_LISTED),
        bytes: 4 << 20,
        lease: None,
    };
    let front = admin.service.operator_session().front(queue, limits).await?;
    let config = admin.service.config();
    Ok(front.into_iter().map(|delivery| MessageView::of(delivery, &config.rights)).collect())
}

pub async fn letters(
    admin: &Admin,
    selection: Selection,
    after: Option<u64>,
    max: Option<usize>,
) -> Result<Vec<LetterView>, Refusal> {
    let after = after.unwrap_or(0);
    let max = max.unwrap_or(100).min(MAX_LISTED);
    let letters = admin.service.operator_session().list_letters(selection, after, max).await?;
    let config = admin.service.config();
    Ok(letters.into_iter().map(|letter| LetterView::of(letter, &config.rights)).collect())
}

pub async fn letter(admin: &Admin, id: MessageId, after: u64) -> Result<LetterView, Refusal> {
    let WholeLetter { letter, delivery, answer } =
        admin.service.operator_session().find_letter(id, after).await?;
    // A service's fault may quote the message.
    let rights = &admin.service.config().rights;
    let is_sealed = rights.is_confidential(&delivery.message.header);
    let answer = answer.map(|answer| {
        format!(
            "HTTP {}\n{}",
            answer.status,
            if is_sealed { "(sealed)".into() } else { as_text(&answer.payload) }
        )
    });
    Ok(LetterView {
        message: Some(MessageView::of(delivery, rights)),
        answer,
        ..LetterView::of(letter, rights)
    })
}

/// Gives a message's three envelopes, outermost first, as they would be written now, before any sealing for the
/// links.
pub async fn envelopes(admin: &Admin, id: MessageId) -> Result<Option<[String; 3]>, Refusal> {
    let Some(delivery) = admin.node.find(id).await? else {
        return Ok(None);
    };
    let mut message = delivery.message.clone();
    let position = id.position;
    let rights = &admin.service.config().rights;
    if rights.is_confidential(&message.header) || is_own_fault(&delivery) {
        message.payload.body.clear();
    }
    // They are passed on because they are the service's business, such as its credentials.
    let passed = message
        .header
        .http_headers
        .iter_mut()
        .filter(|(name, _)| !TRACE_HEADERS.contains(&name.as_str()));
    passed.for_each(|(_, value)| *value = "(hidden)".into());
    let from = message.header.sender.node.clone();
    let to = message.header.to.node.clone();
    let priority = message.header.priority;
    let lifetime = message.header.lifetime;
    let label = Label {
        kind: ItemKind::Message,
        origin: from.clone(),
        destination: to.clone(),
        stream: position.stream,
        number: position.number,
        earlier: 0,
        uncounted: 0,
        priority,
        age: delivery.age,
        lifetime,
        path: Vec::new(),
    };
    let progress = StreamProgress::from_floor(position.number);
    let content = Content::Numbered {
        number: position.number,
        progress,
        freight: Freight::Message(message.into()),
    };
    let cargo = transfer::write(&Transfer {
        from: from.clone(),
        to: to.clone(),
        stream: position.stream,
        priority,
        content,
        capabilities: None,
        compression: Default::default(),
    });
    let inner = Payload { body: cargo.header.clone(), ..Payload::default() };
    let batch = Batch::of(Token::default(), vec![Item { label, cargo }]);
    let hop =
        Hop { from, to, instance: None, lane: Lane::MAIN, operation: Operation::Forward(batch) }
            .write(Encoding::Binary);
    let outer = Envelope::read(&hop, |envelope| Ok(outline_element(envelope.root, &|_| None)))?;
    Ok(Some([outer, outline(&inner), MessageView::of(delivery, rights).content]))
}
