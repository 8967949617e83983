//! The command line's side of a channel connection.

use anyhow::{Context, bail};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::Client;
use crate::envelope::channel::Frame;
use crate::envelope::fault::Problem;
use crate::model::Payload;
use crate::net::{self, Stream};
use crate::soap::Version;

pub struct ChannelSocket(WebSocketStream<Box<dyn Stream>>);

impl Client {
    pub(crate) async fn channels(&mut self) -> anyhow::Result<ChannelSocket> {
        let url = self.url(&["channels"]);
        if url.scheme() == "https" && self.http.settings.tls.is_none() {
            self.set_up_tls()?;
        }
        let (_, stream) =
            self.http.open(&url).await.with_context(|| format!("{}: cannot connect", self.node))?;
        let mut request = url.as_str().replacen("http", "ws", 1).into_client_request()?;
        request.headers_mut().extend(self.http.settings.headers.clone());
        net::add_header(request.headers_mut(), "sec-websocket-protocol", "soap");
        let config = WebSocketConfig::default().read_buffer_size(16 * 1024);
        match tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => Ok(ChannelSocket(socket)),
            Err(Error::Http(response)) => {
                let problem =
                    Problem::read(&payload(response.body().clone().unwrap_or_default().into()));
                bail!(
                    "the node answered {}{}",
                    response.status(),
                    problem.map(|problem| format!(": {problem}")).unwrap_or_default()
                )
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn payload(body: Bytes) -> Payload {
    Payload { body, ..Payload::default() }
}

impl ChannelSocket {
    /// Gives the next frame, which is the answer unless the connection has subscriptions.
    pub async fn ask(&mut self, request: Frame) -> anyhow::Result<Frame> {
        self.0.send(Message::Text(request.write(Version::V12).body.try_into()?)).await?;
        self.next().await
    }

    pub async fn next(&mut self) -> anyhow::Result<Frame> {
        Ok(Frame::read_answer(&payload(self.next_unread().await?))?)
    }

    pub async fn next_unread(&mut self) -> anyhow::Result<Bytes> {
        loop {
            if let Message::Text(text) =
                self.0.next().await.context("the node closed the connection")??
            {
                return Ok(text.into());
            }
        }
    }
}
