//! A node's belief that another is old must not outlast that node's upgrade.

use super::applications::{edge_settings, edges};
use super::network::Network;
use crate::engine::forward::Loss;
use crate::model::{Batch, Capabilities, Capability, Token};

fn chain_whose_shore_seems_old() -> Network {
    let (mut network, [ship, shore]) = (Network::chain(0, edge_settings), edges());
    network.flow_briefly_without("", 30);
    let batch = Batch::of(Token::random(&mut network.rng), Vec::new());
    let batch = Batch { capabilities: Some(Capabilities::default()), ..batch };
    network.node(&ship).run(move |core| core.receive(&shore, batch)).unwrap();
    network
}

fn is_allowed(network: &mut Network) -> bool {
    let [ship, shore] = edges();
    network.node(&ship).run(move |core| core.require(&shore, Capability::Proofs).is_ok()).unwrap()
}

fn waiting_pings(network: &mut Network) -> u64 {
    let [ship, _] = edges();
    network.node(&ship).run(|core| core.overview().stats()).unwrap().unreleased.values().sum()
}

/// As when the last word of the old release comes late, or its successor's start goes unseen.
#[test]
fn refusals_send_one_ping_whose_answer_ends_them() {
    let (mut network, [ship, _]) = (chain_whose_shore_seems_old(), edges());
    for _ in 0..5 {
        assert!(!is_allowed(&mut network));
        network.flow_briefly_without("shore", 2);
        network.cut_power(ship.clone());
    }
    assert_eq!(waiting_pings(&mut network), 1);
    network.flow_briefly_without("", 30);
    assert!(is_allowed(&mut network));
}

#[test]
fn an_older_node_is_asked_when_it_is_back_and_not_while_it_is_away() {
    let (mut network, [ship, shore]) = (chain_whose_shore_seems_old(), edges());
    let (away, loss) = (shore.clone(), Loss { cause: String::new(), retry_in: None });
    network.node(&"b".parse().unwrap()).run(move |core| core.lose_link(&away, None, loss));
    network.flow_briefly_without("shore", 30);
    network.cut_power(ship);
    network.flow_briefly_without("shore", 30);
    assert_eq!(waiting_pings(&mut network), 0);
    network.cut_power(shore);
    network.flow_briefly_without("", 30);
    assert!(is_allowed(&mut network));
}
