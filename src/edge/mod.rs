//! The ways into and out of a node for applications. Each edge translates one protocol to the
//! `service`: requests into a session's methods, and pushes by way of a `Target`. It owns its wire
//! format and its connections, and never sees the core or the store.

pub mod http;
mod wsrm;
