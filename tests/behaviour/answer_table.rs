//! Each row of the table of answers in `docs/calls.md`, for a one-way message and for a call, when
//! a probe shows that the service is there. `probes.rs` has the cases in which it is not.

use std::io::{Read, Write};

use Meaning::*;

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    Taken,
    Refused,
    Failed,
    Unknown,
    Unclear,
    Barred,
    Away,
}

const XML: &str = "Content-Type: text/xml\r\n";
const HTML: &str = "Content-Type: text/html\r\n";

fn answer(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    let head = format!(
        "HTTP/1.1 {status} -\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n"
    );
    [head.as_bytes(), body.as_ref()].concat()
}

fn coded(namespace: &str, code: &str) -> String {
    fault("X", "no")
        .replace("s:X", code)
        .replace("<s:Body>", &format!("<s:Body xmlns:w='{namespace}'>"))
}

fn rows() -> Vec<(Vec<u8>, Meaning)> {
    let (fine, client, server) = (note("fine"), fault("Client", "no"), fault("Server", "no"));
    let page = "<!DOCTYPE html><html><body><h1>Request blocked</h1></body></html>";
    let wsse = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd";
    let utf16 =
        Vec::from_iter(client.replace("no<", "&nbsp;<").encode_utf16().flat_map(u16::to_le_bytes));
    let latin1 = Vec::from_iter(client.replace("no<", "\u{fc}<").chars().map(|c| c as u8));
    let cut = |whole: Vec<u8>| whole[..whole.len() - 10].to_vec();
    let chunked = format!(
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x};x=y\r\n{fine}\r\n",
        fine.len()
    );
    let mut rows = vec![
        (answer(200, HTML, ""), Taken),
        (answer(200, HTML, "OK"), Taken),
        (answer(200, HTML, "<ok/>"), Taken),
        (answer(201, "Content-Type: application/json\r\n", "{\"html\": \"<p>\"}"), Taken),
        (answer(200, HTML, &fine), Taken),
        (answer(200, HTML, format!("<br />\n<b>Notice</b>: deprecated<br />\n{fine}")), Taken),
        (
            answer(
                200,
                XML,
                envelope_in(SOAP_11, "", "<Fault xmlns='urn:grid'><Code>7</Code></Fault>"),
            ),
            Taken,
        ),
        (
            answer(
                200,
                "Content-Encoding: UTF-8\r\nX-Folded: one\r\n two\r\nX-Spaced : one\r\nno colon\r\n",
                &fine,
            ),
            Taken,
        ),
        (answer(200, &"X-Many: 1\r\n".repeat(300), &fine), Taken),
        (format!("HTTP/1.0 200\nContent-Type: text/xml\n\n{fine}").into(), Taken),
        ([&b"HTTP/1.1 100 Continue\r\n\r\n"[..], &answer(200, XML, &fine)].concat(), Taken),
        ((chunked.clone() + "0\r\n\r\n").into(), Taken),
        (answer(500, XML, coded(wsse, "w:FailedCheck")), Refused),
        (answer(500, XML, coded(WSA, "w:ActionNotSupported")), Refused),
        (answer(500, XML, coded(WSA, "wsse:MessageExpired")), Refused),
        (answer(500, XML, coded(WSA, "w:EndpointUnavailable")), Failed),
        (answer(500, XML, coded("urn:post", "w:InvalidAddress")), Failed),
        (answer(500, HTML, page), Unclear),
        (answer(501, "", ""), Unclear),
        (answer(200, HTML, page), Unclear),
        (answer(200, XML, "<html><body>Back at six</body></html>"), Unclear),
        (
            answer(200, HTML, "<br />\n<b>Fatal error</b>: no file in <b>service.php</b><br />"),
            Unclear,
        ),
        (answer(200, HTML, "\nFatal error: Uncaught Error in /srv/service.php on line 3"), Unclear),
        (answer(200, XML, format!("\n<?xml version='1.0'?>{client}")), Failed),
        (answer(200, XML, client.replace("s:Fault", "Fault")), Failed),
        (
            answer(
                200,
                XML,
                envelope_in(
                    SOAP_11,
                    "",
                    "<first/><s:Fault><faultcode>s:Server</faultcode></s:Fault>",
                ),
            ),
            Failed,
        ),
        (answer(200, "Content-Type: text/xml; charset=utf-8\r\n", latin1), Failed),
        (answer(200, XML, utf16), Failed),
        (
            answer(
                200,
                "Content-Type: multipart/related; type=text/xml\r\n",
                format!("--b\r\n\r\n{client}\r\n--b--"),
            ),
            Failed,
        ),
        (Vec::new(), Unknown),
        (b"220 ready\r\n".into(), Unknown),
        (cut(answer(200, XML, &fine)), Unknown),
        (chunked.into(), Unknown),
        (
            format!("HTTP/1.0 200 OK\r\n\r\n{}", &client[..client.find("<s:Body").unwrap()]).into(),
            Unknown,
        ),
        (answer(200, "Content-Encoding: gzip\r\n", &fine), Unknown),
        (answer(503, XML, &server), Away),
    ];
    rows.extend(
        [200, 302, 401, 403, 404, 500, 503].map(|status| (answer(status, XML, &client), Refused)),
    );
    rows.extend([400, 409, 413, 415, 422].map(|status| (answer(status, HTML, page), Refused)));
    rows.extend([200, 400, 404, 500].map(|status| (answer(status, XML, &server), Failed)));
    rows.extend([403, 404, 405, 410].map(|status| (answer(status, HTML, page), Barred)));
    rows.extend([301, 302, 303, 502, 504].map(|status| (answer(status, HTML, page), Unclear)));
    rows.extend(
        [401, 407, 408, 421, 425, 429, 503].map(|status| (answer(status, HTML, page), Away)),
    );
    rows.extend(ebms_rows());
    rows
}

/// AS4 and ebXML receivers put their errors in the header.
fn ebms_rows() -> Vec<(Vec<u8>, Meaning)> {
    let v3 = |signals: &[&str]| {
        let namespace = "http://docs.oasis-open.org/ebxml-msg/ebms/v3.0/ns/core/200704/";
        let signals = signals.iter().map(|it| format!("<e:SignalMessage>{it}</e:SignalMessage>"));
        let signals = String::from_iter(signals);
        envelope_in(
            SOAP_12,
            &format!("<e:Messaging xmlns:e='{namespace}'>{signals}</e:Messaging>"),
            "",
        )
    };
    let v2 = |severity: &str, body: &str| {
        let namespace = "http://www.oasis-open.org/committees/ebxml-msg/schema/msg-header-2_0.xsd";
        let error = format!("<e:Error e:errorCode='Inconsistent' e:severity='{severity}'/>");
        let list = format!(
            "<e:ErrorList xmlns:e='{namespace}' e:highestSeverity='{severity}'>{error}</e:ErrorList>"
        );
        envelope_in(SOAP_11, &list, body)
    };
    let (failure, warning) = (
        "<e:Error errorCode='EBMS:0102' severity='failure'><e:Description>no key</e:Description></e:Error>",
        "<e:Error errorCode='EBMS:0002' severity='warning'/>",
    );
    let package = |root: String, attachment: String| {
        let part = |text| format!("--b\r\nContent-Type: text/xml\r\n\r\n{text}\r\n");
        let media = "Content-Type: multipart/related; boundary=b; type=\"text/xml\"\r\n";
        answer(200, media, part(root) + &part(attachment) + "--b--")
    };
    let in_utf16 = format!("\u{feff}{}", v3(&[failure]));
    let in_utf16 = Vec::from_iter(in_utf16.encode_utf16().flat_map(u16::to_le_bytes));
    let misdeclared = |envelope: String| format!("\n<?xml version='1.0'?>{envelope}");
    vec![
        (answer(200, XML, v3(&["<e:Receipt/>"])), Taken),
        (answer(200, XML, v3(&[warning])), Taken),
        (answer(200, XML, misdeclared(v3(&[warning]))), Taken),
        (answer(200, XML, v2("Warning", "")), Taken),
        (package(v3(&["<e:Receipt/>"]), v3(&[failure])), Taken),
        (answer(200, XML, v3(&[failure])), Refused),
        (answer(202, XML, v3(&[warning, &[warning, failure].concat()])), Refused),
        (answer(200, XML, v3(&["<e:Error errorCode='EBMS:0004'/>"])), Refused),
        (answer(200, XML, misdeclared(v3(&[failure]))), Refused),
        (answer(200, XML, in_utf16), Refused),
        (answer(200, XML, v2("Error", "<manifest/>")), Refused),
        (package(v2("Error", ""), note("attached")), Refused),
        (answer(503, XML, v3(&[failure])), Away),
    ]
}

/// The queue `qN` gets the answer of row N, and has two attempts.
fn network() -> (Network, Service) {
    let answers = rows();
    let service = Service::by_hand(move |stream, queue, length| {
        stream.read_exact(&mut vec![0; length])?;
        stream.get_mut().write_all(&answers[queue[1..].parse::<usize>().unwrap()].0)
    });
    let queues =
        (0..rows().len()).map(|row| service.queue_named(&format!("q{row}")) + "attempts = 2\n");
    (Network::single(&String::from_iter(queues)), service)
}

fn state(network: &Network, id: &str) -> serde_json::Value {
    network.ask("hq", Http::get(&format!("/messages/{id}"))).json()
}

#[test]
fn a_one_way_message_is_gone_only_if_it_was_taken() {
    let (network, service) = network();
    let ids = Vec::from_iter(
        (0..rows().len())
            .map(|row| network.ask("hq", Http::post(&format!("/send/hq/q{row}"), note(row))).id()),
    );
    for (row, (answer, meaning)) in rows().into_iter().enumerate() {
        let pushes = || service.posts_to(&format!("q{row}")).len();
        let depth = || network.metric("hq", &format!("queue_depth{{queue=\"q{row}\"}}"));
        until("it has gone, or outlived its attempts", || depth() == 0 || pushes() > 2);
        let expected = match meaning {
            Taken => (1, 0, None),
            Refused => (1, 0, Some("rejected")),
            Failed => (2, 0, Some("attempts-exhausted")),
            Unknown | Unclear => (1, 0, Some("no-answer")),
            Barred | Away => (3, 1, None),
        };
        let state = state(&network, &ids[row]);
        assert_eq!(
            (pushes().min(3), depth(), state["cause"].as_str()),
            expected,
            "{}",
            answer.escape_ascii()
        );
    }
}

#[test]
fn a_call_that_may_have_run_gets_its_answer_or_is_set_aside_and_never_runs_again() {
    let (network, service) = network();
    let call = |row| {
        network
            .ask(
                "hq",
                Http::post(&format!("/call/hq/q{row}?wait=0s"), note(row))
                    .with("Idempotency-Key", "kept"),
            )
            .id()
    };
    let ids = Vec::from_iter((0..rows().len()).map(call));
    for (row, (answer, meaning)) in rows().into_iter().enumerate() {
        let pushes = || service.posts_to(&format!("q{row}")).len();
        until("it has ended, or outlived its attempts", || {
            state(&network, &ids[row])["state"] != "delivered" || pushes() > 2
        });
        let expected = match meaning {
            Taken | Refused | Failed | Unclear | Barred => (1, "replied"),
            Unknown => (1, "dead-lettered"),
            Away => (3, "delivered"),
        };
        let state = state(&network, &ids[row]);
        assert_eq!(
            (pushes().min(3), state["state"].as_str().unwrap()),
            expected,
            "{}",
            answer.escape_ascii()
        );
        if expected.1 == "replied" {
            let reply = network.ask("hq", Http::get(&format!("/messages/{}/reply", ids[row])));
            assert!(reply.body.is_empty() || memchr::memmem::find(&answer, &reply.body).is_some());
        }
    }
}

#[test]
fn a_call_that_may_be_retried_is_still_bound_by_its_attempts() {
    let service = Service::start(|_| Http::answer(504, ""));
    let network =
        Network::chain(&(service.queue() + "attempts = 2\non_ambiguous_timeout = 'retry'"));
    assert_has(network.call(note("pay")).text(), "after 2 attempts, the service answered 504");
    assert_eq!(service.posts().len(), 2);
}

#[test]
fn a_one_way_message_is_repeated_where_its_queue_allows_that() {
    let service = Service::start(|_| Http::answer(504, ""));
    let network =
        Network::chain(&(service.queue() + "attempts = 3\non_ambiguous_timeout = 'retry'"));
    let state = network.wait_for_state(&network.send(note("order")), "dead-lettered");
    assert_eq!((state["cause"].as_str(), service.posts().len()), (Some("no-answer"), 3));
}
