//! `?wsdl` gives the far service's description, with every address pointing at the near node.

use crate::support::*;

fn text(name: &str) -> String {
    String::from_utf8(recording(name)).unwrap()
}

fn attribute(document: &Http, name: &str) -> String {
    let text = document.text();
    let document =
        roxmltree::Document::parse(&text).unwrap_or_else(|error| panic!("{error}: {text}"));
    document.descendants().find_map(|node| node.attribute(name)).unwrap().to_owned()
}

fn depot(wsdl: String) -> Service {
    Service::start(move |request| match request.path() {
        "/service?wsdl" => Http::answer(200, wsdl.clone()),
        "/depot.xsd" => Http::answer(200, text("depot.xsd")),
        _ => Http::answer(202, ""),
    })
}

#[test]
fn the_wsdl_and_its_imports_are_served_through_an_outage_and_teach_one_way_operations() {
    let service = depot(text("depot11.wsdl"));
    let network = Network::chain(&(service.queue() + "[nodes.branch]\nhosts = ['relay.example']"));
    network.ask("branch", Http::get("/call/hq/orders?wsdl"));
    network.kill("hub");
    network.restart("branch");

    let wsdl = network.ask("branch", Http::get("/call/hq/orders?WSDL"));
    assert_eq!(attribute(&wsdl, "location"), network.url("branch") + "/call/hq/orders");
    let import = attribute(&wsdl, "schemaLocation");
    let schema =
        network.ask("branch", Http::get(import.strip_prefix(&network.url("branch")).unwrap()));
    assert_eq!(attribute(&schema, "targetNamespace"), "urn:example:depot");

    let notify = Http {
        start: "POST /call/hq/orders HTTP/1.1".into(),
        ..Http::read(&mut &recording("zeep-11-oneway.http")[..]).unwrap()
    };
    assert_eq!(network.ask("branch", notify).status(), 202);

    let proxied = Http::get("/call/hq/orders?wsdl")
        .with("Host", "relay.example")
        .with("X-Forwarded-Proto", "https");
    assert_eq!(
        attribute(&network.ask("branch", proxied), "location"),
        "https://relay.example/call/hq/orders"
    );
}

#[test]
fn an_import_from_another_origin_is_not_followed() {
    let elsewhere = Service::accepting();
    let service = depot(text("depot11.wsdl").replace("depot.xsd", &elsewhere.url()));
    let network = Network::chain(&service.queue());
    assert_eq!(
        attribute(&network.ask("branch", Http::get("/call/hq/orders?wsdl")), "schemaLocation"),
        elsewhere.url()
    );
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_wsdl_file_can_stand_in_for_the_service() {
    let network = Network::chain(&format!(
        "[nodes.hq.queues.orders]\nwsdl = {:?}",
        in_project("fixtures/traffic/depot12.wsdl")
    ));
    let wsdl = network.ask("branch", Http::get("/call/hq/orders?wsdl"));
    assert_eq!(attribute(&wsdl, "location"), network.url("branch") + "/call/hq/orders");
    assert_has(network.ask("branch", Http::get("/call/hq/orders?wsdl=1")).text(), "UploadResponse");
}

#[test]
fn a_wsdl_that_cannot_be_had_is_explained() {
    let service = Service::start(|_| Http::answer(404, ""));
    let network = Network::chain(&(service.queue() + "[nodes.hq.queues.plain]"));
    assert_has(network.ask("branch", Http::get("/call/hq/orders?wsdl")).text(), "404");
    assert_has(
        network.ask("branch", Http::get("/call/hq/plain?wsdl")).text(),
        "neither `deliver` nor `wsdl`",
    );
}

#[test]
fn imports_are_found_through_redirects_and_under_the_services_other_name() {
    let wsdl = text("depot11.wsdl");
    let port = attribute(&Http::answer(200, wsdl.clone()), "location");
    let wsdl = wsdl.replace(&port, "http://inner.invalid/service");
    let service = Service::start(move |request| match request.path() {
        "/service?wsdl" => Http::answer(302, "").with("Location", "meta/a.wsdl"),
        "/meta/a.wsdl" => {
            Http::answer(200, wsdl.replace("depot.xsd", "http://inner.invalid/service?xsd=1"))
        }
        "/service?xsd=1" => Http::answer(200, text("depot.xsd")),
        "/service?singleWsdl" => {
            Http::answer(200, wsdl.replace("schemaLocation=\"depot.xsd\"", "id=\"single\""))
        }
        _ => Http::answer(404, ""),
    });
    let network = Network::chain(&service.queue());
    let get = |query| network.ask("branch", Http::get(&format!("/call/hq/orders?{query}")));
    assert_eq!(
        attribute(&get("wsdl"), "schemaLocation"),
        network.url("branch") + "/call/hq/orders?wsdl=1"
    );
    assert_has(get("wsdl=1").text(), "UploadResponse");
    assert_eq!(attribute(&get("singleWsdl"), "id"), "single");
    assert_eq!(
        attribute(&get("singlewsdl"), "location"),
        network.url("branch") + "/call/hq/orders"
    );
}

#[test]
fn a_wsdl_that_can_never_load_names_the_import_and_does_not_ask_for_patience() {
    let elsewhere = Service::accepting();
    let away = elsewhere.url();
    let service = Service::start(move |request| match request.path().split_once('?') {
        Some((name, _)) => {
            Http::answer(200, text("depot11.wsdl").replace("depot.xsd", &format!("{name}.xsd")))
        }
        None if request.path() == "/busy.xsd" => Http::answer(503, ""),
        None if request.path() == "/page.xsd" => Http::answer(200, "<html/>"),
        None if request.path() == "/away.xsd" => Http::answer(302, "").with("Location", &away),
        None if request.path() == "/circle.xsd" => {
            Http::answer(302, "").with("Location", "circle.xsd")
        }
        None => Http::answer(404, ""),
    });
    let cases = [
        ("gone", 502, "404"),
        ("page", 502, "neither a WSDL"),
        ("away", 502, "off its origin"),
        ("circle", 502, "redirects"),
        ("busy", 503, "try again later"),
    ];
    let network =
        Network::chain(&String::from_iter(cases.map(|(name, ..)| service.queue_named(name))));
    for (name, status, cause) in cases {
        let answer = network.ask("branch", Http::get(&format!("/call/hq/{name}?wsdl")));
        assert_eq!(
            (answer.status(), answer.text().contains("later")),
            (status, status == 503),
            "{}",
            answer.text()
        );
        assert_has(answer.text(), &format!("the import http://{}/{name}.xsd", service.address));
        assert_has(answer.text(), cause);
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn an_edge_learns_unasked_that_an_operation_has_gained_a_reply() {
    let output = std::sync::Arc::new(std::sync::Mutex::new(""));
    let current = output.clone();
    let service = Service::start(move |request| match request.start.starts_with("GET") {
        true => Http::answer(
            200,
            format!(
                r#"<definitions xmlns="http://schemas.xmlsoap.org/wsdl/"><portType><operation name="note"><input/>{}</operation></portType></definitions>"#,
                current.lock().unwrap()
            ),
        ),
        false => Http::answer(200, note("receipt")),
    });
    let network = Network::chain(&service.queue());
    network.ask("branch", Http::get("/call/hq/orders?wsdl"));
    // Only a start, or a minute, makes it ask again.
    network.restart("branch");
    assert_eq!(network.ask("branch", Http::get("/call/hq/orders?wsdl")).status(), 200);
    assert_eq!(network.call(note(1)).status(), 202);
    *output.lock().unwrap() = "<output/>";
    network.restart("branch");
    until("a call gets its reply", || network.call(note(2)).status() == 200);
}
