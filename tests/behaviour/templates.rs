//! A large network in a short file, and links that keep hours.

use std::fs;

use crate::support::*;

fn ships(count: u32) -> String {
    let head = "[fleet]\nwatchers = ['hub']\n[templates.ship]\nlisten = '127.0.0.1:7401'\nadmin = '127.0.0.1:7501'\n\
        links = [{ to = 'hub', hours = ['22:00-06:00'], time_zone = 'Asia/Tokyo' }]\nqueues.prices = {}\n\
        [nodes.hub]\nlisten = 'hub.example:7402'\n";
    let ship = |number| format!("[nodes.ship-{number}]\nlike = 'ship'\n");
    String::from_iter([head.to_owned()].into_iter().chain((1..=count).map(ship)))
}

#[test]
fn check_sums_a_fleet_up() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, ships(40)).unwrap();
    let summary = succeeds(waystation().arg("check").arg(file.path()));
    assert_has(&summary, "Nodes: 41, links: 40");
    assert_has(&summary, "and 37 more");
    assert!(summary.lines().count() < 10, "{summary}");
}

#[test]
fn expand_fills_in_templates_and_changes_nothing_else() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, ships(2)).unwrap();
    let expand = |flags: &[&str]| {
        succeeds(waystation().args(["check", "--expand"]).args(flags).arg(file.path()))
    };
    let plain = expand(&[]);
    for (part, count) in [("22:00-06:00", 2), ("queues.prices", 2), ("[fleet]", 1), ("like", 0)] {
        assert_eq!(plain.matches(part).count(), count, "{part} in {plain}");
    }
    assert!(!plain.contains("templates"), "{plain}");
    assert_eq!(expand(&["--node", "ship-2"]), plain);
}

#[test]
fn a_link_that_is_shut_by_plan_is_no_trouble_and_can_be_opened() {
    let in_two_days = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(48);
    let link = format!("{{ to = 'hq', hours = ['{} 10:00-11:00'] }}", in_two_days.strftime("%a"));
    let network =
        Network::plan(&[&format!("nodes.branch.links = [{link}]\nnodes.hq.queues.orders = {{}}")])
            .started();
    let id = network.send(note(1));
    assert_has(
        network.run("branch", "status"),
        "1 messages wait for hq: the link branch > hq is shut by plan",
    );
    assert_eq!(network.metric("branch", "link_shut{neighbour=\"hq\"}"), 1);
    assert_eq!(network.metric("hq", "fleet_shut{node=\"branch\"}"), 1);
    let resumed = network.operate("branch", "resume").args(["link", "hq"]).output().unwrap();
    assert_has(String::from_utf8_lossy(&resumed.stderr), "outside its hours");
    assert_has(fails(network.operate("hq", "open").args(["link", "branch"])), "open it there");

    network.run("branch", "open link hq");
    network.wait_for_state(&id, "delivered");
    assert_eq!(network.metric("branch", "link_shut{neighbour=\"hq\"}"), 0);
    network.run("branch", "open link hq --for 0s");
    until("it is shut again", || network.metric("hq", "link_shut{neighbour=\"branch\"}") == 1);
}
