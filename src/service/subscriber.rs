//! One live connection's identity and subscriptions, whichever protocol it speaks.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::Service;
use super::authenticator::Origin;
use super::config::ActiveConfig;
use super::session::{NewMessage, Session};
use crate::engine::Admission;
use crate::engine::access::ChannelRight;
use crate::engine::channel::{Item, Seat};
use crate::envelope::channel::{Credentials, Ended, Identified};
use crate::model::{Address, Bookmark, Name, Options, Payload, Refusal, Start};

pub struct Subscriber {
    pub service: Arc<Service>,
    origin: Origin,
    seat: Seat,
    session: Option<Session>,
    configs: watch::Receiver<Arc<ActiveConfig>>,
}

/// What a connection is to be told.
pub enum Update {
    Items(Vec<Item>),
    Withdrawn(Vec<Ended>),
}

impl Subscriber {
    /// Opens a subscriber, which may have no identity yet if it has shown no credentials.
    pub async fn open(
        service: &Arc<Service>,
        credentials: Credentials,
        origin: Origin,
    ) -> Result<Self, Refusal> {
        let configs = service.configs.subscribe();
        let seat = service.live.channels.seat(&service.config().settings.channel_service)?;
        let mut subscriber =
            Self { service: service.clone(), origin, seat, session: None, configs };
        match subscriber.authenticate(credentials).await {
            Ok(_) | Err(Refusal::Anonymous) => Ok(subscriber),
            Err(refusal) => Err(refusal),
        }
    }

    pub async fn authenticate(&mut self, credentials: Credentials) -> Result<Identified, Refusal> {
        if !self.seat.subscriptions().is_empty() {
            return Err(Refusal::Conflict("authenticate before subscribing".into()));
        }
        let config = self.service.config();
        let timeout = config.settings.channel_service.authenticator_timeout;
        let caller = match config.settings.channel_service.authenticator {
            Some(_) => {
                self.service
                    .private_channel
                    .authenticate(credentials, &self.origin, timeout)
                    .await?
            }
            None => {
                self.service
                    .slow_if_wrong(
                        self.service.private_channel.ask(credentials, &self.origin, timeout).await,
                    )
                    .await?
            }
        };
        let identified = Identified {
            identity: caller.address.name.clone(),
            roles: config.rights.roles_of(&caller).to_vec(),
        };
        self.session = Some(self.service.session(caller));
        Ok(identified)
    }

    pub fn is_identified(&self) -> bool {
        self.session.is_some()
    }

    fn check(&self, right: ChannelRight, channel: &Address) -> Result<&Session, Refusal> {
        let session = self.session.as_ref().ok_or(Refusal::Anonymous)?;
        self.service.config().rights.check_channel_use(session.caller(), right, channel)?;
        Ok(session)
    }

    pub fn subscribe(&self, name: &Name, start: Start) -> Result<Bookmark, Refusal> {
        let config = self.service.config();
        let channel = Address::new(name, &self.service.me);
        self.check(ChannelRight::Subscribe, &channel)?;
        let settings = config.rights.topology.channel(&channel);
        let settings =
            settings.ok_or_else(|| Refusal::UnknownAddress(format!("`{name}` is no channel")))?;
        self.seat.subscribe(name, start, settings, &config.settings.channel_service, Instant::now())
    }

    pub fn unsubscribe(&self, name: &Name) {
        self.seat.unsubscribe(name, Instant::now());
    }

    pub async fn publish(
        &self,
        channel: Address,
        payload: Payload,
        options: Options,
    ) -> Result<Admission, Refusal> {
        channel.check_addressable()?;
        let session = self.check(ChannelRight::Publish, &channel)?;
        let envelope = session.inspect(payload)?;
        session.submit(NewMessage::new(channel, envelope, options)).await
    }

    /// It can be cancelled at any time with nothing lost.
    pub async fn next_update(&mut self) -> Update {
        tokio::select! {
            biased;
            _ = self.configs.changed() => {}
            () = self.seat.bell.notified() => return Update::Items(self.seat.take()),
        }
        let end = |channel: Name| {
            let refusal = self
                .check(ChannelRight::Subscribe, &Address::new(&channel, &self.service.me))
                .err()?;
            self.unsubscribe(&channel);
            Some(Ended { channel, reason: refusal.to_string() })
        };
        Update::Withdrawn(self.seat.subscriptions().into_iter().filter_map(end).collect())
    }

    pub fn note_delivered(&self, items: &[Item]) {
        let watched =
            |item: &Item| if let Item::Post(post) = item { post.watched.clone() } else { None };
        if let Some(session) = &self.session {
            drop(session.note_read(items.iter().filter_map(watched).collect()));
        }
    }
}
