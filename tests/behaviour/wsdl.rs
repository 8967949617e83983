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
    let network = Network::chain(&service.queue());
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
