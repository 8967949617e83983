//! `/queue`: the way in for applications that are written for Waystation.

mod manage;
mod messages;

use std::sync::Arc;

use hyper::StatusCode;

use super::gateway::own_url;
use super::station::Station;
use crate::envelope::queue::Stored;
use crate::envelope::queue::{Operation, Request};
use crate::model::{Address, Encoding, Invalid, Message, Name, Payload, Refusal, Role};
use crate::net::server::{self, Response, respond_as, respond_with};
use crate::net::{self, Line};
use crate::soap::Version;
use crate::soap::inspect::Unreadable;
use crate::soap::media::{Media, Packaging};
use crate::soap::package::Envelope;
use crate::soap::xml::Writer;

const WSDL: &str = include_str!("../../../schemas/queue.wsdl");
const ADDRESS_IN_WSDL: &str = "http://127.0.0.1:7401/queue";

/// Of messages, leases or dead letters in one request or response.
const MAX_BATCH: usize = 1000;

pub fn wsdl(station: &Station, request: &server::Request) -> Response {
    let url = own_url(station, request.headers(), request.uri());
    let address = Writer::document(|xml| xml.text(url));
    respond_as(StatusCode::OK, "text/xml; charset=utf-8", WSDL.replace(ADDRESS_IN_WSDL, &address))
}

pub async fn answer(
    station: &Arc<Station>,
    request: server::Request,
    line: &Line,
    mut version: Version,
) -> Result<Response, Unreadable> {
    let answer = async {
        let (head, body) = request.into_parts();
        let caller = station.identify(&head.headers);
        let (body, share) = station
            .application_budget
            .read(&head.headers, body, station.max_envelope_bytes())
            .await?;
        let payload = net::payload(&head.headers, body);
        let request = Envelope::read(&payload, |envelope| {
            version = envelope.version;
            envelope.check_understood()?;
            Ok(Request::read(envelope)?)
        })?;
        let encoding = match Media::parse(payload.content_type.as_deref()).packaging() {
            Packaging::Multipart => Encoding::Binary,
            Packaging::Xml | Packaging::Opaque => Encoding::Text,
        };
        // A long poll must not hold memory that senders are waiting for.
        let _share = (!matches!(request, Request::Dequeue(_))).then_some(share);
        Desk { station, caller, line, version, encoding }.serve(request).await
    };
    match answer.await {
        Ok(payload) => Ok(respond_with(StatusCode::OK, payload)),
        Err(refusal) => Err(Unreadable { version, refusal }),
    }
}

/// One caller's request, as it is served.
struct Desk<'a> {
    station: &'a Station,
    caller: Address,
    line: &'a Line,
    version: Version,
    /// Of the response: that of the request, unless it asks for another.
    encoding: Encoding,
}

impl Desk<'_> {
    async fn serve(mut self, request: Request) -> Result<Payload, Refusal> {
        let asked = match &request {
            Request::Dequeue(request) => request.encoding,
            Request::Peek(request) => request.encoding,
            Request::ReadDeadLetter(request) => request.encoding,
            _ => None,
        };
        self.encoding = asked.unwrap_or(self.encoding);
        match request {
            Request::Enqueue(request) => self.respond(request, Self::enqueue).await,
            Request::Dequeue(request) => self.respond(request, Self::dequeue).await,
            Request::Peek(request) => self.respond(request, Self::peek).await,
            Request::Acknowledge(request) => self.respond(request, Self::acknowledge).await,
            Request::Release(request) => self.respond(request, Self::release).await,
            Request::Reject(request) => self.respond(request, Self::reject).await,
            Request::RenewLease(request) => self.respond(request, Self::renew).await,
            Request::Reply(request) => self.respond(request, Self::reply).await,
            Request::DeclareQueue(request) => self.respond(request, Self::declare).await,
            Request::ListQueues(request) => self.respond(request, Self::list_queues).await,
            Request::PurgeQueue(request) => self.respond(request, Self::purge).await,
            Request::DeleteQueue(request) => self.respond(request, Self::delete).await,
            Request::ListDeadLetters(request) => self.respond(request, Self::list_letters).await,
            Request::ReadDeadLetter(request) => self.respond(request, Self::read_letter).await,
            Request::RedriveDeadLetters(request) => self.respond(request, Self::redrive).await,
            Request::PurgeDeadLetters(request) => self.respond(request, Self::purge_letters).await,
        }
    }

    async fn respond<'a, O: Operation, F: Future<Output = Result<O::Response, Refusal>>>(
        &'a self,
        request: O,
        operation: impl FnOnce(&'a Self, O) -> F,
    ) -> Result<Payload, Refusal> {
        Ok(O::respond(&operation(self, request).await?, self.version, self.encoding))
    }

    /// Applications never touch the node's own queues.
    fn check_queue(&self, name: &Name) -> Result<(), Refusal> {
        if name.is_reserved() {
            return Err(Refusal::Forbidden(format!(
                "the name `{name}` belongs to the node itself"
            )));
        }
        Ok(())
    }
}

fn check_batch(count: usize, of: &str) -> Result<usize, Refusal> {
    if !(1..=MAX_BATCH).contains(&count) {
        return Err(Refusal::BadOption(Invalid::new(format!(
            "a request is for 1 to {MAX_BATCH} {of}, not {count}"
        ))));
    }
    Ok(count)
}

fn show(Message { id, header, payload }: Message) -> Stored {
    let (reply_to, relates_to, status) = match header.role {
        Role::Request { reply_to } => (Some(reply_to), None, None),
        Role::Reply { relates_to, status, .. } => (None, Some(relates_to), Some(status)),
        Role::OneWay | Role::Notice(_) => (None, None, None),
    };
    Stored {
        id,
        sender: header.sender,
        to: header.to,
        key: header.key,
        priority: header.priority,
        reply_to,
        relates_to,
        status,
        properties: header.properties,
        payload,
    }
}
