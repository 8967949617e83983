//! A WebSocket whose text frames are SOAP envelopes. Requests are answered in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use hyper::{HeaderMap, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::time::Instant;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::{HEARTBEAT, check_origin, open};
use crate::engine::channel::Item;
use crate::envelope::channel::{Frame, Place, Publish, Published, Subscribe};
use crate::envelope::fault::Problem;
use crate::model::{Invalid, Options, Payload, Refusal};
use crate::net::server::{Request, Response, respond};
use crate::net::{self, Socket};
use crate::service::{Service, Subscriber, Update};
use crate::soap::Version;

const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(30);

type WebSocket = WebSocketStream<TokioIo<hyper::upgrade::Upgraded>>;

pub async fn upgrade(
    service: &Arc<Service>,
    mut request: Request,
    connection: &Socket,
) -> Result<Response, Refusal> {
    let upgraded = hyper::upgrade::on(&mut request);
    let (head, _) = request.into_parts();
    let lists = |name, word: &str| {
        let values = net::select_headers(&head.headers, &[String::from(name)]);
        values
            .iter()
            .flat_map(|(_, value)| value.split(','))
            .any(|listed| listed.trim().eq_ignore_ascii_case(word))
    };
    let key = net::header(&head.headers, header::SEC_WEBSOCKET_KEY)
        .filter(|_| lists("upgrade", "websocket") && lists("sec-websocket-version", "13"));
    let key = key.ok_or_else(|| {
        Invalid::new("/channels is a WebSocket; for server-sent events, get /channels/NAME")
    })?;
    let mut headers = HeaderMap::new();
    net::add_header(&mut headers, header::CONNECTION, "Upgrade");
    net::add_header(&mut headers, header::UPGRADE, "websocket");
    net::add_header(&mut headers, header::SEC_WEBSOCKET_ACCEPT, &derive_accept_key(key.as_bytes()));
    if lists("sec-websocket-protocol", "soap") {
        net::add_header(&mut headers, header::SEC_WEBSOCKET_PROTOCOL, "soap");
    }
    check_origin(service, &head.headers)?;
    let subscriber = open(service, &head.headers, connection).await?;
    let limit = Some(service.config().settings.channel_service.frame_size.as_u64() as usize);
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        // It never shrinks, and one stall fills it for every subscriber at once.
        .write_buffer_size(8192)
        .max_message_size(limit)
        .max_frame_size(limit);
    connection.hand_over(async move {
        if let Ok(upgraded) = upgraded.await {
            let socket = WebSocketStream::from_raw_socket(
                TokioIo::new(upgraded),
                Role::Server,
                Some(config),
            )
            .await;
            // However it ends, all that is left to do is to drop the subscriber.
            let _ = converse(socket, subscriber).await;
        }
    });
    Ok(respond(StatusCode::SWITCHING_PROTOCOLS, headers, ""))
}

async fn converse(mut socket: WebSocket, mut subscriber: Subscriber) -> Result<(), Error> {
    let opened = Instant::now();
    let service = subscriber.service.clone();
    let mut heartbeat = tokio::time::interval_at(opened + HEARTBEAT, HEARTBEAT);
    let (code, refusal) = loop {
        tokio::select! {
            update = subscriber.next_update() => tell(&mut socket, &subscriber, update).await?,
            heard = socket.next() => match heard {
                Some(Ok(request @ (Message::Text(_) | Message::Binary(_)))) => {
                    let answer = answer(&mut subscriber, request.into_data()).await;
                    let answer = answer.map_or_else(|refusal| fault(&service, &refusal), |frame| frame.write(Version::V12).body);
                    socket.send(text(answer)?).await?;
                }
                Some(Ok(_)) => {}
                Some(Err(Error::Capacity(error))) => {
                    break (CloseCode::Size, Refusal::TooLarge(format!("the frame is over `frame_size`: {error}")));
                }
                Some(Err(_)) | None => return Ok(()),
            },
            _ = heartbeat.tick() => match subscriber.is_identified() || opened.elapsed() < TIME_TO_AUTHENTICATE {
                true => socket.send(Message::Ping(Bytes::new())).await?,
                false => break (CloseCode::Policy, Refusal::Anonymous),
            },
        }
    };
    socket.send(text(fault(&service, &refusal))?).await?;
    socket.close(Some(CloseFrame { code, reason: refusal.code().into() })).await
}

async fn answer(subscriber: &mut Subscriber, request: Bytes) -> Result<Frame, Refusal> {
    Ok(match Frame::read_request(&Payload { body: request, ..Payload::default() })? {
        Frame::Authenticate(credentials) => {
            Frame::AuthenticateResponse(subscriber.authenticate(credentials).await?)
        }
        Frame::Subscribe(Subscribe { channel, from }) => {
            let position = subscriber.subscribe(&channel, from.unwrap_or_default())?;
            Frame::SubscribeResponse(Place { channel, position })
        }
        Frame::Unsubscribe(request) => {
            subscriber.unsubscribe(&request.channel);
            Frame::UnsubscribeResponse(request)
        }
        Frame::Publish(Publish { channel, payload, key, properties }) => {
            let channel = channel.seen_from(&subscriber.service.me);
            let options = Options { key, properties, ..Options::default() };
            let admission = subscriber.publish(channel, payload, options).await?;
            Frame::PublishResponse(Published {
                id: admission.id(),
                duplicate: admission.is_duplicate.then_some(true),
            })
        }
        _ => return Err(Invalid::new("the frame is not a request").into()),
    })
}

async fn tell(
    socket: &mut WebSocket,
    subscriber: &Subscriber,
    update: Update,
) -> Result<(), Error> {
    let write = |frame: Frame| frame.write(Version::V12).body;
    match update {
        Update::Withdrawn(ended) => {
            for ended in ended {
                socket.send(text(write(Frame::Ended(ended)))?).await?;
            }
        }
        Update::Items(items) => {
            for item in &items {
                let frame = match item {
                    Item::Gap(channel, position) => {
                        write(Frame::Gap(Place { channel: channel.clone(), position: *position }))
                    }
                    Item::Post(post) => {
                        let encode = || {
                            subscriber.service.counters.channel_encodings.inc();
                            write(Frame::from(&**post))
                        };
                        post.as_frame.get_or_init(encode).clone()
                    }
                };
                socket.feed(text(frame)?).await?;
            }
            socket.flush().await?;
            subscriber.note_delivered(&items);
        }
    }
    Ok(())
}

fn fault(service: &Service, refusal: &Refusal) -> Bytes {
    service.note_refusal("/channels", refusal);
    Problem::from(refusal).write(Version::V12, None).body
}

fn text(envelope: Bytes) -> Result<Message, Error> {
    Ok(Message::Text(envelope.try_into()?))
}
