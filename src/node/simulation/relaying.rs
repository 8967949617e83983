//! What may leave a node before the round that took it is on disk.

use std::time::Duration;

use futures_util::FutureExt;

use super::applications::{at, caller, edge_settings, edges, with_parts};
use super::network::Network;
use crate::model::{Header, NodeName, Role};
use crate::security::codec::Codec;

#[test]
fn a_relay_forwards_while_it_syncs_but_gives_no_receipt_and_an_origin_waits() {
    let mut network = Network::chain(0, edge_settings);
    (0..10).for_each(|_| network.flow_without("", Duration::from_millis(1)));
    let ([ship, shore], [a, b]) = (edges(), ["a", "b"].map(|it| it.parse::<NodeName>().unwrap()));
    let send = |network: &mut Network, fails| {
        let (from, to) = (at(&ship, "app"), at(&shore, "work"));
        let header = Header::new(from, to, Role::OneWay, Duration::from_hours(1));
        let (draft, sender) = (with_parts(network, header, "1").unwrap(), caller(&ship));
        let leaving = network.poll(&(ship.clone(), a.clone()));
        network.nodes[&ship].storage.disk().fails_next_commit = fails;
        network.node(&ship).take_in(move |core| core.accept(&sender, draft.into()));
        leaving.now_or_never().unwrap()
    };

    let batch = send(&mut network, false).unwrap().unwrap();
    let batch = Codec { me: &ship, keys: None }.encode(batch);
    let (batch, _) = Codec { me: &a, keys: None }.decode(batch);
    let (leaving, from) = (network.poll(&(a.clone(), b)), ship.clone());
    network.nodes[&a].storage.disk().fails_next_commit = true;
    assert_eq!(network.node(&a).run(move |core| core.receive(&from, batch)), None);
    assert_eq!(leaving.now_or_never().unwrap().unwrap().unwrap().items.len(), 1);

    (0..10).for_each(|_| network.flow_without("", Duration::from_millis(20)));
    assert!(send(&mut network, true).is_err());
}
