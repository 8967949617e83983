//! Changes the keys in force: by a reload, or by what other nodes tell.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{MutexGuard, watch};

use super::{ActiveConfig, Service};
use crate::model::{Bulletin, Refusal, Subject};
use crate::security::{BulletinSource, Keyring};

/// Two processes that both claim to be this node outbid each other no faster.
const BETWEEN_ANNOUNCEMENTS: Duration = Duration::from_secs(1);

/// A configuration with the bulletins in the store. Nothing else changes the keys while it exists.
pub struct Prepared<'a> {
    pub config: ActiveConfig,
    _changing: MutexGuard<'a, ()>,
}

impl Service {
    pub async fn prepare(&self, mut config: ActiveConfig) -> Result<Prepared<'_>, Refusal> {
        let changing = self.changing.lock().await;
        if let Some(loaded) = config.rights.keys.clone() {
            let stored = self.node.run(|core| core.links().bulletins()).await?;
            let keys = loaded
                .learn(stored.values().cloned().collect(), BulletinSource::Store)
                .0
                .map_or(loaded, Arc::new);
            // A full disk must not keep a node from starting. The next start or reload tries again.
            drop(
                self.keep(&keys, |subject, it| stored.get(&subject.to_string()) != Some(it)).await,
            );
            config.rights.keys = Some(keys);
        }
        Ok(Prepared { config, _changing: changing })
    }

    /// Whatever is asked after this call is judged by the new rules.
    pub fn reconfigure(
        &self,
        Prepared { config, _changing }: Prepared,
    ) -> impl Future<Output = ()> + use<> {
        let rights = config.rights.clone();
        // No commit can undo this: the core keeps its topology when it goes back to the disk.
        let reconfigured = self.node.run(|core| core.reconfigure(rights));
        self.configs.send_replace(config.into());
        async { reconfigured.await.unwrap_or(()) }
    }

    /// What is believed is on disk, and in force, when this returns.
    pub async fn learn(&self, bulletins: Vec<Bulletin>) -> Result<(), Refusal> {
        if bulletins.is_empty() {
            return Ok(());
        }
        let changing = self.changing.lock().await;
        let mut config = ActiveConfig::clone(&self.config());
        let Some(old) = config.rights.keys.take() else { return Ok(()) };
        let (new, refused) = old.learn(bulletins, BulletinSource::Neighbour);
        for cause in refused {
            self.audit.record("bulletin-refused", "", &cause);
            tracing::warn!(cause = ?cause.to_string(), "refused a bulletin");
        }
        let Some(new) = new else { return Ok(()) };
        let me = Subject::Node(self.me.clone());
        if new.directory().get(&me).is_some_and(|own| Some(own) != old.directory().get(&me)) {
            tracing::warn!(
                "other keys were announced in this node's name; announcing its own again"
            );
            tokio::time::sleep(BETWEEN_ANNOUNCEMENTS).await;
        }
        // A revocation counts even if the disk is full.
        let kept = self
            .keep(&new, |subject, bulletin| old.directory().get(subject) != Some(bulletin))
            .await;
        config.rights.keys = Some(new.into());
        self.reconfigure(Prepared { config, _changing: changing }).await;
        kept
    }

    async fn keep(
        &self,
        keys: &Keyring,
        is_new: impl Fn(&Subject, &Bulletin) -> bool,
    ) -> Result<(), Refusal> {
        let new =
            keys.directory().bulletins().filter(|(subject, bulletin)| is_new(subject, bulletin));
        let new =
            Vec::from_iter(new.map(|(subject, bulletin)| (subject.clone(), bulletin.clone())));
        if new.is_empty() {
            return Ok(());
        }
        let subjects =
            Vec::from_iter(new.iter().take(20).map(|(subject, _)| subject.to_string())).join(" ");
        tracing::info!(count = new.len(), subjects, "has new certificates or revocation lists");
        let obsolete = keys.directory().obsolete().cloned().collect();
        self.node.run(|core| core.links().keep_bulletins(new, obsolete)).await
    }

    pub fn configs(&self) -> watch::Receiver<Arc<ActiveConfig>> {
        self.configs.subscribe()
    }
}
