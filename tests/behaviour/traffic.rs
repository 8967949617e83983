//! Traffic crosses three nodes as it really comes, and arrives byte for byte.

use std::io::Write;
use std::net::TcpStream;

use crate::support::*;

const TEXT_LINKS: &str = r#"links = [
    { from = "branch", to = "hub", encoding = "text" },
    { from = "hq", to = "hub", encoding = "text" },
]"#;

/// The raw bytes of a recorded request, with only the path changed.
fn aimed(recording: &[u8], path: &str) -> Vec<u8> {
    let version_at = memchr::memmem::find(recording, b" HTTP/1.").unwrap();
    [format!("POST {path}").as_bytes(), &recording[version_at..]].concat()
}

#[test]
fn every_recorded_request_arrives_unchanged_in_either_encoding() {
    let files = std::fs::read_dir(in_project("fixtures/traffic"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let recordings: Vec<_> = files
        .map(|path| (std::fs::read(&path).unwrap(), path))
        .filter(|(bytes, path)| {
            bytes.starts_with(b"POST ") && !path.ends_with("node-11-gzip-wrong-length.http")
        })
        .collect();
    assert!(recordings.len() > 50);
    for links in ["", TEXT_LINKS] {
        let service = Service::accepting();
        let network = Network::chain(&format!("{links}\n{}", service.queue()));
        for (count, (raw, path)) in (1..).zip(&recordings) {
            let answer =
                Http::exchange(&network.address("branch"), &aimed(raw, "/send/hq/orders")).unwrap();
            assert_eq!(answer.status(), 202, "{path:?}: {}", answer.text());
            let (sent, got) =
                (Http::read(&mut &raw[..]).unwrap(), service.wait_for(count).pop().unwrap());
            assert_eq!(got.payload(), sent.payload(), "{path:?}");
            assert_eq!(got.id(), answer.id());
            assert_eq!(got.header("Host"), Some(service.address.as_str()));
            assert_eq!(got.header("Content-Length"), Some(got.body.len().to_string().as_str()));
            assert_eq!((got.header("Content-Encoding"), got.header("Authorization")), (None, None));
        }
    }
}

#[test]
fn forms_that_no_recording_has_arrive_unchanged() {
    let service = Service::accepting();
    let network = Network::chain(&service.queue());
    let post = |content_type: &str, body: Vec<u8>| {
        Http::post("/send/hq/orders", body).with("Content-Type", content_type)
    };
    let utf16 = |order: fn(u16) -> [u8; 2], mark: &str| {
        format!("{mark}{}", note("Grüße")).encode_utf16().flat_map(order).collect()
    };
    let swa = format!(
        "--b\r\nContent-Type: text/xml\r\n\r\n{}\r\n--b\r\nContent-ID: <a>\r\n\r\n\0\x01\r\n--b--\r\n",
        note(1)
    );
    let requests = [
        post("text/xml; charset=utf-16", utf16(u16::to_be_bytes, "\u{FEFF}")),
        post("text/xml; charset=utf-16", utf16(u16::to_le_bytes, "\u{FEFF}")),
        post("TEXT/XML; Charset=\"UTF-16LE\"", utf16(u16::to_le_bytes, "")),
        post("text/xml; charset=ISO-8859-1", note("Grüße").chars().map(|c| c as u8).collect()),
        post("multipart/related; type=\"text/xml\"; boundary=b", swa.into()),
        post("multipart/related; boundary=absent", b"packaging that nobody can read".to_vec()),
        post("application/dime", vec![0x0e, 0x20, 0, 0, 0, 0xff]),
        post("text/xml", note_with("<x:Odd xmlns:x='urn:x' s:mustUnderstand='1'/>", 1).into()),
        post("text/xml", note(1).into()).with("SOAPAction", ""),
        post("text/xml", note(1).into()).with("SOAPAction", "\"\""),
        post("text/xml", note(1).into()).with("SOAPAction", "unquoted<&>é"),
        post("text/xml", note(1).into()).without("Content-Type"),
        post("text/xml", note("x".repeat(5 << 20)).into()),
        Http { start: "POST /send/hq/orders HTTP/1.0".into(), ..post("text/xml", note(1).into()) },
    ];
    for (count, request) in (1..).zip(&requests) {
        assert_eq!(network.ask("branch", request.clone()).status(), 202, "{:?}", request.headers);
        assert!(
            service.wait_for(count).pop().unwrap().payload() == request.payload(),
            "{:?}",
            request.headers
        );
    }
    assert!(service.posts()[8].headers.iter().any(|(name, _)| name == "SOAPAction"));

    let mut deflater = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflater.write_all(note("deflated").as_bytes()).unwrap();
    network.ask(
        "branch",
        post("text/xml", deflater.finish().unwrap()).with("Content-Encoding", "deflate"),
    );
    assert_eq!(service.wait_for(requests.len() + 1).pop().unwrap().text(), note("deflated"));
}

#[test]
fn a_client_that_hangs_up_at_once_is_heard() {
    let service = Service::accepting();
    let network = Network::chain(&service.queue());
    for path in ["/send/hq/orders", "/call/hq/orders"].repeat(10) {
        TcpStream::connect(network.address("branch"))
            .unwrap()
            .write_all(&aimed(&recording("php-11-oneway.http"), path))
            .unwrap();
    }
    service.wait_for(20);
}

#[test]
fn a_repeated_id_is_stored_once_and_identical_bodies_are_not_repeats() {
    let network = Network::chain("[nodes.hq.queues.orders]\n[nodes.hq.queues.other]");
    let addressed = Http::post("/send/hq/orders", note_with("<a:MessageID>urn:1</a:MessageID>", 1));
    let keyed = Http::post("/send/hq/orders", note(2)).with("Idempotency-Key", "k");
    let send = |request: &Http| network.ask("branch", request.clone()).id();
    let first = [send(&addressed), send(&keyed)];
    network.restart("branch");
    assert_eq!([send(&addressed), send(&keyed)], first);

    assert_ne!(send(&keyed.clone().with("Authorization", "Basic c2hvcDp4")), first[1]);
    assert_ne!(send(&Http { start: "POST /send/hq/other HTTP/1.1".into(), ..keyed }), first[1]);
    assert_ne!(network.send(note(3)), network.send(note(3)));
    network.wait_until_released("branch", "hq");
    assert_eq!((network.depth("hq", "orders"), network.depth("hq", "other")), (5, 1));
}

#[tokio::test]
async fn higher_priorities_go_first_and_each_keeps_its_order() {
    let network = Network::chain("[nodes.hq.queues.orders]");
    for (text, priority) in [("low 1", 1), ("high 1", 9), ("low 2", 1), ("high 2", 9)] {
        network
            .ask(
                "branch",
                Http::post(
                    &format!("/send/hq/orders?priority={priority}&key=k&h.a=%3C%26"),
                    note(text),
                ),
            )
            .id();
    }
    network.wait_until_released("branch", "hq");
    let taken = take(&mut network.client("hq"), "orders", 4).await;
    assert_eq!(notes(&taken), ["high 1", "high 2", "low 1", "low 2"]);
    assert_eq!(
        (taken[0].message.key.as_str(), taken[0].message.properties["a"].as_str()),
        ("k", "<&")
    );
}

#[test]
fn a_body_that_its_transfer_encoding_compresses_arrives_inflated() {
    use std::io::Write;

    let service = Service::accepting();
    let network = Network::single(&service.queue());
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(note(1).as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    let post = |coding: &str| {
        let head = format!(
            "POST /send/hq/orders?accept=any HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: {coding}, chunked\r\n\r\n{:x}\r\n",
            packed.len()
        );
        let request = [head.as_bytes(), &packed, b"\r\n0\r\n\r\n"].concat();
        Http::exchange(&network.address("hq"), &request).unwrap()
    };
    assert_has(post("br").text(), "is not supported");
    assert_eq!(post("gzip").status(), 202);
    assert_eq!(service.wait_for(1)[0].text(), note(1));
}

#[test]
fn a_bare_envelope_is_labelled_with_the_charset_that_it_declares() {
    for (declared, label) in
        [("ISO-8859-1", "iso-8859-1"), ("GB2312", "gb2312"), ("UTF-16", "utf-8")]
    {
        let envelope = format!("<?xml version='1.0' encoding='{declared}'?>{}", note(1));
        let payload = waystation::Payload::of_envelope(envelope, None).unwrap();
        assert_eq!(payload.content_type.unwrap(), format!("text/xml; charset={label}"));
    }
}
