//! What may leave a node before the round that took it is on disk.

use std::time::Duration;

use futures_util::FutureExt;

use super::applications::{at, caller, edge_settings, edges, with_parts};
use super::network::{Network, Way};
use super::process::Waiting;
use crate::engine::Admission;
use crate::model::{Batch, Header, ItemKind, Lane, NodeName, Role};
use crate::security::codec::Codec;

/// A poll that waits. One with no receipt would be told of the links at once.
fn await_items(network: &mut Network, way: &Way) -> Waiting<Batch> {
    network.flow_briefly_without("", 30);
    drop(network.poll(way, Lane::MAIN));
    network.flow_without("", Duration::ZERO);
    network.poll(way, Lane::MAIN)
}

fn send(network: &mut Network) -> Option<Admission> {
    let [ship, shore] = edges();
    let (from, to) = (at(&ship, "app"), at(&shore, "work"));
    let header = Header::new(from, to, Role::OneWay, Duration::from_hours(1));
    let (draft, sender) = (with_parts(network, header, "1").unwrap(), caller(&ship));
    network.node(&ship).take_in(move |core| core.accept(&sender, draft.into()).unwrap())
}

#[test]
fn nothing_leaves_its_origin_before_it_is_on_disk() {
    let (mut network, [ship, _]) = (Network::chain(0, edge_settings), edges());
    let leaving = await_items(&mut network, &(ship.clone(), "a".parse().unwrap()));
    network.nodes[&ship].storage.disk().fails_next_commit = true;
    assert!(send(&mut network).is_none());
    assert!(leaving.now_or_never().unwrap().is_err());
}

#[test]
fn a_relay_forwards_while_it_syncs_but_gives_no_receipt() {
    let (mut network, [ship, _]) = (Network::chain(0, edge_settings), edges());
    let [relay, next] = ["a", "b"].map(|name| name.parse::<NodeName>().unwrap());
    let coming = await_items(&mut network, &(ship.clone(), relay.clone()));
    send(&mut network).unwrap();
    let batch = coming.now_or_never().unwrap().unwrap().unwrap();
    let batch = Codec { me: &ship, keys: None }.encode(batch);
    let (batch, _) = Codec { me: &relay, keys: None }.decode(batch);

    let way = (relay.clone(), next);
    drop(network.poll(&way, Lane::MAIN));
    network.flow_without("ship", Duration::ZERO);
    let leaving = network.poll(&way, Lane::MAIN);
    network.nodes[&relay].storage.disk().fails_next_commit = true;
    assert_eq!(network.node(&relay).run(move |core| core.receive(&ship, batch)), None);
    let forwarded = leaving.now_or_never().unwrap().unwrap().unwrap();
    assert_eq!(forwarded.items[0].label.kind, ItemKind::Message);
}
