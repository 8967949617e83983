//! A node's belief that another is old must not outlast that node's upgrade.

use super::applications::{edge_settings, edges};
use super::network::Network;
use crate::model::{Batch, Capabilities, Capability, Token};

/// As when the last word of the old release comes late, or its successor's start goes unseen.
#[test]
fn refusals_send_one_ping_whose_answer_ends_them() {
    let (mut network, [ship, shore]) = (Network::chain(0, edge_settings), edges());
    network.flow_briefly_without("", 30);
    let (old, batch) = (shore.clone(), Batch::of(Token::random(&mut network.rng), Vec::new()));
    let batch = Batch { capabilities: Some(Capabilities::default()), ..batch };
    network.node(&ship).run(move |core| core.receive(&old, batch)).unwrap();
    let is_allowed = |network: &mut Network| {
        let shore = shore.clone();
        network
            .node(&ship)
            .run(move |core| core.require(&shore, Capability::Proofs).is_ok())
            .unwrap()
    };
    for _ in 0..5 {
        assert!(!is_allowed(&mut network));
        network.flow_briefly_without("shore", 2);
    }
    assert_eq!(network.node(&ship).run(|core| core.stats()).unwrap().unreleased[&shore], 1);
    network.flow_briefly_without("", 30);
    assert!(is_allowed(&mut network));
}
