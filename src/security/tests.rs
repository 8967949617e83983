use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tempfile::TempDir;

use super::codec::Codec;
use super::distribution::{Orders, maintain};
use super::trust::Trust;
use super::{Sealed, *};
use crate::model::*;
use crate::soap::package::{Envelope, write_base64};
use crate::soap::xml::{Writer, canonicalise};
use crate::topology::Topology;

const TOPOLOGY: &str = "links = [{ from = 'branch', to = 'hub' }, { from = 'hq', to = 'hub' }]
[nodes]
branch = { listen = '127.0.0.1:1', apps = { shop = {}, kiosk = {} } }
hub = { listen = '127.0.0.1:2' }
[nodes.hq]
listen = '127.0.0.1:3'
apps = { audit = {}, billing = {} }
queues.orders.policy = { senders = ['shop@branch', 'kiosk@branch'], receivers = ['audit', 'billing'], protection = 'sign' }";

/// The files of the keys, and the keyrings of `branch`, `hub` and `hq`.
fn network() -> (TempDir, [Keyring; 3]) {
    static PARSED: LazyLock<Arc<Topology>> =
        LazyLock::new(|| Topology::parse(TOPOLOGY).unwrap().into());
    let folder = TempDir::new().unwrap();
    maintain(&PARSED, folder.path(), &Orders::default()).unwrap();
    let load = |node: &str| {
        Keyring::load(&NodeFolder(folder.path().join(node)), &node.parse().unwrap(), &PARSED)
    };
    let keyrings = ["branch", "hub", "hq"].map(|node| load(node).unwrap());
    (folder, keyrings)
}

fn address(text: &str) -> Address {
    text.parse().unwrap()
}

fn header() -> Header {
    let plain = Header::new(
        address("shop@branch"),
        address("orders@hq"),
        Role::OneWay,
        Duration::from_secs(1),
    );
    Header {
        key: HeaderKey::from_wire("k<\n".into()),
        properties: [("a".into(), "\"b\"\t".into())].into(),
        ..plain
    }
}

fn payload() -> Payload {
    Payload {
        content_type: Some("text/xml".into()),
        soap_action: Some("\"\"".into()),
        body: b"\xFF\0secret"[..].into(),
    }
}

const BOTH: Seal = Seal { protection: Protection::SignEncrypt, algorithm: Algorithm::Aes256Gcm };

fn sealed(branch: &Keyring, seal: Seal) -> Payload {
    sealed_together(branch, seal, &[header()]).remove(0)
}

fn sealed_together(branch: &Keyring, seal: Seal, headers: &[Header]) -> Vec<Payload> {
    let reader = |name| {
        (address(name), branch.certificate_of(&Principal::Application(address(name))).unwrap())
    };
    let mut whole = Vec::new();
    let mut unsigned = Vec::new();
    for header in headers {
        match branch
            .seal(header, seal, &payload(), &["audit@hq", "billing@hq"].map(reader))
            .unwrap()
        {
            Sealed::Whole(payload) => whole.push(payload),
            Sealed::Unsigned(message) => unsigned.push(message),
        }
    }
    if unsigned.is_empty() {
        whole
    } else {
        branch.sign_together(&header().sender, unsigned).unwrap()
    }
}

fn open(hq: &Keyring, header: &Header, seal: Seal, sealed: &Payload) -> Result<Payload, String> {
    hq.open(header, seal, sealed, &[address("billing@hq")], Duration::ZERO)
        .map_err(|error| error.to_string())
}

/// The XML that a package stands for, with its attachments as base64.
fn inlined(package: &Payload) -> String {
    let inline = |Envelope { root, attachments, .. }: Envelope| {
        Ok(Writer::document(|xml| {
            canonicalise(root, xml, &mut |element, xml| {
                attachments.included_by(element).map(|bytes| write_base64(xml, bytes)).is_some()
            });
        }))
    };
    Envelope::read(package, inline).unwrap()
}

fn as_payload(xml: impl Into<bytes::Bytes>) -> Payload {
    Payload { body: xml.into(), ..Payload::default() }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let from = text.find(start).unwrap();
    &text[from..from + text[from..].find(end).unwrap() + end.len()]
}

#[test]
fn a_sealed_message_opens_only_as_it_was_sealed() {
    let (_folder, [branch, hub, hq]) = network();
    for protection in [Protection::Sign, Protection::Encrypt, Protection::SignEncrypt] {
        for algorithm in [Algorithm::Aes128Gcm, Algorithm::Aes256Gcm] {
            let seal = Seal { protection, algorithm };
            let sealed = sealed(&branch, seal);
            assert_eq!(open(&hq, &header(), seal, &sealed), Ok(payload()));
            assert_eq!(
                memchr::memmem::find(&sealed.body, b"secret").is_none(),
                protection.encrypts()
            );
            assert_eq!(open(&hq, &header(), BOTH, &sealed).is_ok(), seal == BOTH, "{seal}");
        }
    }

    let sealed = sealed(&branch, BOTH);
    let refusal = |header: &Header, xml: &str| {
        open(&hq, header, BOTH, &as_payload(xml.to_owned())).unwrap_err()
    };
    let xml = inlined(&sealed);
    assert_eq!(open(&hq, &header(), BOTH, &as_payload(xml.clone())), Ok(payload()));
    assert!(open(&hub, &header(), BOTH, &sealed).unwrap_err().contains("holds no key"));
    assert!(
        refusal(&Header { key: HeaderKey::from_wire("other".into()), ..header() }, &xml)
            .contains("another header")
    );
    assert!(
        refusal(&Header { sender: address("kiosk@branch"), ..header() }, &xml)
            .contains("not of `kiosk@branch`")
    );
    assert!(
        refusal(&header(), &xml.replace("text/xml", "text/evil"))
            .contains("Label is not what was signed")
    );

    let other = inlined(&self::sealed(&branch, BOTH));
    let (body, other_body) =
        (between(&xml, "<s:Body", "</s:Body>"), between(&other, "<s:Body", "</s:Body>"));
    assert!(
        refusal(&header(), &xml.replace(body, other_body)).contains("Body is not what was signed")
    );
    let moved = xml
        .replace(body, other_body)
        .replace("</s:Header>", &format!("<aside>{body}</aside></s:Header>"));
    assert!(refusal(&header(), &moved).contains("Body is not what was signed"));
}

#[test]
fn messages_that_share_a_signature_cannot_lend_each_other_parts() {
    let (_folder, [branch, _, hq]) = network();
    let headers =
        ["a", "b", "c"].map(|key| Header { key: HeaderKey::from_wire(key.into()), ..header() });
    let sealed = Vec::from_iter(sealed_together(&branch, BOTH, &headers).iter().map(inlined));
    let open = |place: usize, xml: String| open(&hq, &headers[place], BOTH, &as_payload(xml));
    for (place, xml) in sealed.iter().enumerate() {
        assert_eq!(open(place, xml.clone()), Ok(payload()));
        assert!(xml.contains(between(&sealed[0], "<SignatureValue", "</SignatureValue>")));
    }
    let borrow = |xml: &str, start, end| {
        xml.replace(between(xml, start, end), between(&sealed[1], start, end))
    };
    let other_body = borrow(&sealed[0], "<s:Body", "</s:Body>");
    assert!(open(0, other_body.clone()).unwrap_err().contains("Body is not what was signed"));
    assert!(
        open(0, borrow(&other_body, "<Object", "</Object>"))
            .unwrap_err()
            .contains("Label is not what was signed")
    );

    // A manifest of the forger's own, from a signature that is true but another.
    let stranger = inlined(&sealed_together(&branch, BOTH, &headers)[0]);
    let forged = stranger.replace(
        between(&stranger, "<SignedInfo", "</SignatureValue>"),
        between(&sealed[0], "<SignedInfo", "</SignatureValue>"),
    );
    assert!(open(0, forged).unwrap_err().contains("Manifest is not what was signed"));
}

fn transfer_from(origin: &str) -> Batch {
    let (from, to): (NodeName, NodeName) = (origin.parse().unwrap(), "hq".parse().unwrap());
    let stream = StreamId::default();
    let priority = Priority::default();
    let label = Label {
        kind: ItemKind::Acknowledgement,
        origin: from.clone(),
        destination: to.clone(),
        stream,
        number: 0,
        earlier: 0,
        uncounted: 0,
        priority,
        age: Duration::ZERO,
        lifetime: Duration::MAX,
        path: Vec::new(),
    };
    let content =
        Content::Acknowledgement(Acknowledgement { released: 9, ..Acknowledgement::default() });
    let cargo = Cargo::Open(Transfer {
        from,
        to,
        stream,
        priority,
        content,
        capabilities: None,
        compression: Default::default(),
    });
    Batch::of(Token::default(), vec![Item { label, cargo }])
}

fn codec(keys: &Keyring) -> Codec<'_> {
    Codec { me: &keys.me, keys: Some(keys) }
}

#[test]
fn a_node_cannot_seal_in_the_name_of_another() {
    let (_folder, [branch, hub, hq]) = network();
    assert_eq!(
        codec(&hq).decode(codec(&branch).encode(transfer_from("branch"))),
        (transfer_from("branch"), None)
    );

    let mut forged = codec(&hub).encode(transfer_from("branch"));
    let cause = |batch: &Batch<Parts>| codec(&hq).decode(batch.clone()).1.unwrap().1.to_string();
    assert_eq!(cause(&forged), "`hub` cannot speak for `branch`");
    let cover = &mut forged.items[0].cargo.header;
    *cover = String::from_utf8_lossy(cover).replace("from=\"hub\"", "from=\"branch\"").into();
    assert!(cause(&forged).contains("not of `branch`"));

    let (_folder, [stranger, ..]) = network();
    assert!(cause(&codec(&branch).encode(transfer_from("hub"))).contains("cannot speak"));
    assert!(
        cause(&codec(&stranger).encode(transfer_from("branch")))
            .contains("not from this network's CA")
    );
}

#[test]
fn a_signature_made_in_time_outlasts_its_certificate() {
    let key = rcgen::KeyPair::generate().unwrap();
    let day = Duration::from_hours(24);
    let mut parameters = rcgen::CertificateParams::default();
    parameters.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let ca = rcgen::CertifiedIssuer::self_signed(parameters, rcgen::KeyPair::generate().unwrap())
        .unwrap();
    let trust = Trust::new(&[Certificate::from_der(ca.der()).unwrap()]).unwrap();
    let expired = |days: u32| {
        let mut parameters = rcgen::CertificateParams::default();
        parameters.not_after = rcgen::date_time_ymd(1970, 1, 1)
            + std::time::UNIX_EPOCH.elapsed().unwrap()
            - days * day;
        Certificate::from_der(parameters.signed_by(&key, &ca).unwrap().der()).unwrap()
    };
    assert_eq!(trust.check(&expired(3), 7 * day), Ok(()));
    assert!(trust.check(&expired(3), 2 * day).unwrap_err().to_string().contains("has expired"));
    assert!(trust.check(&expired(100), Duration::MAX).is_err());
}

/// Gives the output of xmlsec1, or `None` if it fails.
fn xmlsec(folder: &Path, arguments: &str, xml: &str) -> Option<Vec<u8>> {
    std::fs::write(folder.join("input.xml"), xml).unwrap();
    let ids = ["Body", "Label", "Cover", "KeyInfo"]
        .into_iter()
        .flat_map(|element| ["--id-attr:Id", element]);
    let (action, options) = arguments.split_once(' ').unwrap();
    let mut command = Command::new("xmlsec1");
    let output = command
        .arg(action)
        .args(ids)
        .args(options.split(' '))
        .arg("input.xml")
        .current_dir(folder)
        .output()
        .unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then_some(output.stdout)
}

#[test]
#[ignore = "needs xmlsec1; .ci/run installs it"]
fn xmlsec_verifies_and_decrypts_what_we_seal() {
    let (folder, [branch, ..]) = network();
    let run = |arguments: &str, xml: &str| xmlsec(folder.path(), arguments, xml);
    let shared = inlined(&sealed_together(&branch, BOTH, &[header(), header()])[1]);
    assert!(run("--verify --pubkey-cert-pem branch/apps/shop.pem", &shared).is_some());
    assert!(run("--verify --pubkey-cert-pem branch/apps/kiosk.pem", &shared).is_none());
    for algorithm in [Algorithm::Aes128Gcm, Algorithm::Aes256Gcm] {
        let xml = inlined(&sealed(&branch, Seal { algorithm, ..BOTH }));
        assert!(run("--verify --pubkey-cert-pem branch/apps/shop.pem", &xml).is_some());
        assert!(run("--verify --pubkey-cert-pem branch/apps/kiosk.pem", &xml).is_none());
        assert!(
            run(
                "--verify --pubkey-cert-pem branch/apps/shop.pem",
                &xml.replace("orders@", "others@")
            )
            .is_none()
        );
        for reader in ["audit", "billing"] {
            assert_eq!(
                run(&format!("--decrypt --privkey-pem hq/apps/{reader}.key"), &xml).unwrap(),
                payload().body
            );
        }
        assert!(run("--decrypt --privkey-pem hub/node.key", &xml).is_none());
    }

    let Parts { header: cover, payload, .. } =
        codec(&branch).encode(transfer_from("branch")).items.remove(0).cargo;
    let cover = String::from_utf8_lossy(&cover);
    let xml = cover.replace(
        between(&cover, "<xop:Include", "/>"),
        &Writer::document(|xml| write_base64(xml, &payload.unwrap())),
    );
    assert!(run("--verify --pubkey-cert-pem branch/node.pem", &xml).is_some());
    let transfer = run("--decrypt --privkey-pem hq/node.key", &xml).unwrap();
    assert!(String::from_utf8_lossy(&transfer).contains("<Acknowledgement released=\"9\""));
}

#[test]
#[ignore = "needs xmlsec1; .ci/run installs it"]
fn we_verify_and_decrypt_what_xmlsec_seals() {
    let (folder, [branch, _, hq]) = network();
    let run = |arguments: &str, xml: &str| {
        String::from_utf8(xmlsec(folder.path(), arguments, xml).unwrap()).unwrap()
    };
    std::fs::write(folder.path().join("plain"), "from xmlsec").unwrap();
    let data = run(
        "--encrypt --binary-data plain --session-key aes-256 --pubkey-cert-pem hq/apps/billing.pem",
        r#"<x:EncryptedData xmlns:x="http://www.w3.org/2001/04/xmlenc#">
          <x:EncryptionMethod Algorithm="http://www.w3.org/2009/xmlenc11#aes256-gcm"/>
          <KeyInfo xmlns="http://www.w3.org/2000/09/xmldsig#">
            <x:EncryptedKey Recipient="billing@hq">
              <x:EncryptionMethod Algorithm="http://www.w3.org/2001/04/xmlenc#rsa-oaep-mgf1p"/>
              <x:CipherData><x:CipherValue/></x:CipherData>
            </x:EncryptedKey>
          </KeyInfo>
          <!-- Comments and white space are canonicalised too. -->
          <x:CipherData><x:CipherValue/></x:CipherData>
        </x:EncryptedData>"#,
    );
    // xmlsec1 fills in the digests and the signature anew, and ours are wrong for this body.
    let ours = inlined(&sealed(&branch, BOTH));
    let template = ours.replace(
        between(&ours, "<EncryptedData", "</EncryptedData>"),
        between(&data, "<x:EncryptedData", "</x:EncryptedData>"),
    );
    assert!(open(&hq, &header(), BOTH, &as_payload(template.clone())).is_err());
    let theirs = run("--sign --privkey-pem branch/apps/shop.key", &template);
    assert_eq!(open(&hq, &header(), BOTH, &as_payload(theirs)).unwrap().body, "from xmlsec");
}
