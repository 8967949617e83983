//! Messages that wait for a signature together share one, if they are from one sender.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, oneshot};

use super::ActiveConfig;
use crate::model::{Address, Payload};
use crate::security::{Unsigned, VerifyError};

/// Each of them lengthens all the others by 270 bytes.
const MAX_SHARERS: usize = 20;

/// Messages can share a signature only if they have these in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Parties {
    pub sender: Address,
    /// Each sharer shows a digest of the others, from which a guess at their text could be checked.
    /// So unless they are encrypted, they must all be meant for this one address.
    pub in_clear_for: Option<Address>,
}

type Waiting = BTreeMap<Parties, Vec<(Unsigned, oneshot::Sender<Result<Payload, VerifyError>>)>>;

pub struct Signing {
    waiting: Mutex<Waiting>,
    signers: Semaphore,
}

impl Default for Signing {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { waiting: Mutex::default(), signers: Semaphore::new(cores.div_ceil(2)) }
    }
}

impl Signing {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock()
    }
}

impl ActiveConfig {
    pub async fn sign(
        self: &Arc<Self>,
        parties: Parties,
        message: Unsigned,
    ) -> Result<Payload, VerifyError> {
        let config = self.clone();
        let (requester, signed) = oneshot::channel();
        self.signing.waiting().entry(parties.clone()).or_default().push((message, requester));
        // A task, since it may be signing for others when this request is given up.
        tokio::spawn(async move { config.sign_waiting(parties).await });
        signed.await.map_err(VerifyError::new)?
    }

    async fn sign_waiting(self: &Arc<Self>, parties: Parties) {
        let _signer = self.signing.signers.acquire().await;
        let Some(mut first) = self.signing.waiting().remove(&parties) else { return };
        if first.len() > MAX_SHARERS {
            let rest = first.split_off(MAX_SHARERS);
            self.signing.waiting().entry(parties.clone()).or_default().splice(..0, rest);
        }
        let config = self.clone();
        let (messages, requesters): (Vec<_>, Vec<_>) = first.into_iter().unzip();
        // A signature takes milliseconds, in which a worker would serve nobody else.
        let _ = tokio::task::spawn_blocking(move || {
            let signed =
                config.keys().and_then(|keys| keys.sign_together(&parties.sender, messages));
            for (place, requester) in requesters.into_iter().enumerate() {
                let _ = requester.send(
                    signed
                        .as_ref()
                        .map(|payloads| payloads[place].clone())
                        .map_err(VerifyError::clone),
                );
            }
        })
        .await;
    }
}
