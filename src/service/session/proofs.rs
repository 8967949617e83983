//! Signs the proofs that this node owes, and gives senders theirs.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use sha2::{Digest, Sha256};

use super::Session;
use crate::engine::{Delivery, WakeKey};
use crate::model::{Address, MAX_DURATION, Message, MessageId, NodeName, Refusal, Statement};

/// Each of them lengthens the others' proofs by 270 bytes.
const MAX_SHARERS: usize = 32;
const RETRY_AFTER: Duration = Duration::from_secs(1);

impl Session {
    pub async fn proof(
        &self,
        id: MessageId,
        queue: Option<Address>,
    ) -> Result<Option<String>, Refusal> {
        self.run(move |core, caller| core.archive().proof(caller, id, queue)).await
    }

    pub(in crate::service) async fn sign_proofs(self) {
        loop {
            if let Err(refusal) = self.sign_some().await {
                drop(self.service.node.run(move |core| {
                    core.overview()
                        .note_trouble(format!("proofs of delivery wait to be signed: {refusal}"))
                }));
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn sign_some(&self) -> Result<(), Refusal> {
        let due = self.service.node.wait(WakeKey::Proofs, MAX_DURATION, |core| {
            Some(core.archive().unsigned_proofs()).filter(|due| !due.is_empty())
        });
        let Ok(Some(due)) = due.await else {
            tokio::time::sleep(RETRY_AFTER).await;
            return Ok(());
        };
        let config = self.service.config();
        let mut numbers = Vec::new();
        let mut by_origin = BTreeMap::<NodeName, Vec<_>>::new();
        config.keys()?;
        for (number, mut delivery, time, result) in due {
            let digest = self.digest(&mut delivery).await;
            let Message { id, header, .. } = delivery.message;
            match digest {
                Ok(sha256) => {
                    by_origin.entry(header.sender.node.clone()).or_default().push(Statement {
                        id,
                        address: header.addressed().clone(),
                        sender: header.sender,
                        queue: header.to,
                        sha256,
                        time,
                        result,
                    })
                }
                Err(refusal @ Refusal::Unavailable(_)) => return Err(refusal),
                Err(refusal) => {
                    tracing::warn!(%id, cause = %refusal, "no proof can be given for a message that cannot be read")
                }
            }
            numbers.push(number);
        }
        let sign = move || {
            let batches = by_origin.iter().flat_map(|(origin, statements)| {
                statements.chunks(MAX_SHARERS).map(move |some| (origin, some))
            });
            batches
                .map(|(origin, some)| {
                    Ok((origin.clone(), some[0].id, config.keys()?.sign_statements(some)?))
                })
                .collect::<Result<Vec<_>, Refusal>>()
        };
        let signed = tokio::task::spawn_blocking(sign)
            .await
            .map_err(|error| Refusal::Unavailable(error.to_string()))??;
        self.service.node.run(move |core| core.send_proofs(&numbers, signed)).await
    }

    /// The digest of the bytes that the message's sender wrote.
    async fn digest(&self, delivery: &mut Delivery) -> Result<[u8; 32], Refusal> {
        delivery.check_intact()?;
        let config = self.service.config();
        let Message { header, payload, .. } = &mut delivery.message;
        if let Some(seal) = header.seal {
            *payload = config.keys()?.open(
                header,
                seal,
                payload,
                &config.rights.readers_here(header, &config.me),
                delivery.age,
            )?;
        }
        delivery.unpack()?;
        let mut digest = Sha256::new_with_prefix(&delivery.message.payload.body);
        if let Some(mut pages) = delivery.rest.take().map(|rest| self.unpacked(rest)) {
            while let Some(page) = pages.next().await.transpose()? {
                digest.update(page);
            }
        }
        Ok(digest.finalize().into())
    }
}
