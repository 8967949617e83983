//! A relay that holds its own keys can delay what it carries, but not read, alter or forge it.

use std::sync::{Arc, Mutex};

use base64::Engine;
use rustls::{ServerConnection, StreamOwned};

use crate::support::*;

type Trick = Box<dyn FnMut(String) -> String + Send>;

/// Stands between `branch` and the real hub, and sees their link as a relay does: without its TLS.
struct Relay {
    network: Network,
    seen: Arc<Mutex<String>>,
    trick: Arc<Mutex<Trick>>,
}

impl Relay {
    fn start(more: &str) -> Self {
        let front = Service::closed();
        let links = format!(
            "links = [{{ from = 'branch', to = 'hub', encoding = 'text', keepalive = '1s', url = 'https://{}' }}, {{ from = 'hq', to = 'hub' }}]\n",
            front.address
        );
        let network = Network::plan_chain(&(links + more)).with_keys().started();
        let relay = Self {
            seen: Arc::default(),
            trick: Arc::new(Mutex::new(Box::new(|hop| hop))),
            network,
        };
        let (seen, trick, hub) =
            (relay.seen.clone(), relay.trick.clone(), relay.network.address("hub"));
        let (as_hub, as_branch) = (
            relay.network.server_config("hub/node"),
            relay.network.client_config(Some("branch/node")),
        );
        let pass = move |message: &Http| {
            seen.lock().unwrap().push_str(&message.text());
            Http { body: trick.lock().unwrap()(message.text()).into(), ..message.clone() }
        };
        front.open_through(
            move |stream| StreamOwned::new(ServerConnection::new(as_hub.clone()).unwrap(), stream),
            move |request| Some(pass(&pass(request).send_over_tls(&hub, as_branch.clone()).ok()?)),
        );
        relay
    }

    fn play(&self, trick: impl FnMut(String) -> String + Send + 'static) {
        *self.trick.lock().unwrap() = Box::new(trick);
    }

    fn send(&self, text: impl std::fmt::Display) {
        assert_eq!(
            self.network.ask_as("shop@branch", Http::post("/send/hq/plain", note(text))).status(),
            202
        );
    }

    /// Runs a trick on one message until `victim` has refused it, and then turns honest.
    async fn is_foiled(
        &self,
        victim: &str,
        cause: &str,
        trick: impl FnMut(String) -> String + Send + 'static,
    ) {
        let refusals = || self.network.audit(victim).matches(cause).count();
        let earlier = refusals();
        self.play(trick);
        self.send(cause);
        until(&format!("`{victim}` says that {cause}"), || refusals() > earlier);
        assert_eq!(self.network.depth("hq", "plain"), 0);
        assert_eq!(self.network.metric("branch", "unreleased_messages{destination=\"hq\"}"), 1);
        self.play(|hop| hop);
        self.arrive(&[cause]).await;
    }

    async fn arrive(&self, expected: &[&str]) {
        let mut billing = self.network.client_as("billing@hq");
        let taken = take(&mut billing, "plain", expected.len()).await;
        assert_eq!(notes(&taken), expected);
        billing
            .acknowledge(&Vec::from_iter(taken.into_iter().map(|received| received.lease)))
            .await
            .unwrap();
        self.network.wait_until_released("branch", "hq");
        assert_eq!(self.network.depth("hq", "plain"), 0);
    }
}

const PLAIN_QUEUE: &str = "nodes.branch.apps.shop = {}\nnodes.hq.apps.billing = {}\nnodes.hq.queues.plain.owner = 'billing'";

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    let from = text.find(start)?;
    Some(&text[from..from + text[from..].find(end)? + end.len()])
}

/// Changes the bytes in each `part` of the items that `branch` forwards.
fn changing(
    part: &'static str,
    mut change: impl FnMut(Vec<u8>) -> Vec<u8> + Send,
) -> impl FnMut(String) -> String + Send {
    move |hop| {
        let Ok(document) = roxmltree::Document::parse(&hop) else { return hop };
        let is_target = |node: &roxmltree::Node| {
            node.tag_name().name() == part
                && node.parent().is_some_and(|item| item.attribute("origin") == Some("branch"))
        };
        let encoded = document.descendants().filter(is_target).filter_map(|node| node.text());
        encoded.fold(hop.clone(), |hop, text| {
            hop.replace(text, &BASE64.encode(change(BASE64.decode(text).unwrap())))
        })
    }
}

fn changing_cover(change: fn(&str) -> String) -> impl FnMut(String) -> String + Send {
    changing("Transfer", move |cover| change(str::from_utf8(&cover).unwrap()).into())
}

/// An item with a transfer envelope of the relay's own making.
fn forged_item(
    kind: &str,
    (from, to): (&str, &str),
    stream: &str,
    headers: &str,
    body: &str,
) -> String {
    let transfer = envelope_in(
        SOAP_12,
        &format!(
            "<a:To>urn:waystation:node:{to}</a:To><a:From><a:Address>urn:waystation:node:{from}</a:Address></a:From>{headers}"
        ),
        body,
    );
    let transfer = BASE64.encode(transfer.replacen(
        " xmlns:s",
        " xmlns='urn:waystation:transfer:1' xmlns:s",
        1,
    ));
    format!(
        "<Item kind='{kind}' origin='{from}' destination='{to}' stream='{stream}' number='1' priority='4' age='0' lifetime='99999'>\
         <Transfer encoding='text'>{transfer}</Transfer></Item>"
    )
}

#[tokio::test]
async fn a_changed_cover_a_changed_payload_and_a_moved_signature_are_refused() {
    let relay = Relay::start(PLAIN_QUEUE);
    let redirect = changing_cover(|cover| cover.replace("to=\"hq\"", "to=\"hub\""));
    relay.is_foiled("hq", "its Cover is not what was signed", redirect).await;

    let flip = changing("Payload", |mut bytes| {
        *bytes.iter_mut().rev().nth(30).unwrap() ^= 1;
        bytes
    });
    relay.is_foiled("hq", "it cannot be decrypted", flip).await;

    let moved = changing_cover(|cover| {
        let signed = between(cover, "<ds:KeyInfo", "</ds:KeyInfo>").unwrap();
        let forged = signed.replace("<CipherValue>", "<CipherValue>AAAA");
        let aside =
            format!("<aside xmlns='http://www.w3.org/2001/04/xmlenc#'>{signed}</aside></s:Header>");
        cover.replace(signed, &forged).replace("</s:Header>", &aside)
    });
    relay.is_foiled("hq", "its KeyInfo is not what was signed", moved).await;
}

#[tokio::test]
async fn stripped_protection_and_a_forged_acknowledgement_are_refused() {
    let relay = Relay::start(PLAIN_QUEUE);
    let stream_of =
        |hop: &str| between(hop, " stream=\"", "\" ").map(|attribute| attribute[9..25].to_owned());
    let strip = move |hop: String| {
        let Some((stream, items)) = stream_of(&hop).zip(between(&hop, "<Item", "</Forward>"))
        else {
            return hop;
        };
        let headers = format!(
            "<Stream id='{stream}' priority='4' number='1' floor='1'/><a:MessageID>urn:waystation:message:{stream}-1-0</a:MessageID>\
             <Message sender='shop@branch' to='plain@hq' lifetime='99999'/>"
        );
        let body = format!("<Payload encoding='text'>{}</Payload>", BASE64.encode(note("forged")));
        hop.replace(
            items,
            &(forged_item("message", ("branch", "hq"), &stream, &headers, &body) + "</Forward>"),
        )
    };
    relay.is_foiled("hq", "it is not sealed", strip).await;

    // It swallows the message, lets an unreadable one through to wake the way back, and answers.
    let (mut stream, mut spoil) = (None, changing("Payload", |_| vec![0; 40]));
    let acknowledge = move |hop: String| {
        stream = stream_of(&hop).filter(|_| hop.contains("</Forward>")).or(stream.take());
        let Some(stream) = stream.as_ref().filter(|_| hop.contains("</CollectResponse>")) else {
            return spoil(hop);
        };
        let (headers, body) =
            (format!("<Stream id='{stream}' priority='4'/>"), "<Acknowledgement released='9'/>");
        hop.replace(
            "</CollectResponse>",
            &(forged_item("acknowledgement", ("hq", "branch"), stream, &headers, body)
                + "</CollectResponse>"),
        )
    };
    relay.is_foiled("branch", "it is not sealed", acknowledge).await;
}

#[tokio::test]
async fn swapped_payloads_are_refused_and_a_replay_changes_nothing() {
    let relay = Relay::start(PLAIN_QUEUE);
    let first = Arc::new(Mutex::new(Vec::new()));
    let kept = first.clone();
    relay.play(changing("Payload", move |bytes| {
        kept.lock().unwrap().push(bytes.clone());
        bytes
    }));
    relay.send("it cannot be deciphered");
    relay.arrive(&["it cannot be deciphered"]).await;
    let first = first.lock().unwrap().remove(0);

    // The new transfer's header, with the end of the old one's ciphertext: its payload and its tag.
    let old = first.clone();
    let swap = changing("Payload", move |new| {
        [&new[..new.len().saturating_sub(150)], &old[old.len() - 150..]].concat()
    });
    relay.is_foiled("hq", "it cannot be decrypted", swap).await;

    let replays = Arc::new(Mutex::new(0));
    let count = replays.clone();
    relay.play(changing("Payload", move |_| {
        *count.lock().unwrap() += 1;
        first.clone()
    }));
    relay.send("after the replay");
    until("the first message is replayed twice", || *replays.lock().unwrap() >= 2);
    relay.play(|hop| hop);
    relay.arrive(&["after the replay"]).await;
}

#[test]
fn nothing_of_a_call_or_its_reply_shows_in_the_relays_traffic_or_files() {
    let [request, reply, key] =
        ["marker-in-the-request", "marker-in-the-reply", "marker-in-the-key"];
    let service = Service::start(move |_| Http::answer(200, note(reply)));
    let relay = Relay::start(&format!("{PLAIN_QUEUE}\n{}", service.queue()));
    let call = || {
        Http::post(&format!("/call/hq/orders?key={key}"), note(request)).with("SOAPAction", request)
    };
    assert_eq!(relay.network.ask_as("shop@branch", call()).text(), note(reply));

    let seen = relay.seen.lock().unwrap().clone();
    let (disk, log) = (relay.network.disk("hub"), relay.network.log("hub"));
    assert!(
        reveals(seen.as_bytes(), "<Cover xmlns=\"urn:") && reveals(&disk, "<Cover xmlns=\"urn:")
    );
    for marker in [request, reply, key, "shop@branch", "orders@hq"] {
        assert!(
            ![seen.as_bytes(), &disk, log.as_bytes()].iter().any(|place| reveals(place, marker)),
            "{marker}"
        );
    }

    // The same search finds the request in a relay without keys.
    let without_keys = Network::chain(&service.queue());
    without_keys.kill("hq");
    without_keys.ask("branch", Http::post(&format!("/send/hq/orders?key={key}"), note(request)));
    until("it is on its disk", || reveals(&without_keys.disk("hub"), request));
}
