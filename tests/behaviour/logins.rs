//! The node logs in to services by itself, locks no account, and shows its secrets to nobody.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

const SECRET: &str = "correct-horse";

fn chain(more: &str) -> Network {
    let network = Network::plan_chain(more);
    fs::write(network.path("secret"), SECRET).unwrap();
    network.started()
}

/// It numbers its tokens, and wants the secret in the form.
fn provider(life: &'static str) -> (Service, Arc<AtomicUsize>) {
    let issued = Arc::new(AtomicUsize::new(0));
    let count = issued.clone();
    let provider = Service::start(move |request| {
        if !request.text().contains(&format!("client_secret={SECRET}")) {
            return Http::answer(401, r#"{"error":"invalid_client"}"#);
        }
        let number = count.fetch_add(1, SeqCst) + 1;
        Http::answer(200, format!(r#"{{"access_token":"token-{number}","expires_in":{life}}}"#))
    });
    (provider, issued)
}

fn oauth2(provider: &Service) -> String {
    format!(
        "oauth2 = {{ token_url = '{}', client_id = 'relay', client_secret.file = 'secret' }}\n",
        provider.url()
    )
}

#[test]
fn one_token_serves_all_workers_and_the_wsdl_until_the_service_refuses_it() {
    let (provider, issued) = provider(r#""3600""#);
    let valid = Arc::new(AtomicUsize::new(1));
    let wanted = valid.clone();
    let service = Service::start(move |request| {
        let bearer = format!("Bearer token-{}", wanted.load(SeqCst));
        match (request.header("Authorization") == Some(&bearer), request.path()) {
            (false, _) => Http::answer(401, "").with("WWW-Authenticate", "Bearer"),
            (true, "/service?wsdl") => Http::answer(200, recording("depot11.wsdl")),
            (true, "/depot.xsd") => Http::answer(200, recording("depot.xsd")),
            (true, _) => Http::answer(202, ""),
        }
    });
    let network = chain(&(service.queue() + "concurrency = 8\n" + &oauth2(&provider)));
    (0..20).for_each(|number| drop(network.send(note(number))));
    service.wait_for(20);
    assert_eq!(network.ask("branch", Http::get("/call/hq/orders?wsdl")).status(), 200);
    assert_eq!(issued.load(SeqCst), 1);

    valid.store(2, SeqCst);
    assert_eq!(network.call(note("again")).status(), 202);
    assert_eq!(issued.load(SeqCst), 2);
    assert!(!network.log("hq").contains("a push failed"));
}

#[test]
fn a_401_that_is_only_a_fault_gets_a_new_token_before_it_is_blamed_on_the_message() {
    let (provider, issued) = provider("3600");
    let service = Service::start(|request| {
        let has_ended = request.header("Authorization") == Some("Bearer token-1")
            && !request.text().contains("first");
        match has_ended || request.text().contains("forbidden") {
            true => Http::answer(401, fault("Client", "not allowed")),
            false => Http::answer(202, ""),
        }
    });
    let network = chain(&(service.queue() + &oauth2(&provider)));
    let statuses = ["first", "second", "forbidden"].map(|it| network.call(note(it)).status());
    assert_eq!(statuses, [202, 202, 401]);
    assert_eq!(issued.load(SeqCst), 3);
}

#[test]
fn a_token_is_renewed_before_it_ends() {
    let (provider, issued) = provider("1");
    let service = Service::accepting();
    let network = chain(&(service.queue() + &oauth2(&provider)));
    until("a second token is fetched", || {
        network.call(note(1)).status() == 202 && issued.load(SeqCst) > 1
    });
    assert_eq!(service.posts().pop().unwrap().header("Authorization"), Some("Bearer token-2"));
}

#[test]
fn a_wrong_password_is_tried_a_few_times_by_all_queues_together_and_then_on_an_operators_word() {
    let service = Service::start(|_| Http::answer(401, "").with("WWW-Authenticate", "Basic"));
    let login = "concurrency = 4\nbasic = { user = 'relay', password.file = 'secret' }\n";
    let names = ["a", "b", "c", "d", "e", "f"];
    let network = chain(&String::from_iter(names.map(|name| service.queue_named(name) + login)));
    for name in names.repeat(4) {
        network.ask("branch", Http::post(&format!("/send/hq/{name}"), note(1))).id();
    }
    let attempts_at = |name| {
        network.metric("hq", &format!("pushes_total{{queue=\"{name}\",outcome=\"outage\"}}"))
    };
    let attempts = || names.map(attempts_at).iter().sum::<u64>();
    until("each worker has come back to its message", || attempts() > 3 * 24);
    assert_eq!(service.requests().len(), 2);
    assert_has(network.run("hq", "queues"), "so that the account is not locked");
    assert!(!network.log("hq").contains(SECRET));
    network.run("hq", "retry");
    until("it is tried again", || service.requests().len() == 3);
}

#[test]
fn a_secret_header_reaches_the_service_and_nobody_whom_a_refusal_would_show_it_to() {
    let service = Service::start(|request| {
        let key = request.header("X-Api-Key").unwrap();
        Http::answer(500, fault("Client", &format!("the key {key} may not order this")))
    });
    let network =
        chain(&(service.queue() + "headers = { X-Api-Key.file = 'secret', X-Tenant = 'north' }"));
    let forged = Http::post("/call/hq/orders", note(1)).with("X-Tenant", "south");
    assert_has(network.ask("branch", forged).text(), "the key *** may not");
    let push = service.posts().remove(0);
    assert_eq!((push.header("X-Api-Key"), push.header("X-Tenant")), (Some(SECRET), Some("north")));
    let id = network.send(note(2));
    assert!(!network.wait_for_state(&id, "dead-lettered").to_string().contains(SECRET));
}

#[test]
fn a_clients_empty_first_request_gets_its_services_challenge() {
    let service =
        Service::start(|_| Http::answer(401, "").with("WWW-Authenticate", "Digest nonce=\"1\""));
    let network = chain(&(service.queue() + "pass_headers = ['Authorization']"));
    let answer = network.call(String::new());
    assert_eq!(
        (answer.status(), answer.header("WWW-Authenticate")),
        (401, Some("Digest nonce=\"1\""))
    );
}

#[test]
fn a_queues_certificates_are_watched() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut parameters = rcgen::CertificateParams::default();
    parameters.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let network = Network::plan(&[
        "[nodes.hq.queues.orders]\ndeliver = 'https://127.0.0.1:9'\nca.file = 'ca.pem'",
    ]);
    fs::write(network.path("ca.pem"), parameters.self_signed(&key).unwrap().pem()).unwrap();
    network.start("hq");
    assert_has(network.troubles("hq"), "the certificate in queues.orders.ca expires at 2020-01-01");
    let series = "certificate_expiry_timestamp_seconds{name=\"queues.orders.ca\"}";
    assert_eq!(network.metric("hq", series), 1_577_836_800);
}
