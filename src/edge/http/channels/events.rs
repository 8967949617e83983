//! One subscription as server-sent events.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use hyper::{HeaderMap, header};

use super::{HEARTBEAT, check_origin, open};
use crate::engine::channel::Item;
use crate::model::{Invalid, Message, Post, Refusal, Start};
use crate::net::server::{Request, Response, respond_streaming};
use crate::net::{self, Socket};
use crate::service::{Service, Subscriber, Update};
use crate::soap::package::write_base64;
use crate::soap::xml::Writer;

pub async fn follow(
    service: &Arc<Service>,
    name: &str,
    request: Request,
    socket: &Socket,
) -> Result<Response, Refusal> {
    let (head, _) = request.into_parts();
    let mut start = Start::Now;
    for (option, value) in url::form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()) {
        start = match &*option {
            "history" | "from" => value.parse().map_err(Refusal::BadOption)?,
            _ => {
                return Err(Refusal::BadOption(Invalid::new(
                    "the options are `history=all` and `from=POSITION`",
                )));
            }
        };
    }
    // A browser comes back to the same URL, and says where it was.
    if let Some(position) = net::header(&head.headers, "last-event-id") {
        start = position.parse().map_err(Refusal::BadOption)?;
    }
    let mut headers = HeaderMap::new();
    net::add_header(&mut headers, header::CONTENT_TYPE, "text/event-stream");
    net::add_header(&mut headers, header::CACHE_CONTROL, "no-store");
    // Or else nginx holds events back until its buffers fill.
    net::add_header(&mut headers, "x-accel-buffering", "no");
    if let Some(origin) = check_origin(service, &head.headers)? {
        net::add_header(&mut headers, header::ACCESS_CONTROL_ALLOW_ORIGIN, &origin);
        net::add_header(&mut headers, header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true");
    }
    let subscriber = open(service, &head.headers, socket).await?;
    let position = subscriber.subscribe(&name.parse()?, start)?;
    let first = futures_util::stream::iter([Bytes::from(format!("id: {position}\n\n"))]);
    let rest = futures_util::stream::unfold(
        Some((subscriber, socket.clone())),
        |state| async move {
            let (mut subscriber, socket) = state?;
            let stopping = subscriber.service.tasks.stopping.clone();
            let chunk = tokio::select! {
                update = subscriber.next_update() => match update {
                    Update::Items(items) => events(&subscriber, &items),
                    Update::Withdrawn(mut ended) => match ended.pop() {
                        Some(ended) => return Some((format!("event: ended\ndata: {}\n\n", ended.reason).into(), None)),
                        None => Bytes::new(),
                    },
                },
                () = tokio::time::sleep(HEARTBEAT) => ":\n\n".into(),
                () = socket.hung_up() => return None,
                () = stopping.cancelled() => return None,
            };
            Some((chunk, Some((subscriber, socket))))
        },
    );
    Ok(respond_streaming(headers, first.chain(rest)))
}

fn events(subscriber: &Subscriber, items: &[Item]) -> Bytes {
    subscriber.note_delivered(items);
    let event = |item: &Item| match item {
        Item::Gap(_, position) => {
            format!("event: gap\nid: {position}\ndata: messages were missed\n\n").into()
        }
        Item::Post(post) => post.as_event.get_or_init(|| encode(subscriber, post)).clone(),
    };
    match items {
        [only] => event(only),
        _ => Vec::from_iter(items.iter().map(event)).concat().into(),
    }
}

/// None of these fields can hold a line end. Clients pass over those that they do not know.
fn encode(
    subscriber: &Subscriber,
    Post { bookmark, message: Message { id, header, payload }, .. }: &Post,
) -> Bytes {
    subscriber.service.counters.channel_encodings.inc();
    let content_type = payload.content_type.as_deref().unwrap_or("");
    let text = Writer::document(|text| {
        let _ = write!(
            text.raw(),
            "id: {bookmark}\nmessage-id: {id}\nsender: {}\ncontent-type: {content_type}\ndata: ",
            header.sender
        );
        write_base64(text, &payload.body);
        text.raw().push_str("\n\n");
    });
    text.into()
}
