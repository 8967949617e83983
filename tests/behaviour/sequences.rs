//! WS-ReliableMessaging, written by hand.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::support::*;

const RM_10: &str = "http://schemas.xmlsoap.org/ws/2005/02/rm";
const RM_11: &str = "http://docs.oasis-open.org/ws-rx/wsrm/200702";
const ENDPOINTS: &str = "[nodes.branch.endpoints]\nsend = { path = '/one-way', to = 'orders@hq', mode = 'send', reliable_messaging = true }\n\
    call = { path = '/two-way', to = 'orders@hq', wait = '1s', reliable_messaging = true }\n";

#[derive(Clone)]
struct Sequence<'a> {
    network: &'a Network,
    path: &'static str,
    rm: &'static str,
    soap: &'static str,
    id: String,
}

impl<'a> Sequence<'a> {
    fn open(
        network: &'a Network,
        path: &'static str,
        (rm, soap): (&'static str, &'static str),
        more: &str,
    ) -> Self {
        let sequence = Self { network, path, rm, soap, id: String::new() };
        Self { id: text_of(&sequence.create(more).body, "Identifier"), ..sequence }
    }

    fn create(&self, more: &str) -> Http {
        self.post("", &format!("<CreateSequence xmlns='{}'><AcksTo><a:Address>{WSA}/anonymous</a:Address></AcksTo>{more}</CreateSequence>", self.rm))
    }

    fn request(&self, header: &str, body: &str) -> Http {
        Http::post(
            self.path,
            envelope_in(self.soap, &format!("<a:MessageID>same</a:MessageID>{header}"), body),
        )
    }

    fn post(&self, header: &str, body: &str) -> Http {
        self.network.ask("branch", self.request(header, body))
    }

    fn about(&self, element: &str, more: &str) -> String {
        format!(
            "<{element} xmlns='{}' Id='rm'><Identifier>{}</Identifier>{more}</{element}>",
            self.rm, self.id
        )
    }

    fn header(&self, number: u64) -> String {
        self.about("Sequence", &format!("<MessageNumber>{number}</MessageNumber>"))
    }

    fn send(&self, number: u64, text: &str) -> Http {
        self.post(&self.header(number), &format!("<note>{text}</note>"))
    }
}

fn ranges(answer: &Http) -> String {
    let text = answer.text();
    let document = roxmltree::Document::parse(&text).unwrap();
    let bounds =
        document.descendants().filter_map(|it| it.attribute("Lower").zip(it.attribute("Upper")));
    Vec::from_iter(bounds.map(|(lower, upper)| format!("{lower}-{upper}"))).join(" ")
}

#[test]
fn gaps_wait_and_duplicates_are_dropped_across_a_kill_and_only_the_headers_go() {
    for versions in [(RM_10, SOAP_11), (RM_11, SOAP_12)] {
        let service = Service::accepting();
        let network = Network::chain(&(ENDPOINTS.to_owned() + &service.queue()));
        let (sequence, large) =
            (Sequence::open(&network, "/one-way", versions, ""), "3".repeat(9 << 20));
        assert_eq!(ranges(&sequence.send(3, &large)), "3-3");
        assert_eq!(ranges(&sequence.send(1, "twin")), "1-1 3-3");
        assert_eq!(ranges(&sequence.send(5, "5")), "1-1 3-3 5-5");
        assert_eq!(network.metric("branch", "sequence_waiting{endpoint=\"send\"}"), 2);
        network.restart("branch");
        assert_eq!(ranges(&sequence.post(&sequence.about("AckRequested", ""), "")), "1-1 3-3 5-5");
        assert_eq!(sequence.send(1, "other content").header("Waystation-Duplicate"), Some("true"));
        assert_eq!(ranges(&sequence.send(2, "twin")), "1-3 5-5");
        assert!(service.wait_for_notes(3) == ["twin", "twin", &large]);
        assert_eq!(service.posts()[0].body, sequence.request("", "<note>twin</note>").body);
        assert_has(
            succeeds(&mut network.operate("branch", "status")),
            "1 open sequences, in which 1 messages wait",
        );

        assert!(sequence.post("", &sequence.about("TerminateSequence", "")).status() < 300);
        assert_eq!(service.wait_for_notes(4)[3], "5");
        assert_has(sequence.send(4, "late").text(), "UnknownSequence");
    }
}

#[test]
fn a_request_that_comes_again_runs_once_and_gets_the_same_reply() {
    let service = Service::start(|request| match text_of(&request.body, "note").as_str() {
        "quiet" => Http::answer(202, ""),
        "page" => Http::answer(500, "<html>Oops</html>"),
        text => Http::answer(200, note(text)),
    });
    let network = Network::chain(&(ENDPOINTS.to_owned() + &service.queue()));
    let sequence = Sequence::open(
        &network,
        "/two-way",
        (RM_11, SOAP_11),
        "<Offer><Identifier>urn:back</Identifier></Offer>",
    );
    let reply = |number, text| {
        std::iter::repeat_with(|| sequence.send(number, text))
            .find(|it| it.status() != 503)
            .unwrap()
    };
    network.kill("hub");
    assert_has(sequence.send(2, "early").text(), "waits for an earlier one");
    assert_has(sequence.send(1, "quiet").text(), "has not come yet");
    network.restart("branch");
    network.start("hub");
    assert_eq!(texts_of(&reply(1, "quiet").body, "MessageNumber"), [""; 0]);
    let first = reply(2, "early");
    assert_eq!(
        ["note", "MessageNumber", "RelatesTo"].map(|name| text_of(&first.body, name)),
        ["early", "1", "same"]
    );
    network.restart("branch");
    assert_eq!(reply(2, "early").body, first.body);
    let page = reply(3, "page");
    assert_eq!(
        (page.status(), text_of(&page.body, "MessageNumber").as_str(), ranges(&page).as_str()),
        (500, "2", "1-3")
    );
    let large = "4".repeat(9 << 20);
    assert!(text_of(&reply(4, &large).body, "note") == large);
    assert_eq!(service.posts().len(), 4);

    let closed = sequence.post("", &sequence.about("CloseSequence", ""));
    assert_eq!((ranges(&closed).as_str(), texts_of(&closed.body, "Final").len()), ("1-4", 1));
    assert_has(sequence.send(5, "more").text(), "SequenceClosed");
}

#[test]
fn each_limit_and_misuse_has_its_fault_and_nothing_acknowledged_is_lost() {
    let network = Network::chain(&format!(
        "limits = {{ sequences = 2, sequence_gap = 3 }}\n{ENDPOINTS}[nodes.hq.queues.orders]"
    ));
    let sequence = Sequence::open(&network, "/one-way", (RM_10, SOAP_12), "");
    let short = Sequence::open(&network, "/one-way", (RM_11, SOAP_11), "<Expires>PT3S</Expires>");
    assert_eq!(ranges(&short.send(2, "held")), "2-2");
    assert_has(sequence.create("").text(), "CreateSequenceRefused");
    assert_has(sequence.post("", "<note/>").text(), "WSRMRequired");
    let as_another =
        sequence.request(&sequence.header(1), "<note/>").with("Authorization", "Basic b3RoZXI6");
    assert_has(network.ask("branch", as_another).text(), "UnknownSequence");
    assert_has(
        Sequence { path: "/two-way", ..sequence.clone() }.send(1, "").text(),
        "UnknownSequence",
    );
    let signature =
        "<Security><Reference xmlns='http://www.w3.org/2000/09/xmldsig#' URI='#rm'/></Security>";
    assert_has(
        sequence.post(&(sequence.header(1) + signature), "<note/>").text(),
        "signature covers",
    );
    assert_has(sequence.send(0, "").text(), "MessageNumber");

    let last = sequence.about("Sequence", "<MessageNumber>4</MessageNumber><LastMessage/>");
    assert_eq!(ranges(&sequence.post(&last, "<note>last</note>")), "4-4");
    assert_has(sequence.send(5, "").text(), "LastMessageNumberExceeded");
    until("one has expired", || network.metric("branch", "dead_letters") == 1);
    assert_has(short.send(1, "").text(), "UnknownSequence");
    let wide = Sequence::open(&network, "/one-way", (RM_11, SOAP_12), "");
    wide.send(2, "held too");
    assert_has(wide.send(5, "").text(), "SequenceTerminated");
    succeeds(network.operate("branch", "dead-letters").args(["redrive", "--yes"]));
    until("both are redriven", || network.depth("hq", "orders") == 2);
}

#[test]
fn an_idle_sequence_ends_and_the_wsdl_asks_for_sequences() {
    let wsdl = in_project("fixtures/traffic/depot11.wsdl");
    let network = Network::chain(&format!(
        "limits.sequence_idle = '1s'\n{ENDPOINTS}[nodes.hq.queues.orders]\nwsdl = {wsdl:?}"
    ));
    let sequence = Sequence::open(&network, "/one-way", (RM_11, SOAP_11), "");
    until("it has ended", || network.metric("branch", "sequences{endpoint=\"send\"}") == 0);
    assert_has(sequence.send(1, "").text(), "UnknownSequence");
    let assertions =
        |path| texts_of(&network.ask("branch", Http::get(path)).body, "RMAssertion").len();
    assert!(assertions("/two-way?wsdl") >= 2 && assertions("/call/hq/orders?wsdl") == 0);
}

/// Answers what is neither a message nor the start of a sequence. Notes state no action, so the WSDL must.
fn housekeeping(request: &Http) -> Option<Http> {
    let wsdl = "<definitions xmlns='http://schemas.xmlsoap.org/wsdl/' targetNamespace='urn:notes'>
        <portType name='Notes'><operation name='note'><input message='note'/></operation></portType></definitions>";
    if request.start.starts_with("GET") {
        return Some(Http::answer(200, wsdl));
    }
    request.text().contains("TerminateSequence").then(|| Http::answer(202, ""))
}

/// `decide` has each numbered push, and gives its fault's code, or else whether it is acknowledged.
pub fn destination(
    decide: impl Fn(&str) -> Option<Result<bool, &'static str>> + Send + Sync + 'static,
) -> Service {
    let (service, created) = (Service::closed(), Mutex::new(0));
    service.open(move |request| {
        if let Some(answer) = housekeeping(request) {
            return Some(answer);
        }
        if request.text().contains("CreateSequence") {
            let mut created = created.lock().unwrap();
            *created += 1;
            let body = format!("<CreateSequenceResponse xmlns='{RM_11}'><Identifier>s{created}</Identifier></CreateSequenceResponse>");
            return Some(Http::answer(200, envelope_in(SOAP_11, "", &body)));
        }
        let [id, number, note] = ["Identifier", "MessageNumber", "note"].map(|name| text_of(&request.body, name));
        Some(match decide(&note)? {
            Ok(is_acknowledged) => {
                let upper = number.parse::<u64>().unwrap() - u64::from(!is_acknowledged);
                let header = format!("<SequenceAcknowledgement xmlns='{RM_11}'><Identifier>{id}</Identifier><AcknowledgementRange Lower='1' Upper='{upper}'/></SequenceAcknowledgement>");
                Http::answer(200, envelope_in(SOAP_11, &header, ""))
            }
            Err(code) => Http::answer(500, fault(code, "no")),
        })
    });
    service
}

pub fn pushes(service: &Service) -> Vec<String> {
    let numbered = service.posts().into_iter().filter(|it| it.text().contains("MessageNumber"));
    numbered
        .map(|it| {
            ["note", "Identifier", "MessageNumber"].map(|name| text_of(&it.body, name)).join(" ")
        })
        .collect()
}

#[test]
fn a_push_keeps_its_number_until_it_is_acknowledged_and_gets_another_after_a_fault() {
    let script = Mutex::new(
        [
            None,
            Some(Ok(false)),
            Some(Ok(true)),
            Some(Err("Server")),
            Some(Ok(true)),
            Some(Err("UnknownSequence")),
            Some(Ok(true)),
        ]
        .into_iter(),
    );
    let service = destination(move |_| script.lock().unwrap().next().unwrap_or(Some(Ok(true))));
    let network = Network::chain(&(service.queue() + "reliable_messaging = '1.1'"));
    for text in ["a", "b", "c"] {
        network.send(note(text));
    }
    until("all are pushed", || pushes(&service).len() == 7 && network.depth("hq", "orders") == 0);
    network.terminate("hq");
    network.start("hq");
    network.send(note("d"));
    until("the last is pushed", || pushes(&service).len() == 8);
    assert_eq!(
        pushes(&service),
        ["a s1 1", "a s1 1", "a s1 1", "b s1 2", "b s2 1", "c s2 2", "c s3 1", "d s4 1"]
    );
    assert_eq!(text_of(&service.posts()[1].body, "Action"), "urn:notes:Notes:note");
    // The service had forgotten the second by itself.
    let ended = service.posts().into_iter().filter(|it| it.text().contains("TerminateSequence"));
    assert_eq!(Vec::from_iter(ended.map(|it| text_of(&it.body, "Identifier"))), ["s1", "s3"]);
    assert_eq!(network.metric("hq", "dead_letters"), 0);
}

#[test]
fn a_call_in_doubt_is_sent_again_under_its_number_but_never_in_another_sequence() {
    let script = Mutex::new([None, Some(Err("UnknownSequence"))].into_iter());
    let service = destination(move |_| script.lock().unwrap().next().unwrap());
    let network = Network::chain(&(service.queue() + "reliable_messaging = '1.1'"));
    assert_has(network.call(note("pay")).text(), "forgotten the sequence");
    assert_eq!(pushes(&service), ["pay s1 1", "pay s1 1"]);
}

/// What a service that keeps to the protocol remembers.
#[derive(Default)]
struct Memory {
    /// The highest number of each sequence.
    highest: BTreeMap<String, u64>,
    ran: Vec<String>,
}

/// It acknowledges a number that it has had, and does not run its message.
fn faithful_destination() -> (Service, Arc<Mutex<Memory>>) {
    let memory = Arc::new(Mutex::new(Memory::default()));
    let shared = memory.clone();
    let service = Service::start(move |request| {
        if let Some(answer) = housekeeping(request) {
            return answer;
        }
        let Memory { highest, ran } = &mut *shared.lock().unwrap();
        if request.text().contains("CreateSequence") {
            let id = format!("s{}", highest.len());
            let body = format!(
                "<CreateSequenceResponse xmlns='{RM_11}'><Identifier>{id}</Identifier></CreateSequenceResponse>"
            );
            highest.insert(id, 0);
            return Http::answer(200, envelope_in(SOAP_11, "", &body));
        }
        let [id, number, note] =
            ["Identifier", "MessageNumber", "note"].map(|name| text_of(&request.body, name));
        let (upper, number) = (highest.get_mut(&id).unwrap(), number.parse().unwrap());
        if number > *upper {
            *upper = number;
            ran.push(note);
        }
        let header = format!(
            "<SequenceAcknowledgement xmlns='{RM_11}'><Identifier>{id}</Identifier><AcknowledgementRange Lower='1' Upper='{upper}'/></SequenceAcknowledgement>"
        );
        Http::answer(200, envelope_in(SOAP_11, &header, ""))
    });
    (service, memory)
}

fn push_one(network: &Network, text: &str) {
    network.ask("hq", Http::post("/send/hq/orders", note(text))).id();
    until("it has left its queue", || network.depth("hq", "orders") == 0);
}

#[test]
fn a_restored_node_gives_no_message_a_number_that_it_has_used_since_the_backup() {
    let (service, memory) = faithful_destination();
    let network = Network::single(&(service.queue() + "reliable_messaging = '1.1'"));
    push_one(&network, "before");
    network.back_up("hq");
    push_one(&network, "since");
    network.restore("hq");
    push_one(&network, "after");
    assert_eq!(memory.lock().unwrap().ran, ["before", "since", "after"]);
}

#[test]
fn an_acknowledgement_of_numbers_that_were_never_sent_delivers_nothing() {
    let (service, memory) = faithful_destination();
    let network = Network::single(&(service.queue() + "reliable_messaging = '1.1'"));
    push_one(&network, "before");
    // So it would be if the node were a snapshot of its machine, resumed with its memory.
    memory.lock().unwrap().highest.insert("s0".into(), 9);
    push_one(&network, "after");
    assert_eq!(memory.lock().unwrap().ran, ["before"]);
    assert_has(network.run("hq", "dead-letters list"), "in doubt");
    push_one(&network, "next");
    assert_eq!(memory.lock().unwrap().ran, ["before", "next"]);
}

#[test]
fn a_restored_edge_ends_its_sequences_so_that_no_message_waits_behind_a_gap() {
    let service = Service::accepting();
    let network = Network::chain(&(ENDPOINTS.to_owned() + &service.queue()));
    let open = || Sequence::open(&network, "/one-way", (RM_11, SOAP_12), "");
    let sequence = open();
    sequence.send(1, "one");
    network.back_up("branch");
    sequence.send(2, "two");
    service.wait_for(2);
    network.restore("branch");
    assert_has(sequence.send(3, "three").text(), "UnknownSequence");
    open().send(1, "three");
    assert_eq!(service.wait_for_notes(3), ["one", "two", "three"]);
}
