//! Real traffic becomes a test.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::*;

fn replay(folder: &Path, topology: &Path) -> Command {
    let mut command = waystation();
    command.arg("replay").arg(folder).arg("--topology").arg(topology);
    command
}

/// All that it prints.
#[track_caller]
fn exits_with(code: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{printed}");
    printed
}

fn record(network: &Network, node: &str, address: &str) -> Command {
    let mut command = waystation();
    command
        .args(["record", address, "--data"])
        .arg(network.path(node))
        .arg("--out")
        .arg(network.path("fixture"));
    command
}

fn record_while(command: &mut Command, traffic: impl FnOnce()) {
    let mut recorder =
        Running(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut said = BufReader::new(recorder.0.stderr.take().unwrap()).lines();
    assert_has(said.next().unwrap().unwrap(), "recording ");
    traffic();
    assert!(recorder.0.wait().unwrap().success(), "{:?}", said.next());
}

fn all_text(folder: &Path) -> String {
    let files = fs::read_dir(folder).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
    String::from_utf8_lossy(&files.flatten().collect::<Vec<_>>()).into_owned()
}

#[test]
fn every_scenario_replays() {
    assert_has(
        succeeds(waystation().arg("replay").arg(in_project("fixtures/scenarios"))),
        "36 as expected, 0 different",
    );
}

#[test]
fn a_recording_replays_green_and_goes_red_when_a_binding_changes() {
    let service = Service::start(|_| Http::answer(200, note("the answer")));
    let bindings = |key| {
        format!(
            "[nodes.hq.exchanges.events]\ntype = 'topic'\nbindings = [{{ to = 'orders', key = '#' }}, {{ to = 'audit', key = '{key}' }}]\n"
        )
    };
    let mut network =
        Network::chain(&(bindings("eur.#") + "[nodes.hq.queues.audit]\n" + &service.queue()));
    record_while(
        record(&network, "branch", "events@hq").args(["--count", "2", "--mask", "body:note/card"]),
        || {
            let security = "<w:Security xmlns:w='urn:w'><w:UsernameToken><w:Password>hunter2</w:Password></w:UsernameToken></w:Security>";
            let request = Http::post(
                "/send/hq/events?key=eur.stock",
                note_with(security, "<card>4111-1111</card>"),
            );
            network.ask("branch", request.with("Authorization", "Basic c2hvcDpodW50ZXIy"));
            network.ask("branch", Http::post("/call/hq/events?key=usd.stock", note("question")));
        },
    );
    let (fixture, topology) = (network.path("fixture"), network.path("topology.toml"));
    let recorded = all_text(&fixture);
    assert!(
        ["hunter2", "c2hvcDpodW50ZXIy", "4111-1111"]
            .iter()
            .all(|secret| !recorded.contains(secret)),
        "{recorded}"
    );
    assert_has(recorded, "the answer");
    let contacted = service.wait_for(2).len();
    succeeds(&mut replay(&fixture, &topology));

    network.change(&bindings("usd.#"));
    let junit = network.path("results.xml");
    let printed = exits_with(1, replay(&fixture, &topology).arg("--junit").arg(&junit));
    assert_has(&printed, "-audit@hq");
    assert_has(&printed, "+audit@hq");
    assert_has(text_of(&fs::read(junit).unwrap(), "failure"), "the queues that got it differ");
    succeeds(replay(&fixture, &topology).arg("--update"));
    succeeds(&mut replay(&fixture, &topology));
    assert_eq!(service.requests().len(), contacted);

    let live = || {
        let mut command = waystation();
        command.arg("replay").arg(&fixture).args([
            "--live",
            &network.url("branch"),
            "--speed",
            "2",
        ]);
        command
    };
    let answer = fixture.join("0002.answer.http");
    fs::write(
        &answer,
        fs::read_to_string(&answer).unwrap().replace("the answer", "another, and longer"),
    )
    .unwrap();
    assert_has(exits_with(1, &mut live()), "+    <note>the answer</note>");
    succeeds(live().args(["--ignore", "body:note"]));
}

#[test]
fn a_recording_hides_passed_headers_both_ways_and_still_replays() {
    let service = Service::start(|request| {
        Http::answer(200, request.body.clone())
            .with("Set-Cookie", "sid=a-private-marker")
            .with("X-Next", "a-private-marker")
    });
    let passed = "pass_headers = ['Cookie', 'Set-Cookie', 'X-Tenant', 'X-Next', 'X-Region']\n[nodes.hq.archive]";
    let network = Network::single(&(service.queue() + passed));
    let mut ids = Vec::new();
    record_while(
        record(&network, "hq", "orders@hq").args(["--count", "2", "--keep-header", "x-region"]),
        || {
            for tenant in ["a-private-marker-a", "a-private-marker-b"] {
                let request =
                    Http::post("/call/hq/orders", note(1)).with("Cookie", "sid=a-private-marker");
                ids.push(
                    network
                        .ask("hq", request.with("X-Tenant", tenant).with("X-Region", "north"))
                        .id(),
                );
            }
        },
    );
    let fixture = network.path("fixture");
    let recorded = all_text(&fixture).to_lowercase();
    assert!(!recorded.contains("a-private-marker"), "{recorded}");
    for line in ["x-tenant: ***\r", "x-tenant: ***2\r", "x-next: ***\r", "x-region: north\r"] {
        assert_has(&recorded, line);
    }
    succeeds(&mut replay(&fixture, &network.path("topology.toml")));
    succeeds(waystation().arg("replay").arg(&fixture).args(["--live", &network.url("hq")]));
    let replayed = service.wait_for(4).pop().unwrap();
    assert_eq!([replayed.header("X-Tenant"), replayed.header("X-Region")], [None, Some("north")]);

    let step = Http::post(&format!("/api/archive/{}/step", ids[0]), "")
        .with("Authorization", &format!("Bearer {}", network.token("hq", "operator")));
    let step = step.try_send(&network.setting("hq", "admin")).unwrap();
    assert!(reveals(&step.body, &note(1)));
    assert!(!reveals(&step.body, "a-private-marker"));
}

#[tokio::test]
async fn recording_needs_the_token_and_a_protected_queue_the_right_to_receive() {
    let network = Network::plan_chain(&protected_orders("sign-encrypt")).with_keys().started();
    let anonymous =
        Http::post("/api/record/hq/orders", "").try_send(&network.setting("hq", "admin")).unwrap();
    assert_eq!(anonymous.status(), 401);
    let record_as = |user: &str| {
        let mut command = record(&network, "hq", "orders@hq");
        command
            .args(["--count", "1", "--user", user, "--password-file"])
            .arg(network.path(&format!("keys/hq/apps/{user}.password")));
        command
    };
    assert_has(fails(&mut record(&network, "hq", "orders@hq")), "needs the right to receive");
    assert_has(fails(&mut record(&network, "branch", "orders@hq")), "its own node");
    assert_has(fails(&mut record_as("stranger")), "not among the receivers");
    record_while(&mut record_as("billing"), || {
        drop(network.ask_as("shop@branch", Http::post("/send/hq/orders", note("sealed"))).id())
    });
    assert_has(all_text(&network.path("fixture")), "<note>sealed");
    succeeds(&mut replay(&network.path("fixture"), &network.path("topology.toml")));
}

#[test]
fn fixtures_work_as_people_save_them_and_a_broken_one_gets_its_line() {
    let (folder, topology) = (tempfile::tempdir().unwrap(), in_project("topology/chain.toml"));
    let run = |code| exits_with(code, replay(folder.path(), &topology).args(["--to", "depot@hq"]));
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    for stray in ["notes.txt", "._a.xml", "pom.xml"] {
        write(stray, b"<project/>");
    }
    assert_has(run(2), "holds no request");
    write(
        "Bestellung für März.XML",
        &Vec::from_iter(format!("\u{FEFF}{}", note("é")).encode_utf16().flat_map(u16::to_le_bytes)),
    );
    write("2.Http", format!("\u{FEFF}POST http://elsewhere.invalid/ HTTP/1.1\nContent-Type: text/xml\nContent-Length: 7\n\n{}\n", note(2)).as_bytes());
    write("2.ANSWER.xml", note("yes").as_bytes());
    assert_has(run(0), "2 as expected");

    write("3.xml", note("\n<open>").as_bytes());
    assert_has(run(2), "the envelope in 3.xml: line 2");
    write("fixture.toml", b"\r\n[[steps]]\r\nsend = '2.Http'\r\nprority = 9");
    assert_has(run(2), "fixture.toml, line 4: unknown key `prority`; did you mean `priority`?");
    write("fixture.toml", b"\n[[steps]]\nsend = '2.Http'\n[[steps]]\nkill = 'hbu'");
    assert_has(run(2), "fixture.toml, line 4: unknown node `hbu`");
}

#[test]
fn har_files_and_soapui_projects_are_imported() {
    let folder = tempfile::tempdir().unwrap();
    let har = serde_json::json!({ "log": { "entries": [
        { "request": { "method": "GET", "url": "https://depot.example/?wsdl" } },
        { "request": { "method": "POST", "url": "https://depot.example/login", "postData": { "text": "password=hunter2" } } },
        { "startedDateTime": "2026-01-01T00:00:00Z",
          "request": { "method": "POST", "url": "https://depot.example/service;jsessionid=hunter2?key=hunter2",
                       "headers": [{ "name": "Authorization", "value": "Bearer hunter2" }, { "name": ":path", "value": "/" },
                                   { "name": "X-Sid", "value": "hunter2" }, { "name": "Referer", "value": "/?sid=hunter2" }],
                       "postData": { "mimeType": "text/xml", "text": note_with("<SessionHeader><id>hunter2</id></SessionHeader>", "asked") } },
          "response": { "status": 200, "headers": [{ "name": "Content-Encoding", "value": "gzip" }, { "name": "X-CSRF", "value": "hunter2" }],
                        "content": { "mimeType": "text/xml", "encoding": "base64", "text": base64::Engine::encode(&BASE64, note("answered")) } } },
    ] } });
    let project = format!(
        "<c:soapui-project xmlns:c='http://eviware.com/soapui/config'><c:interface name='Depot'><c:operation name='Echo' action='urn:Echo'>\
         <c:call name='Request 1'><c:request><![CDATA[{}]]></c:request></c:call></c:operation></c:interface>\
         <c:mockService><c:mockOperation interface='Depot' operation='Echo'><c:response><c:responseContent><![CDATA[{}]]>\
         </c:responseContent></c:response></c:mockOperation></c:mockService></c:soapui-project>",
        note("asked\\r\n"),
        note("answered")
    );
    for (name, text) in [("a.har", har.to_string()), ("b.xml", project)] {
        let (file, out) = (folder.path().join(name), folder.path().join(format!("from {name}")));
        fs::write(&file, text).unwrap();
        assert_has(
            succeeds(
                waystation()
                    .arg("import")
                    .arg(file)
                    .arg("--out")
                    .arg(&out)
                    .args(["--to", "depot@hq"]),
            ),
            "Imported 1 ",
        );
        let written = all_text(&out);
        assert!(
            written.contains("answered")
                && written.contains("call = ")
                && !written.contains("hunter2")
                && !written.contains("\\r"),
            "{written}"
        );
        succeeds(&mut replay(&out, &in_project("topology/chain.toml")));
    }
}

#[test]
fn inspect_unwraps_every_layer_and_opens_them_with_keys() {
    let printed = succeeds(
        waystation().arg("inspect").arg(in_project("fixtures/scenarios/wire/binary.http")),
    );
    for layer in [
        "== store-and-forward envelope",
        "    == transfer envelope",
        "        == application envelope",
        "Crate 7 has shipped",
    ] {
        assert_has(&printed, layer);
    }

    let network = Network::plan_chain(&protected_orders("sign-encrypt")).with_keys();
    let (mut hub, config) = (Service::closed(), network.server_config("hub/node"));
    hub.address = network.address("hub");
    let from_hub = |body: &str| {
        let headers = "<a:To>urn:waystation:node:branch</a:To><a:From><a:Address>urn:waystation:node:hub</a:Address></a:From>";
        Some(Http::answer(
            200,
            envelope_in(SOAP_12, headers, &body.replace('@', "xmlns='urn:waystation:forward:1'")),
        ))
    };
    let secure = move |stream| {
        rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream)
    };
    hub.open_through(secure, move |request| {
        let text = request.text();
        if let Some((_, rest)) = text.split_once("<Forward batch=") {
            return from_hub(&format!(
                "<ForwardResponse @><Receipt batch={}/></ForwardResponse>",
                &rest[..18]
            ));
        }
        if text.contains("<Share") {
            return from_hub("<ShareResponse @ digest='0' generation='0'/>");
        }
        if !text.contains("wait=\"0\"") {
            std::thread::park();
        }
        from_hub("<CollectResponse @ batch='1'/>")
    });
    let sealed = || hub.posts().into_iter().find(|hop| hop.text().contains("kind=\"message\""));
    network.start("branch");
    network.ask_as("shop@branch", Http::post("/send/hq/orders", note("for billing alone"))).id();
    until("the hop is captured", || sealed().is_some());
    fs::write(network.path("hop.http"), sealed().unwrap().to_bytes()).unwrap();
    let mut inspect = waystation();
    inspect.arg("inspect").arg(network.path("hop.http"));
    assert!(!succeeds(&mut inspect).contains("for billing alone"));
    let opened = succeeds(
        inspect
            .arg("--keys")
            .arg(network.path("keys"))
            .arg("--topology")
            .arg(network.path("topology.toml")),
    );
    assert_has(&opened, "verified as `branch`'s");
    assert_has(&opened, "<note>for billing alone");
}
