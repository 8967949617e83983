//! WS-Addressing: replies to a third address, and headers that a service would refuse.

use crate::support::*;

const WSA_2004: &str = "http://schemas.xmlsoap.org/ws/2004/08/addressing";

fn addressed(header: &str, url: &str) -> String {
    note_with(
        &format!(
            "<a:MessageID>urn:{}</a:MessageID><a:To>http://relay/</a:To><a:{header}><a:Address>{url}</a:Address></a:{header}>",
            uuid::Uuid::new_v4()
        ),
        1,
    )
}

fn chain(service: &Service, rewrite: &str, allowed: &Service) -> Network {
    Network::chain(&format!(
        "nodes.branch.reply_urls = ['{}']\n{}rewrite = {rewrite}",
        allowed.url(),
        service.queue()
    ))
}

#[test]
fn a_reply_goes_to_reply_to_from_the_requesters_node() {
    let (service, callback) =
        (Service::start(|_| Http::answer(200, note("reply"))), Service::accepting());
    let network = chain(&service, "['to', 'reply-to']", &callback);
    for (count, namespace) in (1..).zip([WSA, WSA_2004]) {
        let answer = network
            .call(addressed("ReplyTo", &format!("{}/7", callback.url())).replace(WSA, namespace));
        assert_eq!((answer.status(), answer.body.len()), (202, 0));
        let reply = callback.wait_for(count).pop().unwrap();
        assert_eq!((reply.path(), reply.text()), ("/service/7", note("reply")));
        let pushed = service.posts().pop().unwrap();
        assert_eq!(text_of(&pushed.body, "To"), service.url());
        assert!(
            text_of(&pushed.body, "Address").starts_with(namespace)
                && text_of(&pushed.body, "Address").ends_with("anonymous")
        );
    }
}

#[test]
fn only_a_fault_goes_to_fault_to() {
    let callback = Service::accepting();
    let service = Service::start(|request| match text_of(&request.body, "note").as_str() {
        "1" => Http::answer(200, note("reply")),
        _ => Http::answer(500, fault("Server", "no")),
    });
    let network = chain(&service, "['reply-to']", &callback);
    assert_eq!(network.call(addressed("FaultTo", &callback.url())).text(), note("reply"));
    assert_eq!(
        network.call(addressed("FaultTo", &callback.url()).replace("<note>1", "<note>2")).status(),
        202
    );
    assert_eq!(callback.wait_for(1)[0].text(), fault("Server", "no"));
}

#[test]
fn a_reply_to_that_cannot_be_honoured_is_refused_naming_the_setting() {
    let (service, callback, stranger) =
        (Service::echoing(), Service::accepting(), Service::accepting());
    let refusal = |network: &Network, request| text_of(&network.call(request).body, "faultstring");
    let plain = chain(&service, "[]", &callback);
    assert_has(refusal(&plain, addressed("ReplyTo", &callback.url())), "rewrite = [\"reply-to\"]");

    let rewriting = chain(&service, "['reply-to']", &callback);
    for url in [
        stranger.url(),
        format!("{}-other", callback.url()),
        format!("{}/../other", callback.url()),
    ] {
        assert_has(refusal(&rewriting, addressed("ReplyTo", &url)), "`reply_urls`");
    }
    let signature = "<Security><Reference xmlns='http://www.w3.org/2000/09/xmldsig#' URI='#r'/></Security><a:ReplyTo Id='r'>";
    assert_has(
        refusal(
            &rewriting,
            addressed("ReplyTo", &callback.url()).replace("<a:ReplyTo>", signature),
        ),
        "it is signed",
    );
    assert!(service.posts().is_empty());
}

#[test]
fn a_signed_to_is_never_rewritten_and_a_stale_timestamp_is_warned_of() {
    let service = Service::closed();
    let network = Network::chain(&(service.queue() + "rewrite = ['to']"));
    let signed = Http {
        start: "POST /send/hq/orders HTTP/1.1".into(),
        ..Http::read(&mut &recording("node-11-signed-wsa.http")[..]).unwrap()
    };
    network.ask("branch", signed.clone()).id();
    until("the node warns", || network.log("hq").contains("wsu:Expires"));
    service.open(|_| Some(Http::answer(202, "")));
    assert_eq!(service.wait_for(1)[0].payload(), signed.payload());
}
