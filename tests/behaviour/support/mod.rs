//! Networks of real nodes, mock services, and HTTP written by hand so that no library tidies it.

mod http;
mod keys;
mod network;
mod postgres;
mod released;
mod service;
mod wire;

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use base64::Engine;
use rustix::process::{Pid, Signal, kill_process};
use waystation::{Client, Payload, Received};

pub use http::Http;
pub use keys::{protected_orders, reveals};
pub use network::{Network, free_port};
pub use postgres::Postgres;
pub use released::{first_release, released};
pub use service::Service;
pub use wire::{Conditions, Wire};

pub const SOAP_11: &str = "http://schemas.xmlsoap.org/soap/envelope/";
pub const SOAP_12: &str = "http://www.w3.org/2003/05/soap-envelope";
pub const WSA: &str = "http://www.w3.org/2005/08/addressing";
pub const BASE64: base64::engine::GeneralPurpose = base64::engine::general_purpose::STANDARD;
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn files_in(folder: &Path) -> std::collections::BTreeMap<PathBuf, Vec<u8>> {
    let read = |path: PathBuf| {
        if path.is_dir() {
            files_in(&path)
        } else {
            [(path.clone(), std::fs::read(path).unwrap())].into()
        }
    };
    std::fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

pub fn recording(name: &str) -> Vec<u8> {
    std::fs::read(in_project("fixtures/traffic").join(name)).unwrap()
}

pub fn waystation() -> Command {
    Command::new(env!("CARGO_BIN_EXE_waystation"))
}

/// Its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout
}

/// Its standard error.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    // A node that starts after all must fail the test, and not hang it.
    let child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (id, (ended, end)) = (Pid::from_child(&child), std::sync::mpsc::channel::<()>());
    std::thread::spawn(move || {
        (end.recv_timeout(2 * PATIENCE) == Err(RecvTimeoutError::Timeout))
            .then(|| kill_process(id, Signal::KILL))
    });
    let output = child.wait_with_output().unwrap();
    drop(ended);
    assert_eq!(output.status.code(), Some(1), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}

pub fn envelope_in(soap: &str, headers: &str, body: &str) -> String {
    format!(
        r#"<s:Envelope xmlns:s="{soap}" xmlns:a="{WSA}"><s:Header>{headers}</s:Header><s:Body>{body}</s:Body></s:Envelope>"#
    )
}

pub fn note_with(headers: &str, text: impl std::fmt::Display) -> String {
    envelope_in(SOAP_11, headers, &format!("<note>{text}</note>"))
}

pub fn note(text: impl std::fmt::Display) -> String {
    note_with("", text)
}

pub fn note_payload(text: impl std::fmt::Display) -> Payload {
    Payload::of_envelope(note(text), None).unwrap()
}

pub fn fault(code: &str, reason: &str) -> String {
    envelope_in(
        SOAP_11,
        "",
        &format!(
            "<s:Fault><faultcode>s:{code}</faultcode><faultstring>{reason}</faultstring></s:Fault>"
        ),
    )
}

/// The text of the first element with this local name.
#[track_caller]
pub fn text_of(xml: &[u8], name: &str) -> String {
    let text = str::from_utf8(xml).unwrap();
    let document =
        roxmltree::Document::parse(text).unwrap_or_else(|error| panic!("{error}: {text}"));
    let element = document.descendants().find(|node| node.tag_name().name() == name);
    element.unwrap_or_else(|| panic!("no <{name}> in {text}")).text().unwrap_or("").to_owned()
}

/// A request of the queue service.
pub fn operation(name: &str, fields: &str) -> Http {
    let body = format!(r#"<{name} xmlns="urn:waystation:queue:1">{fields}</{name}>"#);
    Http::post("/queue", envelope_in(SOAP_11, "", &body))
}

/// The texts of all elements with this local name.
pub fn texts_of(xml: &[u8], name: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(str::from_utf8(xml).unwrap()).unwrap();
    let elements = document.descendants().filter(|node| node.tag_name().name() == name);
    elements.map(|element| element.text().unwrap_or("").to_owned()).collect()
}

/// An `Enqueue` of one note.
pub fn enqueue(to: &str, text: impl std::fmt::Display, fields: &str) -> Http {
    let payload = BASE64.encode(note(text));
    operation(
        "Enqueue",
        &format!("<message><to>{to}</to><payload>{payload}</payload>{fields}</message>"),
    )
}

/// The code in a node's fault, if that is what this is.
pub fn problem_in(xml: &[u8]) -> Option<String> {
    let document = roxmltree::Document::parse(str::from_utf8(xml).ok()?).ok()?;
    let problem = document.descendants().find(|node| node.tag_name().name() == "Problem")?;
    problem.attribute("code").map(str::to_owned)
}

/// The notes in the payloads of an answer of the queue service.
pub fn notes_in(answer: &Http) -> Vec<String> {
    let note = |payload: String| text_of(&BASE64.decode(payload).unwrap(), "note");
    texts_of(&answer.body, "payload").into_iter().map(note).collect()
}

pub fn notes(received: &[Received]) -> Vec<String> {
    received.iter().map(|received| text_of(&received.message.payload.body, "note")).collect()
}

/// Waits for exactly `count` messages, and leaves them leased.
pub async fn take(client: &mut Client, queue: &str, count: usize) -> Vec<Received> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let wanted = (count - taken.len()).min(1000) as u32;
        let more =
            client.dequeue(&queue.parse().unwrap(), wanted, PATIENCE, 10 * PATIENCE).await.unwrap();
        assert!(!more.is_empty(), "only {} of {count} messages came to `{queue}`", taken.len());
        taken.extend(more);
    }
    taken
}

/// The code of the node's fault.
#[track_caller]
pub fn code_of<T: std::fmt::Debug>(result: Result<T, waystation::Error>) -> String {
    match result {
        Err(waystation::Error::Fault(problem)) => problem.code,
        other => panic!("expected a fault, got {other:?}"),
    }
}

/// A process that ends with its test.
pub struct Running(pub std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
