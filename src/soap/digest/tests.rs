use super::ContentDigest;
use crate::model::{Extent, Payload};
use crate::soap::security::{DSIG, WSSE, WSU};

/// `NEW` stands for whatever a client makes anew for each try.
fn signed() -> String {
    format!(
        r##"<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/" xmlns:u="{WSU}"><s:Header>
<Tenant Id="north"><u:Created>monday</u:Created></Tenant>
<Security xmlns="{WSSE}"><u:Timestamp u:Id="t-NEW"><u:Created>NEW</u:Created><u:Expires>NEW</u:Expires></u:Timestamp>
<UsernameToken><Username>shop</Username><Password Type="#PasswordDigest">NEW</Password><Nonce>NEW</Nonce></UsernameToken>
<UsernameToken><Password>secret</Password></UsernameToken><BinarySecurityToken u:Id="c-NEW">certificate</BinarySecurityToken>
<Signature xmlns="{DSIG}" Id="s-NEW"><Reference URI="#t-NEW"><DigestValue>NEW</DigestValue></Reference>
<SignatureValue>NEW</SignatureValue></Signature></Security></s:Header>
<s:Body u:Id="b-NEW"><order><Include href="cid:NEW%40x"/><link href="cid:customer"/><Nonce>seven</Nonce></order></s:Body></s:Envelope>"##
    )
}

/// A message's media type and body, with words in them to replace.
type Template = (String, String);

fn package() -> Template {
    let part = |id, content: &str| {
        format!("--bNEW\r\nContent-ID: <{id}>\r\nContent-Type: text/xml\r\n\r\n{content}\r\n")
    };
    let parts = [
        part("root-NEW", &signed()),
        part("NEW@x", &"scan>".repeat(9000)),
        part("loose", "leaflet"),
    ];
    (
        r#"multipart/related; boundary=bNEW; start="<root-NEW>"; action=buy"#.into(),
        parts.concat() + "--bNEW--\r\n",
    )
}

fn payload((media, body): &Template, from: &str, to: &str) -> Payload {
    Payload {
        content_type: Some(media.replace(from, to)),
        soap_action: None,
        body: body.replace(from, to).into(),
    }
}

fn digest(payload: &Payload) -> [u8; 32] {
    ContentDigest::begin(payload, Extent::Whole).finish().whole
}

#[test]
fn only_what_a_retry_makes_anew_may_differ() {
    let first = digest(&payload(&package(), "NEW", "NEW"));
    assert_eq!(digest(&payload(&package(), "NEW", "a-longer-one")), first);
    for word in [
        "north",
        "monday",
        "shop",
        "secret",
        "certificate",
        "customer",
        "seven",
        "scan",
        "loose",
        "leaflet",
        "buy",
    ] {
        assert_ne!(digest(&payload(&package(), word, "other")), first, "{word}");
    }
    assert_ne!(digest(&payload(&package(), "#t-NEW", "#b-NEW")), first);
}

#[test]
fn an_envelope_in_utf_16_is_read_too() {
    let utf16 = |text: String| {
        let body = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        digest(&Payload { body: body.into(), ..Payload::default() })
    };
    let plain = signed().replace("cid:NEW", "");
    assert_eq!(utf16(plain.replace("NEW", "other")), utf16(plain.clone()));
    assert_ne!(utf16(plain.replace("seven", "eight")), utf16(plain));
}

#[test]
fn it_does_not_matter_in_which_pieces_a_body_comes() {
    let plain = ("text/xml".into(), signed().replace("seven", &"<a/>".repeat(9000)));
    for whole in [package(), plain].map(|it| payload(&it, "NEW", "NEW")) {
        for (cut, piece) in [(3000, 1), (20_001, 7), (30_000, 50_000)] {
            let start = whole.clone().with_body(whole.body.slice(..cut));
            let mut streamed = ContentDigest::begin(&start, Extent::Part);
            whole.body[cut..].chunks(piece).for_each(|piece| streamed.update(piece));
            assert_eq!(streamed.finish().whole, digest(&whole), "{cut}");
        }
    }
}
