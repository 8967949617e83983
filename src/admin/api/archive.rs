//! `/api/archive`.

use std::collections::BTreeMap;

use axum::extract::Path;
use hyper::{HeaderMap, Uri};
use serde::{Deserialize, Serialize};

use super::{Answer, Cleared, audited, file, json};
use crate::admin::record::{self, HeaderValues, Recorded};
use crate::engine::Delivery;
use crate::engine::access::Rights;
use crate::engine::archive::{Archived, BodyState, Direction, Search, Standing};
use crate::model::{
    Address, Invalid, MessageId, Name, NodeName, Refusal, Role, Target, Timestamp, parse_duration,
};
use crate::recording::StepKeys;
use crate::soap::inspect::EnvelopeText;
use crate::soap::secrets::without_credentials;

const MAX_LISTED: usize = 1000;
const MAX_SHOWN_BYTES: usize = 1 << 20;
const MAX_REASON_BYTES: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct ArchivedView {
    /// The next page begins after the last number of this one.
    pub number: u64,
    pub id: String,
    pub time: String,
    pub direction: Direction,
    pub sender: Address,
    pub to: Address,
    pub state: Standing,
    /// Why it was dead-lettered.
    pub reason: Option<String>,
    pub action: Option<String>,
    pub key: String,
    pub index: BTreeMap<Name, String>,
    pub bytes: u64,
    pub body: BodyState,
    pub reply_to_message: Option<String>,
    /// Why a redelivery would leave it out.
    pub hindrance: Option<String>,
    /// The journey, the envelope and the reply are given only when one message is asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub journey: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply: Option<Box<Self>>,
}

impl From<Archived> for ArchivedView {
    fn from(Archived { number, entry, state, reason, hindrance }: Archived) -> Self {
        let id = entry.id.to_string();
        let header = entry.header.clone();
        Self {
            number,
            id,
            time: entry.at.to_string(),
            direction: entry.direction,
            to: header.addressed().clone(),
            sender: header.sender,
            state,
            reason: reason.map(|reason| reason.without_quotation().to_string()),
            action: entry.action.clone(),
            key: header.key.into(),
            index: entry.values.iter().cloned().collect(),
            bytes: entry.size,
            body: entry.body,
            reply_to_message: if let Role::Reply { relates_to, .. } = header.role {
                Some(relates_to.to_string())
            } else {
                None
            },
            hindrance: hindrance.map(String::from),
            journey: Vec::new(),
            envelope: None,
            reply: None,
        }
    }
}

/// A mistyped filter must not pass for none, and so for everything.
#[derive(Default)]
struct ArchiveOptions {
    search: Search,
    after: u64,
    max: Option<usize>,
    into: Option<Address>,
    reason: Option<String>,
}

impl ArchiveOptions {
    fn of(uri: &Uri, me: &NodeName) -> Result<Self, Refusal> {
        let mut query = Self::default();
        for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()) {
            query
                .set(&name, &value, me)
                .map_err(|invalid| Refusal::BadOption(invalid.within(name)))?;
        }
        Ok(query)
    }

    fn set(&mut self, name: &str, value: &str, me: &NodeName) -> Result<(), Invalid> {
        let search = &mut self.search;
        let address = || value.parse::<Target>().map(|it| Some(it.seen_from(me)));
        let number =
            || value.parse::<u64>().map_err(|_| Invalid::new(format!("{value:?} is not a number")));
        match name {
            "where" => {
                let (name, value) = value
                    .split_once('=')
                    .ok_or_else(|| Invalid::new("write NAME=VALUE, such as order=4711"))?;
                search.values.push((name.trim().parse()?, value.trim().into()));
            }
            "id" => search.id = Some(value.parse()?),
            "key" => search.key = Some(value.into()),
            "sender" => search.sender = address()?,
            "to" => search.to = address()?,
            "action" => search.action = Some(value.into()),
            "state" => search.state = Some(value.parse()?),
            "direction" => search.direction = Some(value.parse()?),
            "since" => search.since = Some(parse_time(value)?),
            "until" => search.until = Some(parse_time(value)?),
            "through" => search.through = Some(number()?),
            "after" => self.after = number()?,
            "max" => self.max = Some(number()?.min(MAX_LISTED as u64) as usize),
            "into" => self.into = address()?,
            "reason" => {
                self.reason = Some(value[..value.floor_char_boundary(MAX_REASON_BYTES)].into())
            }
            _ => {
                return Err(Invalid::new(
                    "the filters are where, id, key, sender, to, action, state, direction, since and until",
                ));
            }
        }
        Ok(())
    }
}

/// A time with no offset is in UTC, as all that a node shows is.
pub fn parse_time(text: &str) -> Result<Timestamp, Invalid> {
    let civil = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse()?);
    match text.parse::<jiff::Timestamp>().or_else(|_| civil()) {
        Ok(time) => Ok(Timestamp(time.as_millisecond().max(0).cast_unsigned())),
        Err(_) => parse_duration(text)
            .map(|ago| Timestamp::from(std::time::SystemTime::now()) - ago)
            .map_err(|_| {
                Invalid::new(format!(
                    "{text:?} is neither a time such as 2026-03-01 or \
                     2026-03-01T14:00+01:00, nor an age such as 2h"
                ))
            }),
    }
}

pub(super) async fn search(it: Cleared<Uri>) -> Answer {
    let ArchiveOptions { search, after, max, .. } =
        ArchiveOptions::of(&it.options, &it.admin.service.me)?;
    let found =
        it.admin.service.operator_session().search(search, after, max.unwrap_or(100)).await?;
    json(Vec::from_iter(found.into_iter().map(ArchivedView::from)))
}

pub(super) async fn show(it: Cleared, Path(id): Path<String>) -> Answer {
    let session = it.admin.service.operator_session();
    let config = it.admin.service.config();
    let whole = async |id| {
        let (found, delivery) = session.read_archived(id).await?;
        let journey =
            found.entry.journey().into_iter().map(|(at, what)| (at.to_string(), what)).collect();
        let reply = found.entry.reply;
        let envelope = Some(as_written(found.entry.body, delivery, &config.rights));
        Ok::<_, Refusal>((ArchivedView { journey, envelope, ..found.into() }, reply))
    };
    let (mut view, reply) = whole(id.parse()?).await?;
    if let Some(reply) = reply {
        view.reply = whole(reply).await.ok().map(|(reply, _)| reply.into());
    }
    json(view)
}

fn as_written(body: BodyState, mut delivery: Delivery, rights: &Rights) -> String {
    match (body, delivery.message.header.seal) {
        (BodyState::Erased, _) => return "(erased)".into(),
        (BodyState::TooLarge, _) => return "(too large for the archive's quota)".into(),
        (_, Some(seal)) => return format!("(sealed: {seal})"),
        _ if rights.is_confidential(&delivery.message.header) => return "(under a policy)".into(),
        _ => {}
    }
    if let Err(refusal) = delivery.unpack() {
        return format!("({refusal})");
    }
    let payload = &delivery.message.payload;
    let text = EnvelopeText::of(payload).ok().flatten().map_or_else(
        || String::from_utf8_lossy(&payload.body).replace('\0', "").into(),
        |it| it.decoded.text,
    );
    let end = text.floor_char_boundary(MAX_SHOWN_BYTES);
    format!(
        "{}{}",
        without_credentials(&text[..end]),
        if end < text.len() || delivery.rest.is_some() { "\n(cut short)" } else { "" }
    )
}

pub(super) async fn body(it: Cleared, Path(id): Path<String>) -> Answer {
    let session = it.admin.service.operator_session();
    let (_, Delivery { message, rest, .. }) = session.open_archived(id.parse()?).await?;
    file(session.body(message.payload.body, rest))
}

/// The message as a recording would have it, and then its reply.
pub(super) async fn step(it: Cleared, Path(id): Path<String>, headers: HeaderMap) -> Answer {
    let header_values = HeaderValues::asked_in(&headers);
    let session = it.admin.service.operator_session();
    let id: MessageId = id.parse()?;
    let (found, delivery) = session.open_archived(id).await?;
    if delivery.rest.is_some() {
        return Err(record::too_large(id));
    }
    let mut recorded = vec![Recorded::request(
        delivery.message,
        StepKeys::default(),
        &it.admin.service.config(),
        header_values,
    )];
    if let Some(reply) = found.entry.reply
        && let Ok((_, Delivery { message, rest: None, .. })) = session.open_archived(reply).await
        && let Role::Reply { status, .. } = message.header.role
    {
        recorded.push(Recorded::answer(
            id,
            crate::model::Answer {
                status,
                headers: message.header.http_headers,
                payload: message.payload,
            },
            header_values,
        ));
    }
    json(recorded)
}

pub(super) async fn redeliver(it: Cleared<Uri>) -> Answer {
    let ArchiveOptions { search, after, into, .. } =
        ArchiveOptions::of(&it.options, &it.admin.service.me)?;
    if search.id.is_none() && search.through.is_none() {
        return Err(Refusal::BadOption(Invalid::new(
            "give an `id`, or as `through` the last number that a search has shown",
        )));
    }
    let done = it.admin.service.operator_session().redeliver(search, into, after).await?;
    audited(format!("{} messages", done.count), done)
}

pub(super) async fn erase(it: Cleared<Uri>, Path(id): Path<String>) -> Answer {
    let reason = ArchiveOptions::of(&it.options, &it.admin.service.me)?
        .reason
        .unwrap_or_else(|| "no reason was given".into());
    let erased = it.admin.service.operator_session().erase(id.parse()?, reason).await?;
    json(
        serde_json::json!({ "id": id, "is_still_on_the_node": erased.is_elsewhere, "remains": erased.remains }),
    )
}
