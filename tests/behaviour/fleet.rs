//! Every node from one chair.

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::*;

/// What `hq` shows of one node. `flags` may say `--stored`.
fn seen(network: &Network, flags: &str, node: &str) -> Value {
    let fleet: Value =
        serde_json::from_str(&network.run("hq", &format!("fleet --json {flags}"))).unwrap();
    fleet["nodes"].as_array().unwrap().iter().find(|it| it["node"] == node).unwrap().clone()
}

#[test]
fn a_site_shows_its_troubles_and_when_it_falls_silent_its_last_report() {
    let absent = Service::closed();
    let mut network =
        Network::chain(&format!("nodes.branch.queues.prices.deliver = '{}'", absent.url()));
    network.ask("branch", Http::post("/send/branch/prices", note(1))).id();
    until("the queue is stuck", || {
        seen(&network, "", "branch")["report"]["stuck_queues"] == json!(["prices"])
    });
    let branch = seen(&network, "", "branch");
    assert_eq!((&branch["reachable"], &branch["topology_differs"]), (&json!(true), &json!(false)));
    assert_eq!(branch["version"], env!("CARGO_PKG_VERSION"));
    assert!(
        branch["report"]["disk_free"].as_u64() > Some(0)
            && branch["report"]["backlog"].as_u64() > Some(0)
    );
    network.change("nodes.hub.queues.new = {}");
    network.reload("hub");
    until("it differs", || seen(&network, "", "hub")["topology_differs"] == true);

    kill_process(network.pid("branch"), Signal::STOP).unwrap();
    assert_eq!(seen(&network, "", "branch")["reachable"], false);
    network.kill("branch");
    network.restart("hq");
    until("the hub has spoken", || {
        seen(&network, "", "branch")["note"] == "the link branch > hub is down"
    });
    let silent = seen(&network, "--stored", "branch");
    assert_eq!(silent["report"]["stuck_queues"], json!(["prices"]));
    assert!(silent["reported"].as_u64() < silent["since"].as_u64());
    assert_eq!(network.metric("hq", "fleet_reachable{node=\"branch\"}"), 0);
    assert_has(network.run("hq", "fleet"), "3 nodes: 2 reachable, 0 shut by plan, 1 unreachable");

    network.ask("hq", Http::post("/send/branch/prices", note(2))).id();
    assert_has(
        network.run("hq", "status"),
        "messages wait for branch: the link branch > hub is down",
    );
}

#[test]
fn sites_tell_their_watchers_of_a_change_and_else_nothing_and_no_other_node_may_ask() {
    let (network, [wire, _]) = Network::wired_chain(
        "fleet = { watchers = ['hq'], every = '1s' }\nnodes.branch.queues.prices = {}\nnodes.hub.queues.spare = {}",
    );
    let network = network.with_keys().started();
    let stuck = |node| seen(&network, "--stored", node)["report"]["stuck_queues"].clone();
    until("it has reported", || stuck("branch") == json!([]));
    assert!(seen(&network, "--stored", "branch")["report"]["certificate_expiry"].is_u64());
    assert_has(fails(&mut network.operate("branch", "fleet")), "add it to `watchers`");

    // Two turns of the hub's show that the branch has had its turns too.
    let pass_two_turns = || {
        for (verb, count) in [("pause", 1), ("resume", 0)] {
            network.run("hub", &format!("{verb} queue spare"));
            until("the hub has reported", || {
                stuck("hub").as_array().is_some_and(|it| it.len() == count)
            });
        }
    };
    pass_two_turns();
    network.wait_until_released("branch", "hq");
    let reported = seen(&network, "--stored", "branch")["reported"].clone();
    pass_two_turns();
    assert_eq!(seen(&network, "--stored", "branch")["reported"], reported);
    let before = wire.carried();
    network.run("branch", "pause queue prices");
    until("it has told of the change", || stuck("branch") == json!(["prices"]));
    network.wait_until_released("branch", "hq");
    println!("one report, with keys: {} bytes", wire.carried() - before);
    assert_eq!(network.metric("hq", "fleet_stuck_queues{node=\"branch\"}"), 1);
}

#[test]
fn a_site_refuses_a_node_that_only_its_own_file_calls_a_watcher() {
    let mut network = Network::plan_chain("").with_keys().started();
    network.change("fleet.watchers = ['hq']");
    network.reload("hq");
    until("it has refused", || {
        seen(&network, "", "branch")["note"]
            .as_str()
            .is_some_and(|note| note.contains("`hq` may not ask"))
    });
    assert_eq!(seen(&network, "", "branch")["report"], Value::Null);
}

#[test]
fn a_trace_works_from_any_node() {
    let network = Network::plan(&["templates.site.links = [{ to = 'hub' }]\n[nodes]\nhub = {}\n\
        branch.like = 'site'\naside.like = 'site'\nhq = { like = 'site', queues.orders = {} }"])
    .started();
    let id = network.send(note_with("<a:MessageID>urn:order:7</a:MessageID>", 1));
    network.wait_for_state(&id, "delivered");
    until("all are up", || network.run("aside", "fleet --stored").contains("4 reachable"));
    for (node, wanted) in
        [("hq", id.as_str()), ("hub", &id), ("aside", &id), ("aside", "urn:order:7")]
    {
        let journey: Value =
            serde_json::from_str(&network.run(node, &format!("trace --json {wanted}"))).unwrap();
        let stops =
            Vec::from_iter(journey["stops"].as_array().unwrap().iter().map(|it| &it["node"]));
        assert_eq!(stops, ["branch", "hub", "hq"], "at {node}");
    }
    assert_has(fails(network.operate("aside", "trace").arg("urn:order:8")), "was not found");
}
