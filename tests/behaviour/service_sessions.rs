//! Headers, credentials and cookies that are the service's business.

use std::cell::Cell;

use crate::support::*;

const SHOP: &str = "pass_headers = ['authorization']\n[nodes.branch.apps.shop]\n[nodes.branch.endpoints.orders]\nto = 'orders@hq'\nidentity = 'shop'";

#[test]
fn a_callers_credentials_reach_the_service_unless_the_node_used_them() {
    let service = Service::start(|request| match request.header("Authorization") {
        Some(_) => Http::answer(200, note("in")),
        None => Http::answer(401, "").with("WWW-Authenticate", "Basic realm=depot"),
    });
    let network = Network::chain(&(service.queue() + SHOP));
    let call =
        |path, login| network.ask("branch", Http::post(path, note(1)).with("Authorization", login));
    let challenge = network.ask("branch", Http::post("/orders", note(1)));
    assert_eq!(
        (challenge.status(), challenge.header("WWW-Authenticate")),
        (401, Some("Basic realm=depot"))
    );
    assert_eq!(call("/orders", "Basic YTpi").status(), 200);
    assert_eq!(call("/call/hq/orders", "Bearer token").status(), 200);
    assert_eq!(call("/call/hq/orders", "Basic YTpi").status(), 401);
    // One sender's wrong credentials hold up nobody else.
    network.wait_for_state(&network.send(note(2)), "dead-lettered");
    let seen = service.posts();
    let seen = Vec::from_iter(seen.iter().map(|request| request.header("Authorization")));
    assert_eq!(seen, [None, Some("Basic YTpi"), Some("Bearer token"), None, None]);
}

#[test]
fn a_passed_credential_is_shown_nowhere() {
    let service = Service::start(|_| Http::answer(400, ""));
    let network = Network::chain(&(service.queue() + SHOP));
    let id = network
        .ask(
            "branch",
            Http::post("/send/hq/orders", note(1)).with("Authorization", "Bearer s3cret"),
        )
        .id();
    network.wait_for_state(&id, "dead-lettered");
    let mut shown = succeeds(network.operate("hq", "dead-letters").args(["show", &id, "--json"]));
    shown += &succeeds(network.operate("hq", "trace").args([&id, "--json"]));
    network.terminate("hq");
    let dump = succeeds(waystation().args(["store", "dump"]).arg(network.path("hq")));
    assert_has(&dump, r#"["authorization","(hidden)"]"#);
    assert!(![shown, dump, network.log("branch"), network.log("hq")].concat().contains("s3cret"));
}

#[test]
fn a_cookie_is_fitted_to_the_paths_that_its_client_knows() {
    let service = Service::start(|request| {
        Http::answer(200, note("in")).with("Set-Cookie", &text_of(&request.body, "note"))
    });
    let queue = |name: &str, path: &str| {
        format!("[nodes.hq.queues.{name}]\ndeliver = 'http://{}{path}'\n", service.address)
    };
    let network = Network::single(
        &[queue("login", "/app/login"), queue("orders", "/app/orders"), queue("other", "/apple")]
            .concat(),
    );
    let cookies = |set, prefix| {
        let answer = network
            .ask("hq", Http::post("/call/hq/login/", note(set)).with("X-Forwarded-Prefix", prefix));
        Vec::from_iter(
            answer.headers.into_iter().filter(|(name, _)| name == "Set-Cookie").map(|it| it.1),
        )
    };
    assert_eq!(
        cookies("s=1; path=/app; Domain=inner; Secure; HttpOnly", "/"),
        ["s=1; HttpOnly; Path=/call/hq/login", "s=1; HttpOnly; Path=/call/hq/orders"]
    );
    assert_eq!(cookies("s=1;Path=/app/login", "/relay"), ["s=1; Path=/relay/call/hq/login"]);
    assert_eq!(cookies("s=1", "/"), ["s=1; Path=/call/hq/login", "s=1; Path=/call/hq/orders"]);
    assert_eq!(
        cookies("path=a; Path=/", "/"),
        ["login", "orders", "other"].map(|name| format!("path=a; Path=/call/hq/{name}"))
    );
    let id = network
        .ask(
            "hq",
            Http::post("/call/hq/login", note("late=1; Path=/")).with("Idempotency-Key", "7"),
        )
        .id();
    let path = format!("/messages/{id}/reply");
    let late = network.ask("hq", Http::get(&path));
    assert_eq!(late.header("Set-Cookie"), Some(&*format!("late=1; Path={path}")));
}

#[test]
fn with_no_list_the_own_headers_of_a_client_and_a_service_pass_and_a_list_passes_only_itself() {
    let service = Service::start(|_| {
        let routine = Http::answer(200, note("in"))
            .with("Server", "inner")
            .with("Access-Control-Allow-Origin", "*");
        routine
            .with("X-Balance", "7")
            .with("Set-Cookie", "s=2")
            .with("X-Debug", &"x".repeat(17_000))
    });
    let network = Network::chain(&format!(
        "{}{}pass_headers = ['X-Tenant', 'Remote-User']\n{}pass_headers = []\n{}pass_headers = ['*', 'X-Api-Key']\n\
         [nodes.hq.exchanges.all]\ntype = 'fanout'\nbindings = [{{ to = 'usual' }}]",
        service.queue_named("usual"),
        service.queue_named("listed"),
        service.queue_named("none"),
        service.queue_named("more"),
    ));
    let asked = [
        "Accept",
        "Accept-Language",
        "Authorization",
        "Cookie",
        "Remote-User",
        "X-Api-Key",
        "X-Hop",
        "X-Tenant",
        "X_Forwarded_For",
    ];
    let passed = |names: &[&str], message: &Http| {
        Vec::from_iter(names.iter().copied().filter(|name| message.header(name).is_some()))
            .join(" ")
    };
    for (path, there, back) in [
        ("usual", "Accept-Language Cookie X-Tenant", "Set-Cookie X-Balance"),
        ("all", "Accept-Language Cookie X-Tenant", "Set-Cookie X-Balance"),
        ("usual?accept=any", "Accept Accept-Language Cookie X-Tenant", "Set-Cookie X-Balance"),
        ("listed", "Remote-User X-Tenant", ""),
        ("none", "", ""),
        ("more", "Accept-Language Cookie X-Api-Key X-Tenant", "Set-Cookie X-Balance"),
    ] {
        let request =
            Http::post(&format!("/call/hq/{path}"), note(1)).with("Connection", "close, X-Hop");
        let answer = network
            .ask("branch", asked.iter().fold(request, |request, name| request.with(name, "v")));
        assert_eq!(passed(&asked, service.posts().last().unwrap()), there, "{path}");
        let answered =
            ["Access-Control-Allow-Origin", "Server", "Set-Cookie", "X-Balance", "X-Debug"];
        assert_eq!((answer.status(), passed(&answered, &answer).as_str()), (200, back), "{path}");
    }
}

#[test]
fn one_senders_session_that_has_run_out_holds_up_nobody() {
    let service = Service::start(|request| match request.header("Cookie") {
        Some("s=old") => Http::answer(401, ""),
        _ => Http::answer(200, note("in")),
    });
    let network = Network::chain(&service.queue());
    let call = |cookie| {
        network.ask("branch", Http::post("/call/hq/orders", note(1)).with("Cookie", cookie))
    };
    assert_eq!(["s=old", "s=new"].map(|cookie| call(cookie).status()), [401, 200]);
}

#[test]
fn a_connection_that_a_caller_has_logged_in_serves_nobody_else() {
    // As with NTLM, the last step counts only on the connection of the first, which then stays logged in.
    let service = Service::closed();
    service.open(|request| {
        thread_local!(static STEP: Cell<u32> = const { Cell::new(0) });
        match (request.header("Authorization"), STEP.get()) {
            (Some("NTLM first"), _) => STEP.set(1),
            (Some("NTLM last"), 1) => STEP.set(2),
            _ => {}
        }
        Some(match STEP.get() {
            0 => Http::answer(401, "").with("WWW-Authenticate", "NTLM"),
            1 => Http::answer(401, "").with("WWW-Authenticate", "NTLM challenge"),
            _ => Http::answer(200, note("the payslip")),
        })
    });
    let network = Network::chain(&(service.queue() + "concurrency = 3\n" + SHOP));
    let call = |login: Option<&str>| {
        let request = Http::post("/orders", note(1));
        network
            .ask(
                "branch",
                login.iter().fold(request, |request, login| request.with("Authorization", login)),
            )
            .status()
    };
    for _ in 0..20 {
        let logins = [Some("NTLM first"), None, Some("NTLM last"), None, Some("NTLM guess")];
        assert_eq!(logins.map(call), [401, 401, 200, 401, 401]);
    }
}

#[test]
fn a_key_in_the_services_url_is_shown_to_no_caller() {
    let service = Service::closed();
    let deliver = format!("{}?code=correct-horse", service.url());
    let network = Network::chain(&format!("nodes.hq.queues.orders.deliver = '{deliver}'"));
    let wsdl = || network.ask("branch", Http::get("/call/hq/orders?wsdl")).text();
    until("the service is found to be down", || wsdl().contains("cannot connect"));
    assert!(!wsdl().contains("correct-horse"));
    let document = String::from_utf8(recording("depot11.wsdl")).unwrap();
    let document = document.replace("depot.xsd", "http://elsewhere.invalid/x?code=correct-horse");
    service.open(move |_| Some(Http::answer(200, document.clone())));
    until("the WSDL has come", || wsdl().contains("elsewhere.invalid"));
    assert!(!wsdl().contains("correct-horse"));
}

#[test]
fn a_password_in_an_envelope_is_in_no_view_that_an_observer_has() {
    let service = Service::start(|request| {
        Http::answer(500, fault("Client", &request.text().replace('<', "&lt;")))
    });
    let archive = crate::archive::archives(&["hq"], "");
    let network =
        Network::single(&format!("{archive}[nodes.hq.queues.waiting]\n{}", service.queue()));
    let token =
        "<Security><UsernameToken><Password>correct-horse</Password></UsernameToken></Security>";
    let send = |queue: &str, text: &str| {
        network.ask("hq", Http::post(&format!("/send/hq/{queue}"), note_with(token, text))).id()
    };
    let large = "x".repeat(9 << 20);
    let [waiting, large, dead] =
        [send("waiting", "1"), send("waiting", &large), send("orders", "2")];
    until("it is dead", || network.metric("hq", "dead_letters") == 1);
    for path in [
        "queues/waiting".to_owned(),
        format!("dead-letters/{dead}"),
        format!("envelopes/{waiting}"),
        format!("envelopes/{large}"),
        format!("archive/{waiting}"),
        format!("archive/{large}"),
        format!("archive/{dead}"),
        format!("trace?id={dead}"),
        "dead-letters".to_owned(),
        "archive".to_owned(),
    ] {
        let token = format!("Bearer {}", network.token("hq", "observer").trim());
        let request = Http::get(&format!("/api/{path}")).with("Authorization", &token);
        let view = request.try_send(&network.setting("hq", "admin")).unwrap();
        assert_eq!(view.status(), 200, "{path}");
        assert!(!view.text().contains("correct-horse"), "{path}");
    }
}

#[test]
fn a_cookie_that_a_client_shows_everywhere_reaches_only_the_server_that_set_it() {
    let answer = |request: &Http| {
        Http::answer(200, note("in")).with("Set-Cookie", &text_of(&request.body, "note"))
    };
    let (one, other) = (Service::start(answer), Service::start(answer));
    let network = Network::single(
        &[one.queue_named("login"), one.queue_named("orders"), other.queue_named("other")].concat(),
    );
    let call = |queue: &str, set| {
        let request = Http::post(&format!("/call/hq/{queue}"), note(set));
        network.ask("hq", request.with("Cookie", "session=1; own=2; sso=3"))
    };
    for (queue, set) in [
        ("login", "session=1; Path=/"),
        ("login", "sso=3; Domain=corp"),
        ("orders", "a=1"),
        ("other", "a=1"),
    ] {
        call(queue, set);
    }
    let last_cookie =
        |service: &Service| service.posts().last().unwrap().header("Cookie").unwrap().to_owned();
    assert_eq!([&one, &other].map(last_cookie), ["session=1; own=2; sso=3", "own=2; sso=3"]);
}
