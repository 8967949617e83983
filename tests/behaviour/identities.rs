//! Keys, who a caller is, what it may do, and changing all three on a running network.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_RSA_SHA256,
};
use waystation::{Client, Declaration, Error, MessageId, Options, QueueKind};

use crate::support::*;

async fn send(client: &mut Client, to: &str, text: &str) -> Result<MessageId, Error> {
    client.send(&to.parse().unwrap(), note_payload(text), &Options::default()).await
}

#[test]
fn keys_are_private_and_adding_touches_no_other_key() {
    let mut network = Network::plan_chain(&protected_orders("sign")).with_keys();
    let before = files_in(&network.path("keys"));
    let is_secret =
        |path: &Path| path.extension().is_some_and(|kind| kind == "key" || kind == "password");
    for (path, secret) in before.iter().filter(|(path, _)| is_secret(path)) {
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
        let holders = before.values().filter(|file| memchr::memmem::find(file, secret).is_some());
        assert_eq!(holders.count(), 1, "{path:?}");
    }
    assert_has(succeeds(&mut network.keys_command()), "in place");
    assert_eq!(files_in(&network.path("keys")), before);

    network.change("nodes.hq.apps.late = {}\nnodes.hub.hosts = ['hub.example', '192.0.2.7']");
    let said = succeeds(&mut network.keys_command());
    assert_has(&said, "certificate of late@hq: new");
    assert_has(&said, "certificate of hub: renewed for its new names");
    let after = files_in(&network.path("keys"));
    let changed =
        before.keys().filter(|path| after[*path] != before[*path] && !path.ends_with("peers.pem"));
    assert_eq!(
        Vec::from_iter(changed.cloned()),
        ["hub/node.key", "hub/node.pem"].map(|name| network.path("keys").join(name))
    );

    let mut with_another_folder = waystation();
    with_another_folder
        .arg("run")
        .arg(network.path("topology.toml"))
        .args(["--node", "hq", "--data"]);
    with_another_folder.arg(network.path("hq")).arg("--keys").arg(network.path("keys/hub"));
    assert_has(fails(&mut with_another_folder), "is the certificate of \"hub\"");
}

#[tokio::test]
async fn callers_need_a_password_a_certificate_or_an_endpoint_and_none_travels_on() {
    let service = Service::accepting();
    let endpoint =
        "nodes.branch.endpoints.till = { to = 'orders@hq', mode = 'send', identity = 'kiosk' }";
    let mut network = Network::plan_chain(
        &(protected_orders("sign")
            + &format!("deliver = '{}'\ndeliver_as = 'billing'", service.url())),
    );
    network.change(endpoint);
    let network = network.with_keys().started();
    let bare = |request: Http, files| {
        request.send_over_tls(&network.address("branch"), network.client_config(files)).unwrap()
    };

    let challenge = bare(Http::post("/send/hq/orders", note(0)), None);
    assert_eq!(challenge.status(), 401);
    assert_has(challenge.header("WWW-Authenticate").unwrap(), "Basic realm=");
    assert_eq!(bare(Http::get("/call/hq/orders?wsdl"), None).status(), 401);
    assert_eq!(bare(Http::get("/healthz"), None).status(), 200);
    assert!(Http::post("/send/hq/orders", note(0)).try_send(&network.address("branch")).is_err());
    let guess = send(
        &mut network.tls_client("branch").with_basic("shop", "a-wrong-guess"),
        "orders@hq",
        "0",
    )
    .await;
    assert_eq!(code_of(guess), "unauthenticated");
    for other in ["hq/apps/billing", "hub/node"] {
        assert_eq!(bare(Http::post("/send/hq/orders", note(0)), Some(other)).status(), 401);
    }

    network.ask_as("shop@branch", Http::post("/send/hq/orders", note(1))).id();
    let [certificate, key] =
        ["pem", "key"].map(|kind| network.key_file(&format!("branch/apps/shop.{kind}")));
    send(&mut network.tls_client("branch").with_certificate(&certificate, &key), "orders@hq", "2")
        .await
        .unwrap();
    bare(Http::post("/till", note(3)), None).id();
    assert_eq!(service.wait_for_notes(3), ["1", "2", "3"]);

    assert!(service.posts().iter().all(|push| push.header("Authorization").is_none()));
    for secret in [&network.password("shop@branch"), "a-wrong-guess"] {
        assert!(!reveals(network.log("branch").as_bytes(), secret));
        assert!(!reveals(&network.disk("branch"), secret) && !reveals(&network.disk("hq"), secret));
    }
}

#[test]
fn a_peer_must_be_the_node_that_the_topology_names() {
    let network = Network::plan_chain("nodes.hq.apps.billing = {}").with_keys();
    let impostor = Service::closed();
    let mut network = network;
    network.start("hub");
    let collect = envelope_in(
        SOAP_12,
        "<a:To>urn:waystation:node:hub</a:To><a:From><a:Address>urn:waystation:node:branch</a:Address></a:From>",
        "<Collect xmlns='urn:waystation:forward:1' wait='0'/>",
    );
    let dial = |files| {
        Http::post("/link", collect.clone())
            .send_over_tls(&network.address("hub"), network.client_config(files))
            .unwrap()
    };
    assert_eq!((dial(Some("branch/node")).status(), dial(None).status()), (200, 401));
    assert_has(dial(Some("hq/node")).text(), "`hq` cannot speak as `branch`");
    assert_has(dial(Some("hq/apps/billing")).text(), "is not a node");

    let as_hq = network.server_config("hq/node");
    impostor.open_through(
        move |stream| {
            rustls::StreamOwned::new(rustls::ServerConnection::new(as_hq.clone()).unwrap(), stream)
        },
        |_| None,
    );
    network.change(&format!("links = [{{ from = 'branch', to = 'hub', url = 'http://{}' }}, {{ from = 'hq', to = 'hub' }}]", impostor.address));
    network.start("branch");
    until("branch sees through it", || network.log("branch").contains("not of `hub`"));
    assert!(impostor.requests().is_empty());
}

#[tokio::test]
async fn rules_grant_by_pattern_and_sighup_changes_them() {
    let mut network = Network::plan(&["[nodes.hq]
        queues = { 'jobs.eu' = {}, payroll = {} }
        apps.plain = {}
        apps.worker = { send = ['jobs.*'], receive = ['jobs.#'], declare = ['jobs.*'], delete = [] }"])
    .with_keys()
    .started();
    let (mut plain, mut worker) = (network.client_as("plain@hq"), network.client_as("worker@hq"));
    let (name, durable) =
        (|text: &str| text.parse().unwrap(), Declaration::new(QueueKind::Durable));

    send(&mut plain, "payroll@hq", "1").await.unwrap();
    assert_eq!(code_of(plain.peek(&name("payroll"), 1).await), "forbidden");
    assert_eq!(code_of(plain.declare_queue(Some(&name("mine")), durable).await), "forbidden");
    assert_eq!(code_of(plain.purge_queue(&name("payroll")).await), "forbidden");
    let private =
        plain.declare_queue(None, Declaration::new(QueueKind::Temporary)).await.unwrap().name;

    send(&mut worker, "jobs.eu@hq", "2").await.unwrap();
    worker.declare_queue(Some(&name("jobs.us")), durable).await.unwrap();
    assert_eq!(code_of(send(&mut worker, "payroll@hq", "3").await), "forbidden");
    assert_eq!(code_of(worker.peek(&name("payroll"), 1).await), "forbidden");
    assert_eq!(code_of(worker.peek(&private, 1).await), "forbidden");
    assert_eq!(code_of(worker.delete_queue(&name("jobs.us")).await), "forbidden");
    assert_eq!(
        Vec::from_iter(worker.queues().await.unwrap().into_iter().map(|queue| queue.name)),
        ["jobs.eu", "jobs.us"].map(name)
    );
    plain.delete_queue(&private).await.unwrap();

    network.change("nodes.hq.apps.worker.recieve = []");
    assert_has(network.reload("hq"), "nothing has changed");
    worker.peek(&name("jobs.eu"), 1).await.unwrap();
    fs::write(
        network.path("topology.toml"),
        fs::read_to_string(network.path("topology.toml"))
            .unwrap()
            .replace("recieve = []", "")
            .replace("jobs.#", "payroll"),
    )
    .unwrap();
    assert_has(network.reload("hq"), "reloaded");
    assert_eq!(
        code_of(worker.dequeue(&name("jobs.eu"), 1, Duration::ZERO, PATIENCE).await),
        "forbidden"
    );
    assert_eq!(notes(&take(&mut worker, "payroll", 1).await), ["1"]);
}

#[tokio::test]
async fn what_waits_under_old_keys_opens_after_renewal_and_not_after_revocation() {
    let network = Network::plan_chain(&protected_orders("sign-encrypt")).with_keys().started();
    let mut shop = network.client_as("shop@branch");
    send(&mut shop, "orders@hq", "queued").await.unwrap();
    network.wait_until_released("branch", "hq");
    network.kill("hq");
    send(&mut shop, "orders@hq", "at the relay").await.unwrap();
    until("the relay has it", || network.metric("hub", "custody_items{destination=\"hq\"}") > 0);

    let everyone = ["branch", "hq", "shop@branch", "billing@hq"];
    succeeds(network.keys_command().args(everyone.iter().flat_map(|name| ["--renew", name])));
    network.kill("branch");
    network.start("hq");
    assert_eq!(
        notes(&take(&mut network.client_as("billing@hq"), "orders", 2).await),
        ["queued", "at the relay"]
    );

    network.start("branch");
    let [certificate, key] =
        ["pem", "key"].map(|kind| network.key_file(&format!("branch/apps/kiosk.{kind}")));
    let mut thieves = [
        network.tls_client("branch").with_certificate(&certificate, &key),
        network.client_as("kiosk@branch"),
    ];
    for thief in &mut thieves {
        send(thief, "orders@hq", "stolen").await.unwrap();
    }
    network.wait_until_released("branch", "hq");
    succeeds(network.keys_command().args(["--revoke", "kiosk@branch"]));
    ["branch", "hq"].iter().for_each(|node| assert_has(network.reload(node), "reloaded"));
    for thief in &mut thieves {
        assert_eq!(code_of(send(thief, "orders@hq", "stolen").await), "unauthenticated");
    }
    send(&mut network.client_as("kiosk@branch"), "orders@hq", "new key").await.unwrap();
    assert_eq!(notes(&take(&mut network.client_as("billing@hq"), "orders", 1).await), ["new key"]);
    assert_eq!(network.audit("hq").matches("is revoked").count(), 2);
}

#[tokio::test]
async fn a_reload_ends_a_long_poll_and_an_endpoint() {
    let mut network = Network::plan(&["[nodes.hq]\napps.eve = {}\nqueues.q = {}\nendpoints.open = { to = 'q', mode = 'send', identity = 'eve' }"]).with_keys().started();
    let (mut eve, queue) = (network.client_as("eve@hq"), "q".parse().unwrap());
    eve.queues().await.unwrap();
    let poll = eve.dequeue(&queue, 1, 5 * PATIENCE, PATIENCE);
    let revoke = async {
        tokio::task::yield_now().await;
        network.change("nodes.hq.endpoints = 0");
        network.change("nodes.hq.endpoints = {}");
        succeeds(network.keys_command().args(["--revoke", "eve@hq"]));
        network.reload("hq");
    };
    let (polled, ()) = tokio::join!(tokio::time::timeout(PATIENCE, poll), revoke);
    assert!(polled.unwrap().unwrap_or_default().is_empty());
    let anonymous = Http::post("/open", note(1))
        .send_over_tls(&network.address("hq"), network.client_config(None));
    assert_eq!(anonymous.unwrap().status(), 401);
}

#[test]
fn a_revoked_node_loses_its_link_until_it_has_its_new_key() {
    let network = Network::plan_chain("").with_keys().started();
    let is_up = || network.metric("hub", "link_up{neighbour=\"branch\"}") == 1;
    until("the link is up", is_up);
    succeeds(network.keys_command().args(["--revoke", "branch"]));
    network.reload("hub");
    until("the link is down", || !is_up() && network.log("branch").contains("is revoked"));
    network.reload("branch");
    until("the link is up again", is_up);
}

#[tokio::test]
async fn certificates_from_a_companys_own_ca_work() {
    let mut network = Network::plan_chain(&protected_orders("sign-encrypt"));
    network.change("nodes.hq.certificate_name = 'relay.hq.example'");
    let parameters = |name: &str, is_ca| {
        let mut parameters = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = is_ca;
        parameters
    };
    let authority = |name| parameters(name, IsCa::Ca(BasicConstraints::Unconstrained));
    let root =
        CertifiedIssuer::self_signed(authority("Root"), KeyPair::generate().unwrap()).unwrap();
    let issuing =
        CertifiedIssuer::signed_by(authority("Issuing"), KeyPair::generate().unwrap(), &root)
            .unwrap();
    let write = |name: &str, pem: String| {
        let path = network.path("keys").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, pem.replace('\n', "\r\n")).unwrap();
    };
    write("ca.pem", root.pem());
    assert_has(fails(&mut network.keys_command()), "branch/node.pem for \"branch\"");
    for (files, name) in [
        ("branch/node", "branch"),
        ("hub/node", "hub"),
        ("hq/node", "relay.hq.example"),
        ("branch/apps/shop", "shop@branch"),
        ("branch/apps/kiosk", "kiosk@branch"),
        ("hq/apps/billing", "billing@hq"),
    ] {
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
        write(
            &format!("{files}.pem"),
            if name == "shop@branch" {
                parameters(name, IsCa::NoCa).signed_by(&key, &issuing).unwrap().pem()
                    + &issuing.pem()
            } else {
                parameters(name, IsCa::NoCa).signed_by(&key, &root).unwrap().pem()
            },
        );
        write(&format!("{files}.key"), key.serialize_pem());
    }
    let (key, billing) =
        (KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap(), parameters("billing@hq", IsCa::NoCa));
    succeeds(&mut network.keys_command());
    ["hub", "hq", "branch"].iter().for_each(|node| network.start(node));
    send(&mut network.client_as("shop@branch"), "orders@hq", "1").await.unwrap();

    write("hq/apps/billing.key", key.serialize_pem());
    write("hq/apps/billing.pem", billing.self_signed(&key).unwrap().pem());
    assert_has(fails(&mut network.keys_command()), "\"billing@hq\" is not from this network's CA");
    write("hq/apps/billing.pem", billing.signed_by(&key, &root).unwrap().pem());
    succeeds(&mut network.keys_command());
    assert_has(network.reload("hq"), "reloaded");
    assert_eq!(notes(&take(&mut network.client_as("billing@hq"), "orders", 1).await), ["1"]);
}
