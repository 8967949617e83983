//! Plays every far service and consumer: notes what arrives, and gives the recorded answer.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::DropGuard;

use crate::edge::http::{STAND_IN_FOR, judge_answer};
use crate::model::{Address, Answer, MessageId, Payload};
use crate::net::server::{self, Handler, Request, Response, Tasks, respond_text, respond_with};
use crate::net::{self, MESSAGE_ID, Socket};

pub struct Arrival {
    pub id: MessageId,
    pub queue: Address,
    pub payload: Payload,
}

#[derive(Default)]
pub struct Script {
    /// A message can arrive before its sender has its id. It is then that of the step under way.
    pub current: Option<Answer>,
    pub answers: HashMap<MessageId, Option<Answer>>,
    pub arrivals: Vec<Arrival>,
    seen: HashSet<(MessageId, Address)>,
}

pub struct StandIn {
    pub address: SocketAddr,
    script: Shared,
    _serving: DropGuard,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Script>>);

impl StandIn {
    pub async fn start() -> anyhow::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let script = Shared::default();
        let tasks = Tasks::default();
        let address = listener.local_addr()?;
        server::serve(listener, script.clone(), &tasks);
        Ok(Self { address, script, _serving: tasks.stopping.drop_guard() })
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.0.lock()
    }
}

impl Handler for Shared {
    async fn handle(&self, request: Request, _: &Socket) -> Response {
        let (head, body) = request.into_parts();
        let body = net::body::read_response(&head.headers, body, u64::MAX).await.ok();
        let id = net::header(&head.headers, MESSAGE_ID).and_then(|id| id.parse::<MessageId>().ok());
        let queue = head.headers.get(STAND_IN_FOR).and_then(|queue| {
            percent_encoding::percent_decode(queue.as_bytes())
                .decode_utf8()
                .ok()?
                .parse::<Address>()
                .ok()
        });
        let Some(((id, queue), body)) = id.zip(queue).zip(body) else {
            return respond_text(StatusCode::BAD_REQUEST, "this is a stand-in");
        };
        let payload = net::payload(&head.headers, body);
        let mut script = self.0.lock();
        let is_from_a_node = queue.name.is_reserved()
            || payload
                .soap_action
                .as_deref()
                .is_some_and(|action| action.contains("urn:waystation:queue:1:Outcome"));
        let mut answer =
            script.answers.get(&id).unwrap_or(&script.current).clone().filter(|_| !is_from_a_node);
        if script.seen.insert((id, queue.clone())) {
            script.arrivals.push(Arrival { id, queue, payload });
        } else {
            // A recorded outage ends at the second attempt.
            answer = answer.filter(|answer| judge_answer(answer).reply_kind().is_some());
        }
        let Answer { status, headers, payload } = answer.unwrap_or(Answer {
            status: 202,
            headers: Vec::new(),
            payload: Payload::default(),
        });
        let mut response =
            respond_with(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), payload);
        headers
            .iter()
            .for_each(|(name, value)| net::add_header(response.headers_mut(), name, value));
        response
    }
}
