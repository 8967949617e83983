//! How the cost of routing one message grows with an exchange's bindings.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::ensure;

use super::Report;
use crate::engine::exchange::{Catalogue, Definition};
use crate::ledger::Ledger;
use crate::model::{Address, Binding, ExchangeKind, Properties};
use crate::store::Sqlite;
use crate::topology::Topology;

const MESSAGES: usize = 500_000;

pub fn measure(report: &mut Report) -> anyhow::Result<()> {
    for kind in [ExchangeKind::Direct, ExchangeKind::Topic] {
        report.begin(format!("{kind} exchange"));
        for bindings in [100, 100_000] {
            report.add(
                format!("one key among {bindings} bindings"),
                nanoseconds_each(kind, bindings)?,
                "ns",
            );
        }
    }
    Ok(())
}

fn nanoseconds_each(kind: ExchangeKind, bindings: usize) -> anyhow::Result<f64> {
    let folder = tempfile::tempdir()?;
    let mut ledger = Ledger::open(Box::new(Sqlite::open(folder.path())?));
    let topology = Topology::parse("nodes.n.listen = '127.0.0.1:1'")?;
    let exchange = "x@n".parse::<Address>()?;
    let mut catalogue = Catalogue::load(&mut ledger, &exchange.node, &topology);
    catalogue.declare(
        &mut ledger,
        &exchange.name,
        Definition { kind, alternate: None, unmatched: Default::default() },
        &exchange,
    )?;
    let key = |number: usize| format!("region{}.orders.customer{number}.created", number % 10);
    let queues = (0..100)
        .map(|number| format!("q{number}@n").parse())
        .collect::<Result<Vec<Address>, _>>()?;
    for number in 0..bindings {
        let pattern = match (kind, number % 3) {
            (ExchangeKind::Topic, 0) => key(number).replace("orders", "*"),
            (ExchangeKind::Topic, 1) => key(number).replace("created", "#"),
            _ => key(number),
        };
        let binding = Binding::new(
            queues[number % 100].clone(),
            Some(pattern),
            None,
            Properties::new(),
            Vec::new(),
        )?;
        catalogue.bind(&mut ledger, &exchange.name, binding, &exchange)?;
    }

    let mut rng = fastrand::Rng::with_seed(1);
    let messages: Vec<_> = (0..MESSAGES)
        .map(|_| rng.usize(..bindings))
        .map(|number| (key(number), &queues[number % 100].name))
        .collect();
    let properties = Properties::new();
    let start = Instant::now();
    for (key, queue) in &messages {
        let routed = catalogue.router.route(
            [&exchange.name],
            key,
            &properties,
            &mut BTreeSet::new(),
            |_| {},
        );
        ensure!(routed.here.iter().eq([*queue]), "the key {key} went astray");
    }
    Ok(start.elapsed().as_secs_f64() * 1e9 / MESSAGES as f64)
}
