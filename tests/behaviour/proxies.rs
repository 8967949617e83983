//! Clients that come through proxies, ask for other servers, or have no TLS.

use crate::support::*;

fn address_in(network: &Network, path: &str, headers: &[(&str, &str)]) -> String {
    let request = Http {
        headers: headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect(),
        ..Http::get(path)
    };
    let wsdl = network.ask("hq", request);
    assert_eq!(wsdl.header("Cache-Control"), Some("private, no-cache"), "{}", wsdl.text());
    let text = wsdl.text();
    let document = roxmltree::Document::parse(&text).unwrap();
    document.descendants().find_map(|node| node.attribute("location")).unwrap().to_owned()
}

#[test]
fn a_wsdl_has_the_address_that_the_outermost_proxy_was_asked_for() {
    let network = Network::single("nodes.hq.hosts = ['a.example']");
    let (host, proto, port) = ("X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-Port");
    let forms: [(&[_], _); 12] = [
        (
            &[("Forwarded", r#"For="[::1]:9";Proto=HTTPS;Host="a.example:8443", host=inner"#)],
            "https://a.example:8443",
        ),
        (
            &[("Forwarded", "for=x"), ("Forwarded", "host=a.example"), (host, "b.example")],
            "http://a.example",
        ),
        (
            &[(host, "a.example, inner"), (proto, "https,http"), (port, "443, 80")],
            "https://a.example",
        ),
        (&[(host, "a.example"), (host, "inner"), (port, "8080")], "http://a.example:8080"),
        (&[(host, "[2001:db8::1]:81"), (port, "82")], "http://[2001:db8::1]:81"),
        (&[("Host", "a.example:7401"), (proto, "https"), (port, "443")], "https://a.example"),
        (&[("Host", "a.example"), ("X-Forwarded-Ssl", "on")], "https://a.example"),
        (&[("Host", "a.example"), ("X-Forwarded-Prefix", "/soap/")], "http://a.example/soap"),
        (
            &[("Host", "a.example"), ("X-Forwarded-Prefix", "/a'b\"&<")],
            "http://a.example/a'b%22&%3C",
        ),
        (
            &[("Host", "a.example"), (host, "b.example/\"><x"), (proto, "javascript")],
            "http://a.example",
        ),
        (&[("Host", "a.example"), (host, "user@b.example")], "http://a.example"),
        (&[], &network.url("hq")),
    ];
    for (headers, root) in forms {
        assert_eq!(
            address_in(&network, "/queue?wsdl", headers),
            format!("{root}/queue"),
            "{headers:?}"
        );
    }
}

#[test]
fn public_url_overrides_the_headers_and_an_endpoint_keeps_its_host() {
    let wsdl = in_project("fixtures/traffic/depot11.wsdl");
    let network = Network::single(&format!("[nodes.hq]\npublic_url = 'https://soap.example/relay/'
[nodes.hq.queues.orders]\nwsdl = {wsdl:?}\n[nodes.hq.endpoints.orders]\nto = 'orders'\nhost = 'orders.example'"));
    let forged = [("X-Forwarded-Host", "other.example")];
    assert_eq!(
        address_in(&network, "/call/hq/orders?wsdl", &forged),
        "https://soap.example/relay/call/hq/orders"
    );
    assert_eq!(
        address_in(&network, "/orders?wsdl", &[("Host", "orders.example")]),
        "https://orders.example/relay/orders"
    );
}

#[test]
fn a_request_reaches_the_endpoint_of_its_host_and_never_another_servers() {
    let service = Service::echoing();
    let endpoint = |name: &str, path: &str, host: &str| {
        format!(
            "{}[nodes.hq.endpoints.{name}]\nto = '{name}'\npath = '{path}'\n{host}\n",
            service.queue_named(name)
        )
    };
    let network = Network::single(
        &[
            "nodes.hq.hosts = ['anything.example']\n".into(),
            endpoint("live", "/o", "host = 'Live.example'"),
            endpoint("test", "/o/", "host = 'test.example:81'"),
            endpoint("open", "/open", ""),
        ]
        .concat(),
    );
    let reached = |target: &str, header: (&str, &str)| {
        let answer = network.ask("hq", Http::post(target, note(1)).with(header.0, header.1));
        (answer.status() == 200).then(|| service.posts().last().unwrap().path()[1..].to_owned())
    };
    let own = network.url("hq") + "/open";
    for (target, header, queue) in [
        ("/o", ("Host", "LIVE.example.:7401"), Some("live")),
        ("/o/", ("X-Forwarded-Host", "live.example"), Some("live")),
        ("/o", ("Host", "test.example:81"), Some("test")),
        ("/o", ("Host", "test.example"), None),
        ("/open/", ("Host", "anything.example"), Some("open")),
        ("http://live.example/o", ("Host", "test.example:81"), Some("live")),
        ("http://other.example/o", ("X-Forwarded-Host", "live.example"), None),
        ("http://live.example/open", ("Host", "live.example"), None),
        ("http://127.0.0.1:1/call/hq/open", ("Host", "localhost"), None),
        (&own, ("Host", "localhost"), Some("open")),
    ] {
        assert_eq!(reached(target, header).as_deref(), queue, "{target} {header:?}");
    }
    assert_eq!(service.posts().len(), 6);
}

#[test]
fn plain_listen_serves_local_applications_and_no_web_page_peer_or_operator() {
    let plain = format!("127.0.0.1:{}", free_port());
    let more = format!("[nodes.branch]\nplain_listen = '{plain}'\nhosts = ['relay.example']");
    let mut network = Network::plan_chain(&protected_orders("sign-encrypt"));
    network.change(&more);
    let network = network.with_keys().started();
    let ask = |request: Http| request.try_send(&plain).unwrap();
    let order = || network.signed_in("shop@branch", Http::post("/send/hq/orders", note(1)));
    assert_eq!(ask(Http::post("/send/hq/orders", note(1))).status(), 401);
    for (name, value, status) in [
        ("Host", "localhost:1", 202),
        ("Host", "[::1]", 202),
        ("Host", "Relay.example", 202),
        ("Origin", &format!("http://{plain}"), 202),
        ("Host", "rebound.example", 403),
        ("Host", "localhost.example", 403),
        ("Origin", "http://localhost:3000", 403),
        ("Origin", "null", 403),
    ] {
        assert_eq!(ask(order().with(name, value)).status(), status, "{name}: {value}");
    }
    assert_has(ask(Http::get("/queue?wsdl")).text(), &format!("http://{plain}/queue"));
    for path in ["/metrics", "/api/status", "/"] {
        assert_eq!(ask(Http::get(path)).status(), 404);
    }
    assert_has(
        ask(network.signed_in("shop@branch", Http::post("/link", note(1)))).text(),
        "nothing is at",
    );
}

#[test]
fn a_node_without_keys_serves_no_web_page_on_any_listener() {
    let network = Network::single("[nodes.hq.queues.orders]");
    network.ask("hq", Http::post("/send/hq/orders", note("kept"))).id();
    let requests = [
        Http::post("/send/hq/orders", note("forged")),
        operation("Peek", "<queue>orders</queue>"),
        operation("PurgeQueue", "<queue>orders</queue>"),
        Http::post("/link", note("forged")),
        Http::get("/channels/news"),
    ];
    for (name, value) in [("Origin", "https://page.example"), ("Host", "page.example")] {
        for request in &requests {
            let answer = network.ask("hq", request.clone().with(name, value));
            assert_eq!(answer.status(), 403, "{} with {name}", request.start);
        }
        let metrics = Http::get("/metrics").with(name, value);
        assert_eq!(metrics.try_send(&network.setting("hq", "admin")).unwrap().status(), 403);
    }
    assert_eq!(notes_in(&network.ask("hq", requests[1].clone())), ["kept"]);
}

#[test]
fn a_stranger_cannot_change_the_terms_of_an_endpoint_with_an_identity() {
    let endpoint = "mode = 'send', to = 'orders', key = 'k', priority = 1, properties.tenant = 'acme', \
        properties_from.note = 'body:note'";
    let network = Network::single(&format!(
        "[nodes.hq]\napps.partner = {{}}\nqueues = {{ orders = {{}}, payroll = {{}} }}\nconditions.read.event = 'read'\n\
         endpoints.lent = {{ {endpoint}, identity = 'partner' }}\nendpoints.own = {{ {endpoint} }}"
    ));
    let post = |path: String| network.ask("hq", Http::post(&path, note(1)));
    for query in
        ["key=x", "priority=9", "h.tenant=x", "h.note=x", "outcome_to=payroll", "condition=read"]
    {
        let refused = post(format!("/lent?{query}"));
        assert_eq!(problem_in(&refused.body).as_deref(), Some("forbidden"), "{query}");
        assert_eq!(post(format!("/own?{query}")).status(), 202, "{query}");
    }
    assert_eq!(post("/lent?key=k&ttl=1h&h.region=north".into()).status(), 202);
}
