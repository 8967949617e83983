//! Requests as a fixture or a load generator has them, and answers as they come.

use std::time::Duration;

use hyper::Method;
use url::Position;

use super::{Client, Error, answer, message_id, option_pairs, unexpected, waiting};
use crate::envelope::fault::Problem;
use crate::model::{Address, Answer, MessageId, Options, Payload};
use crate::net::{self, Socket, Stream};
use crate::recording::Capture;

pub struct Posted {
    pub id: Option<MessageId>,
    pub answer: Answer,
    pub problem: Option<Problem>,
}

impl Client {
    /// A bare connection, and the head of the request by which `send` would post this payload.
    pub(crate) async fn open_to_send(
        &mut self,
        to: &Address,
        options: &Options,
        payload: &Payload,
    ) -> anyhow::Result<(Socket, Box<dyn Stream>, Vec<u8>)> {
        let url = self.entrance("send", to, options, payload);
        let length = payload.body.len();
        let target = &url[Position::BeforePath..];
        let host = url.authority();
        let start =
            format!("POST {target} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}\r\n");
        let mut head = start.into_bytes();
        for (name, value) in net::headers_of(payload).iter().chain(&self.http.settings.headers) {
            head.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        let (socket, stream) = self.http.open(&url).await?;
        Ok((socket, stream, head))
    }

    /// Whatever `target` holds, the request goes to this node.
    pub(crate) async fn post_capture(
        &mut self,
        target: &str,
        options: &Options,
        capture: &Capture,
        wait: Duration,
    ) -> Result<Posted, Error> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let mut url = self.node.clone();
        url.set_path(&format!("{}{path}", self.node.path().trim_end_matches('/')));
        url = waiting(url, wait.min(net::server::MAX_WAIT));
        url.query_pairs_mut()
            .extend_pairs(url::form_urlencoded::parse(query.as_bytes()))
            .extend_pairs(option_pairs(options));
        capture.payload.check_labels()?;
        let mut headers = net::headers_of(&capture.payload);
        let passed =
            capture.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
        passed.for_each(|(name, value)| net::add_header(&mut headers, name, value));
        let reply =
            self.exchange(Method::POST, &url, headers, capture.payload.body.clone(), wait).await?;
        let problem = Problem::read(&reply.payload).filter(|_| !reply.status.is_success());
        if problem.is_none() && !reply.status.is_success() {
            message_id(&reply)?;
        }
        Ok(Posted { id: message_id(&reply).ok(), problem, answer: answer(reply) })
    }

    pub(crate) async fn state(&mut self, id: MessageId) -> Result<serde_json::Value, Error> {
        let reply = self
            .request(
                Method::GET,
                &self.url(&["messages", &id.to_string()]),
                Payload::default(),
                Duration::ZERO,
            )
            .await?;
        serde_json::from_slice(&reply.payload.body).map_err(|_| unexpected(&reply))
    }
}
