//! What a queue needs to reach its service: credentials, TLS and passed headers.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::support::*;

#[test]
fn basic_credentials_come_from_the_environment_and_only_listed_headers_pass() {
    let service = Service::start(|_| {
        Http::answer(200, note("reply")).with("X-Trace", "back").with("X-Other", "no")
    });
    let network = Network::plan_chain(
        &(service.queue()
            + "pass_headers = ['X-Trace']\nbasic = { user = 'relay', password = { env = 'SERVICE_PASSWORD' } }"),
    );
    assert_has(fails(&mut network.command("hq")), "$SERVICE_PASSWORD");
    network.start("hub");
    network.start("branch");
    network.start_with("hq", network.command("hq").env("SERVICE_PASSWORD", "secret"));

    let answer = network.ask(
        "branch",
        Http::post("/call/hq/orders", note(1)).with("x-trace", "out").with("X-Other", "no"),
    );
    let pushed = service.posts().remove(0);
    assert_eq!(pushed.header("Authorization"), Some("Basic cmVsYXk6c2VjcmV0"));
    assert_eq!((pushed.header("X-Trace"), pushed.header("X-Other")), (Some("out"), None));
    assert_eq!((answer.header("X-Trace"), answer.header("X-Other")), (Some("back"), None));
}

/// A CA, and a certificate from it that serves both ends.
struct Pki {
    ca: String,
    certificate: String,
    key: String,
    server: Arc<ServerConfig>,
}

impl Pki {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &ca).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut roots = RootCertStore::empty();
        roots.add(ca.der().clone()).unwrap();
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .unwrap();
        let server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_single_cert(
                vec![certificate.der().clone()],
                key.serialize_der().try_into().unwrap(),
            )
            .unwrap();
        Self {
            ca: ca.pem(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
            server: server.into(),
        }
    }

    /// It demands a client certificate.
    fn service(&self, answer: impl Fn(&Http) -> Option<Http> + Send + Sync + 'static) -> Service {
        let (service, config) = (Service::closed(), self.server.clone());
        service.open_through(
            move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream),
            answer,
        );
        service
    }
}

fn plan_https(service: &Service) -> Network {
    let access = "attempts = 1\nca = { file = 'ca.pem' }\nclient_certificate = { certificate = { file = 'me.pem' }, key = { file = 'me.key' } }";
    Network::plan_chain(&(service.queue().replace("http:", "https:") + access))
}

fn install(network: &Network, trusted: &Pki, client: &Pki) {
    for (name, pem) in
        [("ca.pem", &trusted.ca), ("me.pem", &client.certificate), ("me.key", &client.key)]
    {
        std::fs::write(network.path(name), pem.replace('\n', "\r\n")).unwrap();
    }
}

/// In TLS 1.3 a client hears that its certificate is refused only after it has sent its request.
#[test]
fn a_certificate_that_either_end_refuses_is_an_outage_and_uses_no_attempt() {
    let (pki, other) = (Pki::new(), Pki::new());
    let service = pki.service(|_| Some(Http::answer(202, "")));
    let network = plan_https(&service);
    install(&network, &other, &pki);
    let network = network.started();
    network.send(note(1));
    until("the service's is refused", || network.log("hq").contains("invalid peer certificate"));

    install(&network, &pki, &other);
    network.restart("hq");
    until("the node's is refused", || {
        network.metric("hq", "pushes_total{queue=\"orders\",outcome=\"outage\"}") > 3
    });
    assert!(service.posts().is_empty());

    install(&network, &pki, &pki);
    network.restart("hq");
    service.wait_for(1);
}

#[test]
fn a_push_that_times_out_is_made_again_if_its_service_can_take_that() {
    let (count, never) = (std::sync::atomic::AtomicUsize::new(0), std::sync::Barrier::new(2));
    let service = Service::start(move |_| {
        if count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0 {
            never.wait();
        }
        Http::answer(202, "")
    });
    let network =
        Network::chain(&(service.queue() + "timeout = '300ms'\non_ambiguous_timeout = 'retry'"));
    let id = network.send(note(1));
    assert!(service.wait_for(2).iter().all(|push| push.id() == id));
}

#[test]
fn an_answer_that_ends_with_its_tls_connection_counts_unless_its_envelope_breaks_off() {
    let (pki, service) = (Pki::new(), Service::closed());
    let (listener, config) = (TcpListener::bind(&service.address).unwrap(), pki.server.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut stream = BufReader::new(StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                stream,
            ));
            let request = Http::read(&mut stream).unwrap().text();
            let answer = request.split("cut").next().unwrap();
            write!(stream.get_mut(), "HTTP/1.0 200 OK\r\nContent-Type: text/xml\r\n\r\n{answer}")
                .unwrap();
            stream.get_mut().flush().unwrap();
        }
    });
    let network = plan_https(&service);
    install(&network, &pki, &pki);
    let network = network.started();
    let [_, cut] = ["whole", "cut"].map(|text| network.send(note(text)));
    assert_eq!(network.wait_for_state(&cut, "dead-lettered")["cause"], "no-answer");
    assert_eq!(network.metric("hq", "dead_letters"), 1);
}
