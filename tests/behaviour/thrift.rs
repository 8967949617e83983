//! What a link costs in bytes, and proxies that do not pass what makes it cheap.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use waystation::{Address, Outgoing};

use crate::support::*;

const ORDERS: &str = "nodes.hq.queues.orders = {}";
const COMPACT: &str = "application/x.waystation";

#[tokio::test]
async fn wire_bytes_stay_in_proportion_to_the_payload() {
    for (has_keys, most_for_one) in [(false, 2.5), (true, 3.0)] {
        let (network, [wire, _]) =
            Network::wired_chain(&format!("{ORDERS}\nnodes.branch.apps.shop = {{}}"));
        let network = if has_keys { network.with_keys() } else { network }.started();
        let mut branch =
            if has_keys { network.client_as("shop@branch") } else { network.client("branch") };
        let mut cost = async |bytes: usize, count: usize| {
            let noise = std::iter::repeat_with(fastrand::alphanumeric).take(bytes - note("").len());
            let (before, payload) = (wire.carried(), note_payload(String::from_iter(noise)));
            let message = Outgoing::new("orders@hq".parse::<Address>().unwrap(), payload);
            branch.enqueue(vec![message; count]).await.unwrap();
            network.wait_until_released("branch", "hq");
            (wire.carried() - before) as f64 / (bytes * count) as f64
        };
        // The first also pays for the start of the link, and a slow one for a probe.
        let mut lone = Vec::new();
        for _ in 0..7 {
            lone.push(cost(1024, 1).await);
        }
        lone.sort_by(f64::total_cmp);
        let costs = [lone[3], cost(1024, 1000).await, cost(65536, 100).await];
        println!("keys {has_keys}: {costs:.2?} for one of 1 KiB, many of 1 KiB and many of 64 KiB");
        assert!(costs[0] < most_for_one && costs[1] < 1.2 && costs[2] < 1.05, "{costs:?}");
    }
}

#[test]
fn an_idle_link_with_keys_costs_under_10_kilobytes_an_hour() {
    let (keepalive, default) = (Duration::from_millis(200), Duration::from_secs(55));
    let (network, [wire]) = Network::wired(ORDERS, [("branch", "hq", "keepalive = '200ms'")]);
    let network = network.with_keys().started();
    until("the certificates have spread", || {
        network.log("branch").contains("has new certificates")
    });
    until("the link is up", || network.log("hq").contains("link up"));
    // The start is over once the dialler hears a row of heartbeats, and has nothing to say.
    let turns = || wire.conditions().turns.clone();
    let first_idle = || turns().iter().position(|turn| turn.pieces_heard >= 8);
    until("the link is idle", || first_idle().is_some());
    let start = first_idle().unwrap() + 1;
    until("two more whole turns have passed", || turns().len() > start + 2);
    let (from, to) = (turns()[start], turns()[start + 2]);
    let keepalives = (to.began - from.began).div_duration_f64(keepalive);
    let per_keepalive = (to.carried_before - from.carried_before) as f64 / keepalives;
    let per_hour = per_keepalive * Duration::from_hours(1).div_duration_f64(default);
    println!("{per_hour:.0} bytes an hour");
    assert!((1000.0..10_000.0).contains(&per_hour), "{per_hour:.0} in {keepalives:.1} keepalives");
    assert!(!network.log("branch").contains("link down"));
}

/// It refuses some requests, which are counted, and holds back each answer until it is whole.
fn behind_a_proxy(
    (link, refusal): (&str, u16),
    forward: impl Fn(&Http, &str) -> Option<Http> + Send + Sync + 'static,
) -> (Network, Service, Arc<AtomicU32>) {
    let mut network = Network::plan(&["[nodes]\nbranch.queues.news = {}\nhq.queues.orders = {}"]);
    let (hq, refused) = (network.address("hq"), Arc::new(AtomicU32::new(0)));
    let count = refused.clone();
    let proxy = Service::start(move |request| {
        let answer = forward(request, &hq).map(|answer| answer.without("Transfer-Encoding"));
        answer.unwrap_or_else(|| {
            count.fetch_add(1, Ordering::SeqCst);
            Http::answer(refusal, "<html>blocked</html>")
        })
    });
    let url = proxy.url();
    network.change(&format!("links = [{{ from = 'branch', to = 'hq', url = '{url}', {link} }}]"));
    ["hq", "branch"].into_iter().for_each(|node| network.start(node));
    (network, proxy, refused)
}

fn pass_on(request: &Http, node: &str) -> Option<Http> {
    let media = request.header("Content-Type")?;
    Http::post("/link", request.body.clone()).with("Content-Type", media).try_send(node).ok()
}

async fn assert_traffic_flows(network: &Network) {
    network.send(note("out"));
    network.ask("hq", Http::post("/send/branch/news", note("back"))).id();
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 1).await), ["out"]);
    assert_eq!(notes(&take(&mut network.client("branch"), "news", 1).await), ["back"]);
}

#[tokio::test]
async fn a_firewall_that_passes_only_soap_gets_only_soap() {
    for status in [403, 200, 502] {
        let (network, _proxy, refused) =
            behind_a_proxy(("encoding = 'binary'", status), |request, hq| {
                (request.header("Content-Type") != Some(COMPACT)).then(|| pass_on(request, hq))?
            });
        assert_traffic_flows(&network).await;
        assert!((1..=2).contains(&refused.load(Ordering::SeqCst)), "{status}: {refused:?}");
    }
}

#[tokio::test]
async fn a_firewall_that_turns_strict_later_does_not_stop_the_link() {
    let is_strict = Arc::new(AtomicBool::new(false));
    let rule = is_strict.clone();
    let (network, _proxy, refused) =
        behind_a_proxy(("keepalive = '5s'", 502), move |request, hq| {
            let is_compact = request.header("Content-Type") == Some(COMPACT);
            (!is_compact || !rule.load(Ordering::SeqCst)).then(|| pass_on(request, hq))?
        });
    assert_traffic_flows(&network).await;
    is_strict.store(true, Ordering::SeqCst);
    network.send(note("later"));
    assert_eq!(notes(&take(&mut network.client("hq"), "orders", 1).await), ["later"]);
    assert!(refused.load(Ordering::SeqCst) > 0);
}

#[tokio::test]
async fn a_proxy_that_cuts_long_answers_breaks_the_link_only_once() {
    let (network, proxy, refused) = behind_a_proxy(("keepalive = '200ms'", 504), |request, hq| {
        let began = Instant::now();
        pass_on(request, hq).filter(|_| began.elapsed() < Duration::from_millis(1900))
    });
    until("it has refused one", || refused.load(Ordering::SeqCst) > 0);
    proxy.wait_for(proxy.posts().len() + 15);
    assert_traffic_flows(&network).await;
    assert_eq!(refused.load(Ordering::SeqCst), 1);
}
