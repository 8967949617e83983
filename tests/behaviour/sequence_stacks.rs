//! WCF and gSOAP in reliable sessions, through proxies that lose and repeat, while the edges are killed.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::interoperability::Depot;
use crate::support::*;

const COUNT: usize = 1000;
const GSOAP: &str = "/usr/share/gsoap";

static GSOAP_PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = in_project("target/stacks/gsoap");
    fs::create_dir_all(&folder).unwrap();
    let run = |words: String, source: Option<&str>| {
        let mut words = words.split(' ');
        succeeds(
            Command::new(words.next().unwrap())
                .args(words)
                .args(source.map(in_project))
                .current_dir(&folder),
        )
    };
    let gcc = format!("gcc -I. -isystem {GSOAP}/plugin -isystem {GSOAP} -isystem {GSOAP}/custom");
    run(
        format!("soapcpp2 -c -a -L -x -w -I{GSOAP}/import:{GSOAP}"),
        Some("tests/stacks/reliable.gsoap"),
    );
    run(format!("{gcc} -Wall -Wextra -Werror -c"), Some("tests/stacks/reliable.c"));
    let plugins =
        format!("{GSOAP}/plugin/wsrmapi.c {GSOAP}/plugin/wsaapi.c {GSOAP}/custom/duration.c");
    run(
        format!(
            "{gcc} -w -o reliable reliable.o soapC.c soapClient.c soapServer.c {plugins} -lgsoap -lpthread"
        ),
        None,
    );
    folder.join("reliable")
});

fn wcf(url: &str, (version, soap): (&str, &str), count: usize) -> Command {
    run_csharp("ReliableClient", &format!("'{url}', '{version}', '{soap}', {count}"))
}

fn run_csharp(class: &str, arguments: &str) -> Command {
    let script = format!(
        "$ErrorActionPreference = 'Stop'; $wcf = 'Primitives', 'Http' | % {{ \"$PSHOME/System.ServiceModel.$_.dll\" }}; Add-Type -Path $wcf; \
         Add-Type -Path {class}.cs -CompilerOptions '-nowarn:1701,1702' -ReferencedAssemblies ($wcf + 'System.Runtime', 'System.Console'); \
         [{class}]::Run({arguments})"
    );
    let mut command = Command::new("timeout");
    // WCF goes on trying for many minutes.
    command.arg("300").arg(in_project("target/stacks/pwsh/bin/pwsh"));
    command.args(["-NoProfile", "-Command", &script]).current_dir(in_project("tests/stacks"));
    command.env("POWERSHELL_TELEMETRY_OPTOUT", "1").env("POWERSHELL_UPDATECHECK", "Off");
    command
}

/// It drops requests and answers, and sends requests twice, of the messages that `is_open_to_it` picks.
fn unreliable_proxy(to: String, is_open_to_it: fn(&str) -> bool) -> Service {
    let (proxy, rng) = (Service::closed(), Mutex::new(fastrand::Rng::with_seed(7)));
    proxy.open(move |request| {
        let fate =
            if is_open_to_it(&request.text()) { rng.lock().unwrap().u8(..100) } else { u8::MAX };
        let forward = || request.try_send(&to).ok().map(|answer| answer.without("Connection"));
        match fate {
            0 => None,
            1 => forward().and(None),
            2..8 => forward().and_then(|_| forward()),
            _ => forward(),
        }
    });
    proxy
}

fn edges(deliver: &str, more: &str) -> Network {
    Network::chain(&format!(
        "nodes.branch.endpoints.notes = {{ to = 'orders@hq', reliable_messaging = true }}\n\
         [nodes.hq.queues.orders]\ndeliver = 'http://{deliver}/'\none_way = ['urn:example:notes:notify']\n{more}"
    ))
}

/// From a client, through both edges, to gSOAP's service.
fn crosses_once_and_in_order(client: impl FnOnce(&str) -> Command) {
    let port = free_port();
    // gSOAP does not repeat a reply, so to lose one would end its call as a dead letter.
    let far = unreliable_proxy(format!("127.0.0.1:{port}"), |text| !text.contains("notes:echo"));
    let network = edges(&far.address, "reliable_messaging = '1.1'");
    let log = File::create(network.path("runs")).unwrap();
    let _service = Running(
        Command::new(&*GSOAP_PROGRAM)
            .args(["serve", &port.to_string()])
            .stdout(log)
            .spawn()
            .unwrap(),
    );
    let runs = || {
        Vec::from_iter(
            fs::read_to_string(network.path("runs"))
                .unwrap()
                .lines()
                .map(|it| it.parse::<usize>().unwrap()),
        )
    };
    let near = unreliable_proxy(network.address("branch"), |text| text.contains("MessageNumber"));
    let mut client = client(&format!("http://{}/notes", near.address));
    std::thread::scope(|scope| {
        let client = scope.spawn(|| succeeds(&mut client));
        for (node, at) in [("branch", 200), ("hq", 400), ("branch", 600), ("hq", 800)] {
            until("it has come that far", || client.is_finished() || runs().len() >= at);
            // While a one-way message is pushed, for the same reason.
            until("no call is near", || {
                client.is_finished() || (1..4).contains(&(runs().len() % 10))
            });
            network.restart(node);
        }
        assert_eq!(client.join().unwrap().trim(), "closed");
    });
    assert_eq!(runs(), Vec::from_iter(0..COUNT));
    assert!(network.metric("branch", "duplicates_total") > 0);
}

#[test]
#[ignore = "needs PowerShell and gSOAP; .ci/run installs them"]
fn wcf_in_version_1_0_reaches_gsoap() {
    crosses_once_and_in_order(|url| wcf(url, ("1.0", "1.2"), COUNT));
}

#[test]
#[ignore = "needs PowerShell and gSOAP; .ci/run installs them"]
fn wcf_in_version_1_1_reaches_gsoap() {
    crosses_once_and_in_order(|url| wcf(url, ("1.1", "1.2"), COUNT));
}

#[test]
#[ignore = "needs gSOAP; .ci/run installs it"]
fn gsoap_reaches_gsoap() {
    crosses_once_and_in_order(|url| {
        let mut command = Command::new(&*GSOAP_PROGRAM);
        command.args(["send", url, &COUNT.to_string()]);
        command
    });
}

#[test]
#[ignore = "needs PowerShell; .ci/run installs it"]
fn wcf_keeps_its_session_while_the_link_is_down_and_its_service_knows_no_ws_standard() {
    let service = Service::start(|request| {
        let reply = format!(
            "<echoResponse xmlns='urn:example:notes'><note>{}</note></echoResponse>",
            text_of(&request.body, "note")
        );
        Http::answer(200, envelope_in(SOAP_11, "", &reply))
    });
    let network = edges(&service.address, "");
    let url = format!("{}/notes", network.url("branch"));
    network.kill("hub");
    assert_has(succeeds(&mut wcf(&url, ("1.0", "1.1"), 9)), "closed");
    network.start("hub");
    assert_has(succeeds(&mut wcf(&url, ("1.1", "1.1"), 20)), "closed");
    assert_eq!(
        service.wait_for_notes(29),
        Vec::from_iter((0..9).chain(0..20).map(|it| it.to_string()))
    );
}

#[test]
#[ignore = "needs PowerShell, JAX-WS and PHP"]
fn a_wcf_session_reaches_services_that_know_neither_protocol() {
    for depot in [Depot::jax_ws(), Depot::php()] {
        let network = Network::chain(&format!(
            "nodes.branch.endpoints.depot = {{ to = 'depot@hq', reliable_messaging = true }}
            nodes.hq.queues.depot.deliver = 'http://{}/depot'",
            depot.address
        ));
        let url = format!("'http://{}/depot'", network.address("branch"));
        assert_eq!(succeeds(&mut run_csharp("DepotSession", &url)), "012345678");
        until("each note has run", || depot.log().matches("notified: note").count() == 9);
        assert_eq!(network.metric("hq", "dead_letters"), 0);
    }
}
