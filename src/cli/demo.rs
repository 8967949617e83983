//! `waystation demo`: recorded envelopes cross three nodes, and the middle one and then the last are destroyed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use hyper::StatusCode;
use parking_lot::Mutex;

use super::say;
use crate::engine::forward::{Custody, Load};
use crate::harness::Keys;
use crate::harness::{Network, interruptible, policy_line, until};
use crate::ledger::Ledger;
use crate::model::{Encoding, Item, ItemKind, Options, Parts, Payload, Protection, Timestamp};
use crate::net::body::{Budget, Inbound};
use crate::net::server::{self, Handler, Request, Response, Tasks, respond_as, respond_text};
use crate::net::{self, Socket};
use crate::recording::Capture;
use crate::store::Sqlite;

macro_rules! recorded {
    ($file:literal) => {
        include_bytes!(concat!("../../fixtures/traffic/", $file, ".http"))
    };
}

const ORDERS: [(&str, &[u8]); 4] = [
    ("zeep, signed with WS-Security", recorded!("zeep-11-signed")),
    ("JAX-WS, in UTF-16", recorded!("jaxws-11-utf16")),
    ("node-soap, with an MTOM attachment", recorded!("node-11-mtom")),
    ("WCF, SOAP 1.2 with WS-Addressing", recorded!("wcf-12-wsa-oneway")),
];
const CALL: &[u8] = recorded!("php-11-echo");
const ANSWER: &[u8] = recorded!("php-response-11-reply");

pub async fn execute() -> anyhow::Result<()> {
    interruptible(narrate()).await
}

async fn narrate() -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let service = listener.local_addr()?;
    let policy = policy_line(Protection::SignEncrypt);
    let queue = format!(
        "[nodes.hq.queues.depot]\ndeliver = 'http://{service}/depot'\ndeliver_as = 'billing'\n{policy}"
    );
    let depot = Depot { received: Arc::default(), answer: payload_of(ANSWER)?.body };
    server::serve(listener, depot.clone(), &Tasks::default());
    let chain =
        Network::chain(&std::env::temp_dir(), Encoding::Binary, Keys::Issued, &queue).await?;
    let mut branch = chain.client("branch")?;
    let to = "depot@hq".parse()?;
    let options = Options::default();
    say!(
        "Three nodes are running with keys: branch > hub < hq. A SOAP service stands behind hq.\n"
    );

    say!("1. A PHP client's request is posted to branch, at /call/hq/depot.");
    let mut sent = vec![payload_of(CALL)?];
    let start = Instant::now();
    let answer = branch.call(&to, sent[0].clone(), &options, Duration::from_secs(30)).await?;
    ensure!(answer.payload.body == depot.answer, "the answer changed on its way");
    say!(
        "   The service's answer came back unchanged: HTTP {}, in {} ms.\n",
        answer.status,
        start.elapsed().as_millis()
    );

    chain.kill("hq")?;
    say!("2. hq is killed. branch still takes messages:");
    for (source, recording) in ORDERS {
        let payload = payload_of(recording)?;
        let id = branch.send(&to, payload.clone(), &options).await?;
        say!("   stored {id}  {:>5} bytes from {source}", payload.body.len());
        sent.push(payload);
    }
    say!("   The service has seen {} of them.\n", depot.received().len() - 1);

    say!("3. hub is killed too, and its disk is read. This is all that a relay can see:");
    let held = seize_hub(&chain).await?;
    for Item { label, cargo } in &held {
        let ciphertext = cargo.payload.clone().unwrap_or_default();
        ensure!(
            !sent.iter().any(|sent| memchr::memmem::find(&ciphertext, &sent.body[..40]).is_some()),
            "the relay can read a message"
        );
        let sample: String =
            ciphertext.iter().skip(12).take(12).map(|byte| format!("{byte:02x}")).collect();
        let numbers = match label.numbers().into_inner() {
            (first, last) if first == last => format!("number {first}"),
            (first, last) => format!("numbers {first} to {last}"),
        };
        say!(
            "   {} > {}  {numbers:<14}  {:>5} bytes: {sample}...",
            label.origin,
            label.destination,
            ciphertext.len()
        );
    }

    say!("\n4. hub's disk is wiped, with those messages on it. hub and hq start again.");
    chain.wipe("hub")?;
    let start = Instant::now();
    chain.launch("hub").await?;
    chain.launch("hq").await?;
    until("the messages to arrive", async || Ok(depot.received().len() >= sent.len())).await?;
    ensure!(depot.received() == sent, "the service did not get exactly what was sent");
    say!(
        "   After {} ms the service has all {}: once, in order, byte for byte.\n",
        start.elapsed().as_millis(),
        ORDERS.len()
    );
    survive_the_destination(&chain, &depot).await?;
    say!("Next: waystation up topology/chain.toml");
    Ok(())
}

async fn survive_the_destination(chain: &Network, depot: &Depot) -> anyhow::Result<()> {
    let mut branch = chain.client("branch")?;
    let to = "depot@hq".parse()?;
    until("branch to hear that the service has them", async || {
        Ok(chain.metric("branch", "unreleased_messages{destination=\"hq\"}").await? == 0
            && chain.metric("branch", "spare_copies").await? == 0)
    })
    .await?;
    chain
        .admin("hq")?
        .send::<()>(
            hyper::Method::POST,
            chain.admin("hq")?.url(&["queues", "depot", "pause"]),
            Bytes::new().into(),
        )
        .await?;
    let orders = [payload_of(ORDERS[1].1)?, payload_of(ORDERS[2].1)?];
    for order in &orders {
        branch.send(&to, order.clone(), &Options::default()).await?;
    }
    until("hq to confirm them", async || {
        Ok(chain.metric("branch", "unreleased_messages{destination=\"hq\"}").await? == 0)
    })
    .await?;
    say!(
        "5. Two more orders wait in hq's queue, which is paused. hq has confirmed them. Now hq's disk is wiped."
    );
    let before = depot.received().len();
    chain.kill("hq")?;
    chain.wipe("hq")?;
    chain.launch("hq").await?;
    until("branch to notice", async || {
        Ok(chain.metric("branch", "dead_letters").await? == orders.len() as u64)
    })
    .await?;
    say!(
        "   branch had kept a spare copy of each, with no setting. They are now its dead letters, with the cause `lost`."
    );
    let mut operator = chain.admin("branch")?;
    let redrive = operator.url(&["dead-letters", "redrive"]);
    operator.send::<u64>(hyper::Method::POST, redrive, Bytes::new().into()).await?;
    until("the orders to arrive", async || Ok(depot.received().len() >= before + orders.len()))
        .await?;
    ensure!(
        depot.received()[before..] == orders,
        "the service did not get exactly the two that were lost"
    );
    Ok(say!(
        "   After one `waystation dead-letters redrive` the service has those two, in order, and none twice.\n"
    ))
}

/// Kills the hub once it has all of the orders, and gives them as its store has them.
async fn seize_hub(chain: &Network) -> anyhow::Result<Vec<Item<Parts>>> {
    let mut held = Vec::new();
    let seize = async || {
        chain.kill("hub")?;
        let mut ledger = Ledger::open(Box::new(Sqlite::open(&chain.data("hub"))?));
        let now = Timestamp::default();
        let items = Custody::load(&mut ledger, u64::MAX, now).offer(
            &mut ledger,
            |_| true,
            u64::MAX / 2,
            now,
        );
        held.clear();
        held.extend(items.into_iter().filter_map(|(_, Item { label, cargo })| {
            match (label.kind, cargo) {
                (ItemKind::Message, Load::Relayed(cargo))
                    if label.origin.as_str() == "branch" && label.number > 1 =>
                {
                    Some(Item { label, cargo })
                }
                _ => None,
            }
        }));
        drop(ledger);
        let numbers = BTreeSet::from_iter(held.iter().flat_map(|item| item.label.numbers()));
        let has_all = numbers.range(2..).count() == ORDERS.len();
        if !has_all {
            chain.launch("hub").await?;
            // Long enough for branch to dial it again.
            tokio::time::sleep(Duration::from_millis(600)).await;
        }
        Ok(has_all)
    };
    until("the hub to take the messages", seize).await?;
    Ok(held)
}

fn payload_of(recording: &'static [u8]) -> anyhow::Result<Payload> {
    Ok(Capture::parse(recording.into())?.payload)
}

/// The sample service: it notes each request and gives a recorded answer.
#[derive(Clone)]
struct Depot {
    received: Arc<Mutex<Vec<Payload>>>,
    answer: Bytes,
}

impl Depot {
    fn received(&self) -> Vec<Payload> {
        self.received.lock().clone()
    }
}

impl Handler for Depot {
    async fn handle(&self, request: Request, _: &Socket) -> Response {
        const MAX_BYTES: u64 = 1 << 20;
        let (head, body) = request.into_parts();
        match Budget::new(4 * MAX_BYTES).read(Inbound::http(&head.headers, body), MAX_BYTES).await {
            Ok((body, _)) => {
                self.received.lock().push(net::payload(&head.headers, body));
                respond_as(StatusCode::OK, "text/xml; charset=utf-8", self.answer.clone())
            }
            Err(refusal) => respond_text(StatusCode::BAD_REQUEST, refusal),
        }
    }
}
