//! Waystation is a store-and-forward relay for SOAP.

mod envelope;
mod forward;
mod ledger;
mod model;
mod node;
mod queue;
mod soap;
mod store;
mod topology;
mod transfer;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
