//! Fixtures, and the player that sends them through a network.

pub mod fixture;
