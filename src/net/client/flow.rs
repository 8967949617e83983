//! An answer that goes on for as long as it is read.

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::{HeaderMap, Method, StatusCode};
use url::Url;

use super::{Answered, Client, Connection, Failure, Outgoing};
use crate::model::Extent;
use crate::net::explain;

impl Client {
    pub async fn post_for_flow(&mut self, url: &Url) -> Result<Flow, Failure> {
        let body = Bytes::new().into();
        let request = Outgoing { method: Method::POST, url, headers: HeaderMap::new(), body };
        let Answered { response, connection: _connection } = self.send(request).await?;
        Ok(Flow {
            status: response.status(),
            body: response.into_body(),
            unread: BytesMut::new(),
            _connection,
        })
    }
}

pub struct Flow {
    pub status: StatusCode,
    body: hyper::body::Incoming,
    unread: BytesMut,
    _connection: Connection,
}

impl Flow {
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Failure> {
        let frame = self
            .body
            .frame()
            .await
            .transpose()
            .map_err(|error| Failure::Unanswered(Extent::Whole, explain(error)))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub async fn next_line(&mut self) -> Result<Option<Bytes>, Failure> {
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                return Ok(Some(self.unread.split_to(searched + end + 1).freeze()));
            }
            searched = self.unread.len();
            match self.next_piece().await? {
                Some(piece) => self.unread.extend_from_slice(&piece),
                None => {
                    return Ok(Some(self.unread.split().freeze()).filter(|rest| !rest.is_empty()));
                }
            }
        }
    }
}
