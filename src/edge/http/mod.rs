//! SOAP over HTTP: from applications, and to services. It owns the paths, headers and statuses.
//! It reaches the node through the `service`, and asks `peer` only about what far nodes know.

mod channels;
mod credentials;
mod describe;
mod descriptions;
mod gateway;
mod passing;
mod push;
mod queue_service;
mod refusals;
mod routes;
mod service_client;
mod site;

use std::net::SocketAddr;
use std::sync::Arc;

use self::descriptions::Descriptions;
use crate::peer::Peers;
use crate::service::Service;

pub use self::credentials::login;
pub use self::push::{STAND_IN_FOR, judge_answer};
pub use self::routes::nothing_at;
pub use self::site::Site;

pub struct HttpEdge {
    service: Arc<Service>,
    peers: Arc<Peers>,
    descriptions: Descriptions,
    logins: service_client::SharedLogins,
    cookie_owners: gateway::CookieOwners,
    /// In a replay, this address gets every request that is meant for a service.
    stand_in: Option<SocketAddr>,
}

impl HttpEdge {
    pub fn new(service: Arc<Service>, peers: Arc<Peers>, stand_in: Option<SocketAddr>) -> Self {
        Self {
            service,
            peers,
            descriptions: Descriptions::default(),
            logins: Default::default(),
            cookie_owners: Default::default(),
            stand_in,
        }
    }
}
