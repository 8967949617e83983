//! Takes a benchmark's messages, and checks that each came once, in order and whole.

use anyhow::{Context, ensure};
use futures_util::future::OptionFuture;
use memchr::memmem;

use super::TIMEOUT;
use super::traffic::Traffic;
use crate::client::Client;
use crate::model::{Lease, Name, Payload};
use crate::soap::media::Media;
use crate::soap::mime::Multipart;
use crate::soap::xml::Writer;

const TAKEN_AT_ONCE: u32 = 1000;
const CHANGED: &str = "a message changed on its way";

pub struct Receiver {
    traffic: Traffic,
    /// How each message's media type and action stand in the response to a `Dequeue`.
    labels: String,
    /// The number that is due next from each sender.
    due: Vec<u32>,
    pub count: u32,
}

impl Receiver {
    pub fn of(traffic: &Traffic) -> Self {
        let Payload { content_type, soap_action, .. } = &traffic.template;
        let labels = Writer::document(|xml| {
            let _unclosed = xml
                .tag("payload")
                .optional("contentType", content_type.as_ref())
                .optional("soapAction", soap_action.as_ref());
        });
        Self { traffic: traffic.clone(), labels, due: (0..traffic.senders).collect(), count: 0 }
    }

    pub fn check(&mut self, payload: &Payload) -> anyhow::Result<()> {
        let Payload { content_type, soap_action, .. } = &self.traffic.template;
        ensure!(
            (content_type, soap_action) == (&payload.content_type, &payload.soap_action),
            CHANGED
        );
        self.check_body(&payload.body)
    }

    fn check_body(&mut self, body: &[u8]) -> anyhow::Result<()> {
        let number = self.traffic.number_of(body).context(CHANGED)?;
        let senders = self.traffic.senders;
        let due = &mut self.due[(number % senders) as usize];
        ensure!(number == *due, "message {number} arrived when {due} was due");
        (*due, self.count) = (number + senders, self.count + 1);
        Ok(())
    }

    /// It searches the envelope, since parsing it would take as much of the nodes' cores as a relay does.
    fn check_dequeued(&mut self, response: &Payload) -> anyhow::Result<Vec<Lease>> {
        let media = Media::parse(response.content_type.as_deref());
        let package = &response.body;
        let Multipart { root, attachments } = Multipart::parse(&media, package)
            .with_context(|| format!("only {} messages arrived", self.count))?;
        let envelope = str::from_utf8(&package[root.content])?;
        let starts_of = |text| memmem::find_iter(envelope.as_bytes(), text);
        ensure!(starts_of(&self.labels[..]).count() == attachments.len(), CHANGED);
        let lease = |at: usize| envelope[at..].split(['<', '>']).nth(2).unwrap_or("").parse();
        let leases = starts_of("<lease>").map(lease).collect::<Result<_, _>>()?;
        attachments.into_iter().try_for_each(|part| self.check_body(&package[part.content]))?;
        Ok(leases)
    }

    /// Consumes until `total` have come since the start. It checks and acknowledges one batch while
    /// it takes the next.
    pub async fn consume(
        &mut self,
        client: &mut Client,
        queue: &Name,
        total: u32,
    ) -> anyhow::Result<()> {
        let mut settler = client.another();
        let mut taken = None;
        while self.count < total {
            // It must not ask for more than are sure to come.
            let unasked =
                (total - self.count).saturating_sub(taken.as_ref().map_or(0, |(_, most)| *most));
            let most = unasked.min(TAKEN_AT_ONCE);
            let take = async {
                let next = (most > 0).then(|| client.dequeue_unread(queue, most, TIMEOUT, TIMEOUT));
                anyhow::Ok(OptionFuture::from(next).await.transpose()?.map(|unread| (unread, most)))
            };
            let settle = async {
                let Some((unread, _)) = taken else { return Ok(()) };
                // So that the next request is out before this answer is read.
                tokio::task::yield_now().await;
                Ok(settler.acknowledge(&self.check_dequeued(&unread)?).await?)
            };
            (taken, _) = tokio::try_join!(take, settle)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytesize::ByteSize;

    use super::super::envelopes::order;
    use super::*;
    use crate::envelope::queue::{Dequeue, Dequeued, Operation, Received};
    use crate::model::{Address, Encoding, Header, Message, Role};
    use crate::soap::Version;

    const LEASE: &str = "00000000000000ab.bench";

    fn dequeued(payloads: &[Payload]) -> Payload {
        let address: Address = "bench@hq".parse().unwrap();
        let header = Header::new(address.clone(), address, Role::OneWay, Duration::ZERO);
        let received = |payload: &Payload| Received {
            lease: LEASE.parse().unwrap(),
            delivery_count: 1,
            message: Message {
                id: "1-1-1".parse().unwrap(),
                header: header.clone().into(),
                payload: payload.clone(),
            }
            .into(),
        };
        let response = Dequeued { deliveries: payloads.iter().map(received).collect() };
        Dequeue::respond(&response, Version::V12, None, Encoding::Binary)
    }

    #[test]
    fn a_lost_repeated_or_changed_message_fails_the_run() {
        let traffic = Traffic::new(order(ByteSize::kib(1)), 2);
        let numbered =
            |numbers: &[u32]| Vec::from_iter(numbers.iter().map(|n| traffic.message(*n)));
        let sound = numbered(&[1, 0, 2, 3]);
        let leases = Receiver::of(&traffic).check_dequeued(&dequeued(&sound)).unwrap();
        assert_eq!(leases, vec![LEASE.parse().unwrap(); 4]);
        let mut receiver = Receiver::of(&traffic);
        assert!(sound.iter().all(|payload| receiver.check(payload).is_ok()));
        assert!(receiver.check_dequeued(&dequeued(&[])).is_err());

        for faulty in [
            numbered(&[0, 4]),
            numbered(&[0, 0]),
            vec![Traffic::new(order(ByteSize::kib(1)), 2).message(0)],
            vec![Payload { soap_action: None, ..traffic.message(0) }],
            vec![Payload { content_type: Some("text/xml".into()), ..traffic.message(0) }],
        ] {
            let mut receiver = Receiver::of(&traffic);
            assert!(faulty.iter().any(|payload| receiver.check(payload).is_err()));
            assert!(Receiver::of(&traffic).check_dequeued(&dequeued(&faulty)).is_err());
        }
    }
}
