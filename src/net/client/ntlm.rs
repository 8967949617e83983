//! The client's two messages of NTLMv2, by Microsoft's specification [MS-NLMP].

use std::time::{Duration, SystemTime};

use hmac::{Hmac, KeyInit, Mac};
use md4::Md4;
use md5::{Digest, Md5};
use sha2::{Sha256, Sha384, Sha512};
use x509_cert::der::Decode;

const SIGNATURE: &[u8] = b"NTLMSSP\0";
/// Unicode, the target's name and information, NTLM with extended session security, always sign, a
/// version, and keys of 128 and 56 bits (section 2.2.2.5).
const FLAGS: u32 = 0xA288_8205;
/// Windows 10, and revision 15 of the protocol.
const VERSION: [u8; 8] = [10, 0, 0x61, 0x4A, 0, 0, 0, 15];
/// Where the fields of the last message end, and where its integrity code is.
const FIELDS_BYTES: usize = 88;
const INTEGRITY_CODE_AT: usize = 72;

/// The ids of the target's attributes (section 2.2.2.1).
const END: u16 = 0;
const ATTRIBUTE_FLAGS: u16 = 6;
const TIMESTAMP: u16 = 7;
const TARGET_NAME: u16 = 9;
const CHANNEL_BINDINGS: u16 = 10;
const HAS_INTEGRITY_CODE: u32 = 2;

/// The service that a login is meant for, so that it cannot be passed on to another.
pub struct Target<'a> {
    pub host: &'a str,
    /// The server's own certificate, if the connection has TLS.
    pub certificate: Option<&'a [u8]>,
}

pub fn negotiate() -> Vec<u8> {
    [SIGNATURE, &1u32.to_le_bytes(), &FLAGS.to_le_bytes(), &[0; 16], &VERSION].concat()
}

/// Answers a challenge, unless that is malformed. `name` is `DOMAIN\user`, or `user@domain`.
pub fn authenticate(name: &str, password: &str, challenge: &[u8], to: &Target) -> Option<Vec<u8>> {
    if !challenge.starts_with(&[SIGNATURE, &2u32.to_le_bytes()].concat()) {
        return None;
    }
    let flags = FLAGS & u32::from_le_bytes(bytes_at(challenge, 20)?);
    let server_nonce: [u8; 8] = bytes_at(challenge, 24)?;
    let length = usize::from(u16::from_le_bytes(bytes_at(challenge, 40)?));
    let start = u32::from_le_bytes(bytes_at(challenge, 44)?) as usize;
    let Attributes { written, time } = attributes(challenge.get(start..)?.get(..length)?, to)?;

    let (domain, user) = name.split_once('\\').unwrap_or(("", name));
    let key = response_key(domain, user, password);
    let mut client_nonce = [0; 8];
    aws_lc_rs::rand::fill(&mut client_nonce).ok()?;
    let blob =
        [&[1, 1, 0, 0, 0, 0, 0, 0], &time[..], &client_nonce, &[0; 4], &written, &[0; 4]].concat();
    let proof = hmac_md5(&key, &[&server_nonce, &blob]);

    // They are the two responses, the domain, the user, the workstation and a session key.
    let fields =
        [vec![0; 24], [&proof[..], &blob].concat(), utf16(domain), utf16(user), vec![], vec![]];
    let mut message = [SIGNATURE, &3u32.to_le_bytes()].concat();
    let mut offset = FIELDS_BYTES as u32;
    for field in &fields {
        let length = u16::try_from(field.len()).ok()?;
        message.extend(
            [&length.to_le_bytes()[..], &length.to_le_bytes(), &offset.to_le_bytes()].concat(),
        );
        offset += u32::from(length);
    }
    message.extend([&flags.to_le_bytes()[..], &VERSION, &[0; 16], &fields.concat()].concat());
    let session_key = hmac_md5(&key, &[&proof]);
    let code = hmac_md5(&session_key, &[&negotiate(), challenge, &message]);
    message[INTEGRITY_CODE_AT..FIELDS_BYTES].copy_from_slice(&code);
    Some(message)
}

struct Attributes {
    /// The server's attributes, followed by the client's.
    written: Vec<u8>,
    time: [u8; 8],
}

fn attributes(mut servers: &[u8], to: &Target) -> Option<Attributes> {
    let mut written = Vec::new();
    let mut write = |id: u16, value: &[u8]| {
        written
            .extend([&id.to_le_bytes()[..], &(value.len() as u16).to_le_bytes(), value].concat());
    };
    let mut time = windows_time();
    let mut flags = HAS_INTEGRITY_CODE;
    while let Some(id) = bytes_at(servers, 0).map(u16::from_le_bytes).filter(|id| *id != END) {
        let length = usize::from(u16::from_le_bytes(bytes_at(servers, 2)?));
        let (value, rest) = servers[4..].split_at_checked(length)?;
        match id {
            ATTRIBUTE_FLAGS => flags |= u32::from_le_bytes(bytes_at(value, 0)?),
            // Only the client may say where the login is meant to go.
            TARGET_NAME | CHANNEL_BINDINGS => {}
            _ => write(id, value),
        }
        if id == TIMESTAMP {
            time = bytes_at(value, 0)?;
        }
        servers = rest;
    }
    write(ATTRIBUTE_FLAGS, &flags.to_le_bytes());
    write(TARGET_NAME, &utf16(&format!("HTTP/{}", to.host)));
    write(CHANNEL_BINDINGS, &to.certificate.map_or([0; 16], channel_bindings));
    write(END, &[]);
    Some(Attributes { written, time })
}

/// The binding `tls-server-end-point` (RFC 5929 section 4), in GSS-API's form with no addresses.
fn channel_bindings(certificate: &[u8]) -> [u8; 16] {
    let algorithm = x509_cert::Certificate::from_der(certificate)
        .map(|it| it.signature_algorithm().oid.to_string())
        .unwrap_or_default();
    // The hash is that of the certificate's signature, by RSA or ECDSA, but at least SHA-256.
    let hash = match &*algorithm {
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => Sha384::digest(certificate).to_vec(),
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => Sha512::digest(certificate).to_vec(),
        _ => Sha256::digest(certificate).to_vec(),
    };
    let data = [&b"tls-server-end-point:"[..], &hash].concat();
    Md5::digest([&[0; 16][..], &(data.len() as u32).to_le_bytes(), &data].concat()).into()
}

/// This is `NTOWFv2` of section 3.3.2.
fn response_key(domain: &str, user: &str, password: &str) -> [u8; 16] {
    hmac_md5(&Md4::digest(utf16(password)), &[&utf16(&user.to_uppercase()), &utf16(domain)])
}

fn hmac_md5(key: &[u8], parts: &[&[u8]]) -> [u8; 16] {
    let mut code = Hmac::<Md5>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| code.update(part));
    code.finalize().into_bytes().into()
}

/// Counts tenths of microseconds since the year 1601.
fn windows_time() -> [u8; 8] {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (((since_1970 + Duration::from_secs(11_644_473_600)).as_nanos() / 100) as u64).to_le_bytes()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[test]
fn the_key_is_that_of_the_specifications_example() {
    let key = u128::from_be_bytes(response_key("Domain", "User", "Password"));
    assert_eq!(key, 0x0c86_8a40_3bfd_7a93_a300_1ef2_2ef0_2e3f);
}

#[test]
fn a_challenge_that_is_cut_short_gets_no_answer() {
    let mut challenge = [SIGNATURE, &[2, 0, 0, 0], &[0; 28], &[12, 0, 12, 0, 48, 0, 0, 0]].concat();
    challenge.extend([7, 0, 8, 0, 1, 2, 3, 4, 5, 6, 7, 8]);
    let to = Target { host: "erp", certificate: None };
    for length in 0..=challenge.len() {
        let answer = authenticate("me", "secret", &challenge[..length], &to);
        assert_eq!(answer.is_some(), length == challenge.len());
    }
}
