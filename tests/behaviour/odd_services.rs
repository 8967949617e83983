//! Services that answer early, slowly, hugely or not at all, and what a service is told.

use std::io::{self, Read, Write};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;

use crate::support::*;

const ACCEPTED: &[u8] = b"HTTP/1.1 202 Accepted\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";

fn send(network: &Network, queue: &str, text: impl std::fmt::Display) -> String {
    network.ask("hq", Http::post(&format!("/send/hq/{queue}"), note(text))).id()
}

#[track_caller]
fn reason_of(network: &Network, id: &str) -> String {
    let state = || network.ask("hq", Http::get(&format!("/messages/{id}"))).json();
    until("it is dead-lettered", || state()["state"] == "dead-lettered");
    format!("{}: {}", state()["cause"].as_str().unwrap(), state()["reason"].as_str().unwrap())
}

fn hang() -> io::Result<()> {
    loop {
        std::thread::park();
    }
}

#[test]
fn an_early_success_counts_only_once_the_service_has_read_it_all() {
    let read = Arc::new(Mutex::new(Vec::new()));
    let noted = read.clone();
    let service = Service::by_hand(move |stream, queue, length| {
        stream.get_mut().write_all(&[b"HTTP/1.1 100 Continue\r\n\r\n", ACCEPTED].concat())?;
        match queue {
            "reads" => noted
                .lock()
                .unwrap()
                .push(io::copy(&mut stream.take(length as u64), &mut io::sink())?),
            "leaves" => stream.read_exact(&mut vec![0; length - 70_000])?,
            _ => hang()?,
        }
        Ok(())
    });
    let queues = ["reads", "leaves", "stalls"]
        .map(|name| service.queue_named(name) + "attempts = 1\ntimeout = '2s'\n");
    let network = Network::single(&queues.concat());
    for padding in [3_000_000, 12_000_000].map(|bytes| " ".repeat(bytes)) {
        let [_, leaves, stalls] =
            ["reads", "leaves", "stalls"].map(|queue| send(&network, queue, &padding));
        assert_has(
            reason_of(&network, &leaves),
            "no-answer: it is in doubt, and may have run: the service answered 202, but read only a part",
        );
        assert_has(reason_of(&network, &stalls), "no-answer");
        until("the one that reads has it", || {
            read.lock().unwrap().last() == Some(&(note(&padding).len() as u64))
        });
    }
    until("they are settled", || network.metric("hq", "queue_depth{queue=\"reads\"}") == 0);
    assert_eq!(network.metric("hq", "dead_letters"), 4);
}

#[test]
fn an_early_refusal_is_heard_whether_the_service_then_hangs_or_hangs_up() {
    let service = Service::by_hand(|stream, queue, length| {
        if length < 1000 {
            return stream
                .read_exact(&mut vec![0; length])
                .and(stream.get_mut().write_all(ACCEPTED));
        }
        stream.get_mut().write_all(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")?;
        if queue == "hangs" { hang() } else { Ok(()) }
    });
    let network = Network::single(
        &(service.queue_named("hangs") + "timeout = '1h'\n" + &service.queue_named("closes")),
    );
    for queue in ["hangs", "closes"] {
        let (large, _small) =
            (send(&network, queue, " ".repeat(9_000_000)), send(&network, queue, ""));
        assert_eq!(reason_of(&network, &large), "rejected: the service answered 413");
        until("the next one is pushed", || service.posts_to(queue).len() == 2);
    }
}

#[test]
fn a_service_that_is_silent_trickles_or_never_ends_is_given_up() {
    let service = Service::by_hand(|stream, queue, length| {
        stream.read_exact(&mut vec![0; length])?;
        let (start, piece, pause): (&[u8], _, _) = match queue {
            "silent" => return hang(),
            "head" => (b"", b"HTTP/1.1 102 Processing\r\n\r\n".to_vec(), 50),
            "body" => (b"HTTP/1.0 200 OK\r\n\r\n", vec![b' '], 50),
            _ => (b"HTTP/1.0 200 OK\r\n\r\n", vec![b' '; 1 << 20], 0),
        };
        stream.get_mut().write_all(start)?;
        loop {
            stream.get_mut().write_all(&piece)?;
            std::thread::sleep(Duration::from_millis(pause));
        }
    });
    let causes = [
        ("silent", "nothing moved"),
        ("head", "trickled"),
        ("body", "trickled"),
        ("endless", "over the size limit"),
    ];
    let queues = causes.map(|(name, _)| service.queue_named(name) + "timeout = '500ms'\n");
    let network = Network::single(&format!("limits.message_size = '20MiB'\n{}", queues.concat()));
    for ((queue, cause), id) in causes.map(|it| (it, send(&network, it.0, ""))) {
        assert_has(reason_of(&network, &id), cause);
        assert_eq!(service.posts_to(queue).len(), 1);
    }
}

#[test]
fn a_service_that_closes_after_each_answer_without_saying_so_fails_no_call() {
    let service = Service::by_hand(|stream, _, length| {
        stream.read_exact(&mut vec![0; length])?;
        stream.get_mut().write_all(&Http::answer(200, note("done")).to_bytes())?;
        // It stands for the time that the close is on its way.
        std::thread::sleep(Duration::from_millis(10));
        Ok(())
    });
    let network = Network::single(&service.queue());
    for number in 0..30 {
        assert_eq!(
            network.ask("hq", Http::post("/call/hq/orders", note(number))).text(),
            note("done")
        );
    }
    assert_eq!(service.posts().len(), 30);
}

#[test]
fn a_service_that_keeps_its_connections_is_not_dialled_for_each_message() {
    let (service, connections) = (Service::closed(), Arc::new(AtomicUsize::new(0)));
    let counted = connections.clone();
    let count = move |stream| {
        counted.fetch_add(1, SeqCst);
        stream
    };
    service.open_through(count, |_| Some(Http::answer(202, "")));
    let network = Network::single(&service.queue());
    until("a hundred pushes have needed no connection of their own", || {
        send(&network, "orders", 1);
        service.posts().len() > connections.load(SeqCst) + 100
    });
}

#[test]
fn a_large_reply_streams_in_flat_memory_and_a_cut_one_is_no_reply() {
    let reply = Arc::new(Http::answer(200, note("r".repeat(100 << 20))));
    let bytes = reply.to_bytes();
    let service = Service::by_hand(move |stream, queue, length| {
        stream.read_exact(&mut vec![0; length])?;
        stream.get_mut().write_all(&bytes[..if queue == "cut" { 20 << 20 } else { bytes.len() }])
    });
    let network = Network::chain(&(service.queue_named("orders") + &service.queue_named("cut")));
    let before = network.peak_memory("hq");
    assert!(network.call(note("report")).body == reply.body);
    assert!(network.peak_memory("hq") < before + (70 << 20));
    let answer = network.ask("branch", Http::post("/call/hq/cut", note("report")));
    assert_eq!(problem_in(&answer.body).unwrap(), "no-answer");
    assert_has(answer.text(), "truncated");
}

#[test]
fn a_service_is_told_the_sender_and_the_attempt_and_no_sender_can_forge_them() {
    let (service, pushes) = (Service::closed(), AtomicUsize::new(0));
    let passed = "pass_headers = ['Waystation-Sender', 'waystation_attempt', 'Waystation-Mends']";
    let network = Network::chain(&(service.queue() + passed));
    let forged = ["Waystation-Sender", "waystation_attempt", "Waystation-Mends"];
    let request = Http::post("/send/hq/orders?h.waystation.mends=1-1-1", note(""));
    let request = forged.iter().fold(request, |request, name| request.with(name, "forged"));
    network.ask(
        "branch",
        request.with("Authorization", &format!("Basic {}", BASE64.encode("kassé:"))),
    );
    until("the service is found to be away", || network.log("hq").contains("the queue is stuck"));
    let answers = [(503, String::new()), (500, fault("Server", "busy")), (403, String::new())];
    service.open(move |_| {
        let answer = answers.get(pushes.fetch_add(1, SeqCst)).cloned();
        Some(answer.map_or(Http::answer(202, ""), |(status, body)| Http::answer(status, body)))
    });
    for (push, attempt) in service.wait_for(4).iter().zip(1..) {
        let told =
            Vec::from_iter(push.headers.iter().filter(|(name, _)| {
                name.starts_with("Waystation") && name != "Waystation-Message-Id"
            }));
        assert_eq!(
            told,
            [
                &("Waystation-Sender".into(), "kass%C3%A9@branch".into()),
                &("Waystation-Attempt".into(), attempt.to_string())
            ]
        );
        assert!(push.header("User-Agent").unwrap().starts_with("Waystation/"));
    }
    until("the log agrees", || network.log("hq").contains("outcome=\"delivered\" attempt=4"));
}
