//! Messages that travel in parts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use base64::Engine;
use sha2::{Digest, Sha256};

use crate::support::*;

const MTOM: &str = "multipart/related; type=\"application/xop+xml\"; boundary=\"b\"";

/// Sends an MTOM message that is never whole in memory, and gives its digest.
fn upload(network: &Network, megabytes: usize) -> Vec<u8> {
    let (start, end) = (
        format!(
            "--b\r\nContent-Type: application/xop+xml\r\n\r\n{}\r\n--b\r\nContent-ID: <a>\r\n\r\n",
            note("large")
        ),
        "\r\n--b--\r\n",
    );
    let credentials = BASE64.encode(format!("shop:{}", network.password("shop@branch")));
    let tls =
        rustls::ClientConnection::new(network.client_config(None), "127.0.0.1".try_into().unwrap())
            .unwrap();
    let mut stream =
        rustls::StreamOwned::new(tls, TcpStream::connect(network.address("branch")).unwrap());
    let length = start.len() + (megabytes << 20) + end.len();
    write!(stream, "POST /send/hq/orders HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {credentials}\r\nContent-Type: {MTOM}\r\nContent-Length: {length}\r\n\r\n").unwrap();
    let (mut digest, mut block) = (Sha256::new(), vec![0; 1 << 20]);
    let mut write = |bytes: &[u8]| stream.write_all(bytes).map(|()| digest.update(bytes)).unwrap();
    write(start.as_bytes());
    fastrand::fill(&mut block);
    for number in 0..megabytes {
        block[..8].copy_from_slice(&number.to_be_bytes());
        write(&block);
    }
    write(end.as_bytes());
    assert_eq!(Http::converse(stream, b"").unwrap().status(), 202);
    digest.finalize().to_vec()
}

/// A service that gives the digest of each request.
fn digesting_service() -> (String, mpsc::Receiver<Vec<u8>>) {
    let (listener, (sender, digests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head = Vec::from_iter(
                stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
            );
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("Content-Length: "))
                .unwrap()
                .parse()
                .unwrap();
            let (mut body, mut digest, mut block) =
                (stream.by_ref().take(length), Sha256::new(), vec![0; 1 << 16]);
            while let read @ 1.. = body.read(&mut block).unwrap() {
                digest.update(&block[..read]);
            }
            stream
                .get_mut()
                .write_all(&Http::answer(202, "").with("Connection", "close").to_bytes())
                .unwrap();
            let _ = sender.send(digest.finalize().to_vec());
        }
    });
    (url, digests)
}

fn crosses_resumes_and_is_overtaken(megabytes: usize) -> Network {
    let ((url, digests), bytes) = (digesting_service(), (megabytes as u64) << 20);
    let (network, [wire, _]) = Network::wired_chain(&format!(
        "{}deliver = '{url}'\ndeliver_as = 'billing'",
        protected_orders("sign-encrypt")
    ));
    wire.conditions().cut_at_bytes = Some(bytes * 9 / 10);
    let network = network.with_keys().started();
    let large = upload(&network, megabytes);
    while !wire.conditions().is_cut {
        let before = wire.carried();
        until("it moves", || wire.carried() > before || wire.conditions().is_cut);
    }
    network.ask_as("shop@branch", Http::post("/send/hq/orders?priority=9", note("urgent"))).id();
    wire.conditions().is_cut = false;
    assert_eq!(
        [(); 2].map(|()| digests.recv_timeout(3 * PATIENCE).unwrap()),
        [Sha256::digest(note("urgent")).to_vec(), large]
    );
    assert!(wire.carried() < bytes * 11 / 10 + (4 << 20), "{}", wire.carried());
    network
}

#[test]
fn a_protected_message_in_parts_resumes_is_overtaken_and_gives_its_space_back() {
    let network = crosses_resumes_and_is_overtaken(40);
    for node in ["branch", "hub", "hq"] {
        until("the space is back", || {
            std::fs::metadata(network.path(node).join("waystation.db")).unwrap().len() < 8 << 20
        });
    }
}

#[test]
#[ignore = "moves a gibibyte; .ci/run runs it"]
fn a_gibibyte_crosses_in_under_100_mebibytes_a_node() {
    let network = crosses_resumes_and_is_overtaken(1024);
    let peaks = ["branch", "hub", "hq"].map(|node| network.peak_memory(node) >> 20);
    println!("peak MiB: {peaks:?}");
    assert!(peaks.iter().all(|peak| *peak < 100), "{peaks:?}");
}

#[tokio::test]
async fn large_bodies_are_dequeued_in_either_encoding_and_come_back_as_replies() {
    let service = Service::echoing();
    let network = Network::chain(&(service.queue() + "[nodes.hq.queues.held]"));
    for bytes in [200_001, 9_000_001] {
        let envelope =
            note(std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect::<String>());
        assert!(network.call(envelope.clone()).body == envelope.as_bytes());
        network.wait_for_state(
            &network.ask("branch", Http::post("/send/hq/held", envelope.clone())).id(),
            "delivered",
        );
        let peek = envelope_in(
            SOAP_11,
            "",
            "<Peek xmlns='urn:waystation:queue:1'><queue>held</queue></Peek>",
        );
        assert!(
            BASE64
                .decode(text_of(&network.ask("hq", Http::post("/queue", peek)).body, "payload"))
                .unwrap()
                == envelope.as_bytes()
        );
        assert!(
            take(&mut network.client("hq"), "held", 1).await[0].message.payload.body == envelope
        );
    }
}

#[test]
fn a_message_over_the_limit_is_refused_before_its_upload_and_a_broken_upload_leaves_nothing() {
    let network = Network::single("nodes.hq.queues.orders = {}");
    let head = |length: u64| {
        format!(
            "POST /send/hq/orders HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Type: {MTOM}\r\nContent-Length: {length}\r\n\r\n"
        )
    };
    assert_eq!(
        Http::exchange(&network.address("hq"), head(3 << 30).as_bytes()).unwrap().status(),
        413
    );
    let mut broken = TcpStream::connect(network.address("hq")).unwrap();
    broken.write_all(&[head(1 << 30).as_bytes(), &vec![b'x'; 12 << 20]].concat()).unwrap();
    broken.shutdown(std::net::Shutdown::Write).unwrap();
    assert_has(Http::converse(broken, b"").unwrap().text(), "truncated");
    until("its parts are freed", || {
        network.terminate("hq");
        let is_empty = network.rows("hq", "bodies") == 0;
        network.start("hq");
        is_empty
    });
}

fn noise(mebibytes: usize) -> String {
    note(String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(mebibytes << 20)))
}

#[test]
fn a_small_destination_refuses_what_can_never_fit_and_takes_the_rest_in_turn() {
    let service = Service::accepting();
    let network = Network::plan_chain(&format!(
        "[nodes.hq]\ndisk_quota = '16MiB'\nqueues.orders.deliver = '{}'",
        service.url()
    ));
    ["hub", "branch"].into_iter().for_each(|node| network.start(node));
    let never = network.send(noise(17));
    network.send(noise(10));
    network.ask("hub", Http::post("/send/hq/orders", noise(10))).id();
    network.send(note("small"));
    network.start("hq");
    let state = network.wait_for_state(&never, "dead-lettered");
    assert_has(state["reason"].as_str().unwrap(), "too large for the disk or `disk_quota` of `hq`");
    until("the others have come", || service.posts().len() == 3);
    assert_eq!(network.metric("branch", "dead_letters"), 1);
    assert_eq!(network.ask("hq", Http::post("/send/hq/orders", noise(17))).status(), 413);
}

/// It sends a large message over a thin link, and waits until a good part of it is across.
fn half_across(options: &str) -> (Network, String, String) {
    let network = Network::plan(&["links = [{ from = 'branch', to = 'hq', rate = '1MB' }]\n[nodes]\nbranch = {}\nhq.queues.orders = {}"]).started();
    network.back_up("hq");
    let body = noise(4);
    let id =
        network.ask("branch", Http::post(&format!("/send/hq/orders{options}"), body.clone())).id();
    until("half of it is across", || {
        network.metric("branch", "custody_items{destination=\"hq\"}") < 20
    });
    (network, id, body)
}

#[tokio::test]
async fn one_that_was_half_across_when_its_destination_was_restored_is_sent_again_whole() {
    let (network, id, body) = half_across("");
    network.restore("hq");
    network.wait_for_state(&id, "delivered");
    assert!(take(&mut network.client("hq"), "orders", 1).await[0].message.payload.body == body);
}

#[test]
fn the_parts_of_one_that_never_finishes_are_freed_when_its_lifetime_ends() {
    let (network, ..) = half_across("?ttl=8s");
    network.kill("branch");
    until("they are gone", || {
        network.terminate("hq");
        let parts = network.rows("hq", "parts");
        network.start("hq");
        network.depth("hq", "orders") == 0 && parts == 0
    });
}
