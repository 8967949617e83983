//! `/queue`: the way in for applications that are written for Waystation. Each operation of its
//! WSDL is read by `envelope`, and carried out through the caller's session.

mod conditions;
mod exchanges;
mod login;
mod manage;
mod messages;
mod requests;
mod splice;

use std::sync::Arc;

use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;

use self::splice::Splice;
use super::gateway::respond_wsdl;
use crate::engine::{Admission, Delivery};
use crate::envelope::queue::{Asked, Operation, Stored};
use crate::model::{Address, Encoding, Invalid, MessageId, Refusal, Target};
use crate::net::body::Inbound;
use crate::net::crowd::AnswerRoom;
use crate::net::server::{self, Response, respond_with};
use crate::net::{self, Socket};
use crate::service::{Service, Session};
use crate::soap::Version;
use crate::soap::addressing::Addressing;
use crate::soap::dialect::{Dialect, Refused};
use crate::soap::media::{Media, Packaging};
use crate::soap::package::Envelope;
use crate::soap::security::Security;

const WSDL: &str = include_str!("../../../../schemas/queue.wsdl");
const ADDRESS_IN_WSDL: &str = "http://127.0.0.1:7401/queue";

/// The most messages, leases or dead letters in one request or response.
const MAX_BATCH: usize = 1000;

pub fn wsdl(url: &url::Url) -> Response {
    respond_wsdl(WSDL.replace(ADDRESS_IN_WSDL, &quick_xml::escape::escape(url.as_str())))
}

pub async fn answer(
    service: &Arc<Service>,
    request: server::Request,
    socket: &Socket,
    mut dialect: Dialect,
) -> Result<Response, Refused> {
    let answer = async {
        let (head, body) = request.into_parts();

        let credentials = super::credentials::of_request(&head.headers, socket);
        let labels = net::payload(&head.headers, ());
        let body = Inbound::http(&head.headers, body);
        let (mut session, payload, share) =
            login::read_request(service, credentials, labels, body, &mut dialect).await?;
        let (version, addressing, token, request) = Envelope::read(&payload, |envelope| {
            let addressing = envelope.addressing();
            dialect = Dialect::Soap(envelope.version, addressing.relation());
            envelope.check_understood(Security::is_only_a_login)?;
            Ok((envelope.version, addressing, envelope.username_token(), Asked::read(envelope)?))
        })?;
        // A node without keys has let it in with no name.
        if let Some(token) = token.filter(|_| session.address().name.is_anonymous()) {
            session = login::by_token(service, token).await?;
        }
        let encoding = match Media::parse(payload.content_type.as_deref()).packaging() {
            Packaging::Multipart => Encoding::Binary,
            Packaging::Xml | Packaging::Opaque => Encoding::Text,
        };
        // A long poll must not hold memory that senders are waiting for.
        let _share = (!matches!(request, Asked::Dequeue(_))).then_some(share);
        Desk {
            session,
            socket,
            version,
            addressing,
            encoding,
            splice: Mutex::default(),
            headers: Mutex::default(),
            room: Mutex::default(),
        }
        .serve(request)
        .await
    };
    answer.await.map_err(|refusal| dialect.refuse(refusal))
}

/// One caller's request, as it is served.
struct Desk<'a> {
    session: Session,
    socket: &'a Socket,
    version: Version,
    addressing: Addressing,
    /// The response's encoding, which is the request's unless that asks for another.
    encoding: Encoding,
    /// A response has room for one body that is too large to hold.
    splice: Mutex<Option<Splice>>,
    /// The response's headers. They carry what is new, since released clients know its body.
    headers: Mutex<HeaderMap>,
    /// The memory for a response with messages in it, until that is written.
    room: Mutex<AnswerRoom>,
}

impl Desk<'_> {
    async fn serve(mut self, request: Asked) -> Result<Response, Refusal> {
        let asked = match &request {
            Asked::Dequeue(request) => request.encoding,
            Asked::Peek(request) => request.encoding,
            Asked::ReadDeadLetter(request) => request.encoding,
            _ => None,
        };
        self.encoding = asked.unwrap_or(self.encoding);
        match request {
            Asked::Enqueue(request) => self.respond(request, Self::enqueue).await,
            Asked::Request(request) => self.respond(request, Self::request).await,
            Asked::CloseReplyQueue(request) => self.respond(request, Self::close_reply_queue).await,
            Asked::Dequeue(request) => self.respond(request, Self::dequeue).await,
            Asked::Peek(request) => self.respond(request, Self::peek).await,
            Asked::Acknowledge(request) => self.respond(request, Self::acknowledge).await,
            Asked::Release(request) => self.respond(request, Self::release).await,
            Asked::Reject(request) => self.respond(request, Self::reject).await,
            Asked::RenewLease(request) => self.respond(request, Self::renew).await,
            Asked::Reply(request) => self.respond(request, Self::reply).await,
            Asked::DeclareQueue(request) => self.respond(request, Self::declare).await,
            Asked::ListQueues(request) => self.respond(request, Self::list_queues).await,
            Asked::PurgeQueue(request) => self.respond(request, Self::purge).await,
            Asked::DeleteQueue(request) => self.respond(request, Self::delete).await,
            Asked::DeclareExchange(request) => self.respond(request, Self::declare_exchange).await,
            Asked::ListExchanges(request) => self.respond(request, Self::list_exchanges).await,
            Asked::DeleteExchange(request) => self.respond(request, Self::delete_exchange).await,
            Asked::Bind(request) => self.respond(request, Self::bind).await,
            Asked::Unbind(request) => self.respond(request, Self::unbind).await,
            Asked::ListBindings(request) => self.list_bindings(*request).await,
            Asked::QueryBinding(request) => self.respond(request, Self::query_binding).await,
            Asked::DefineCondition(request) => self.respond(request, Self::define_condition).await,
            Asked::DeleteCondition(request) => self.respond(request, Self::delete_condition).await,
            Asked::ListConditions(request) => self.respond(request, Self::list_conditions).await,
            Asked::EnqueueGroup(request) => self.respond(request, Self::enqueue_group).await,
            Asked::QueryOutcome(request) => self.respond(request, Self::query_outcome).await,
            Asked::ReplaceCondition(request) => {
                self.respond(request, Self::replace_condition).await
            }
            Asked::StopEvaluation(request) => self.respond(request, Self::stop_evaluation).await,
            Asked::SendReceipt(request) => self.respond(request, Self::send_receipt).await,
            Asked::ListDeadLetters(request) => self.respond(request, Self::list_letters).await,
            Asked::ReadDeadLetter(request) => self.respond(request, Self::read_letter).await,
            Asked::RedriveDeadLetters(request) => self.respond(request, Self::redrive).await,
            Asked::PurgeDeadLetters(request) => self.respond(request, Self::purge_letters).await,
        }
    }

    async fn respond<'a, O: Operation, F: Future<Output = Result<O::Response, Refusal>>>(
        &'a self,
        request: Box<O>,
        operation: impl FnOnce(&'a Self, O) -> F,
    ) -> Result<Response, Refusal> {
        Ok(self.write::<O>(&operation(self, *request).await?))
    }

    fn write<O: Operation>(&self, response: &O::Response) -> Response {
        let payload =
            O::respond(response, self.version, self.addressing.relation().as_ref(), self.encoding);
        let splice = self.splice.lock().take();
        let body = splice.map_or_else(
            || payload.body.clone().into(),
            |splice| splice.into_body(&payload.body, self.encoding),
        );
        let mut response = respond_with(StatusCode::OK, payload).map(|_| body);
        response.headers_mut().extend(std::mem::take(&mut *self.headers.lock()));
        response
    }

    fn ids_of(&self, admissions: &[Admission]) -> Vec<MessageId> {
        if admissions.iter().any(|it| it.is_duplicate) {
            net::add_header(&mut self.headers.lock(), net::DUPLICATE, "true");
        }
        admissions.iter().map(Admission::id).collect()
    }

    fn show(&self, Delivery { mut message, rest, .. }: Delivery) -> Stored {
        if rest.is_some() {
            let splice = Splice::new(self.session.body(message.payload.body, rest));
            message.payload.body = splice.marker.clone();
            *self.splice.lock() = Some(splice);
        }
        Stored::from(message)
    }

    /// An address as the caller means it.
    fn resolve(&self, target: &Target) -> Address {
        target.seen_from(&self.session.address().node)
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
