//! A process's ports. They stay open while it changes between active and standing by.

use std::net::TcpListener;

use anyhow::Context;

use super::routes::Audience;
use crate::net::server::{self, Handler, Tasks};
use crate::topology::NodeSettings;

const BACKLOG: i32 = 1024;

pub struct Listeners(Vec<(TcpListener, Audience)>);

impl Listeners {
    pub async fn bind(settings: &NodeSettings) -> anyhow::Result<Self> {
        let main = if settings.peer_listen.is_some() {
            Audience::Applications
        } else {
            Audience::ApplicationsAndPeers
        };
        let mut listeners = Vec::new();
        for audience in [main, Audience::Peers, Audience::Operators, Audience::LocalApplications] {
            let Some(address) = audience.address(settings) else { continue };
            let listener = tokio::net::TcpListener::bind(address.to_string())
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
            crate::platform::sockets::set_backlog(&listener, BACKLOG);
            listeners.push((listener.into_std()?, audience));
        }
        Ok(Self(listeners))
    }

    /// Serves on every listener until the tasks are stopped.
    pub fn serve<H: Handler>(
        &self,
        handler: impl Fn(Audience) -> H,
        tasks: &Tasks,
    ) -> std::io::Result<()> {
        for (listener, audience) in &self.0 {
            server::serve(listener.try_clone()?.try_into()?, handler(*audience), tasks);
        }
        Ok(())
    }
}
