//! Which of a service's URLs are away. Messages go to the first that is not, and only probes ask
//! after the others, so a server that is silent costs no message its time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::probe::Probe;
use crate::engine::queue::Judgement;
use crate::net::client::{Client, Settings};
use crate::topology::{HttpUrl, QueueSettings};

const BETWEEN_PROBES: Duration = Duration::from_secs(5);

/// Each URL has a place here, by its order in `deliver`.
#[derive(Clone)]
pub struct Standbys(Arc<Mutex<Vec<Option<Absence>>>>);

struct Absence {
    /// It is `None` while a probe is under way.
    next_probe: Option<Instant>,
    /// The answer to a probe that showed the outage, if one did.
    probe_got: Option<String>,
}

impl Standbys {
    pub fn new(urls: usize) -> Self {
        Self(Arc::new(Mutex::new((0..urls).map(|_| None).collect())))
    }

    /// The places in the order in which a message is to try them.
    pub fn in_order(&self) -> Vec<usize> {
        let absences = self.0.lock();
        let mut places = Vec::from_iter(0..absences.len());
        places.sort_by_key(|place| absences[*place].is_some());
        places
    }

    pub fn note_away(&self, place: usize, judgement: &Judgement) {
        let outage = judgement.outage.as_ref().filter(|outage| !outage.may_be_usual);
        let probe_got = outage.map(|outage| outage.probe_got.clone());
        let next_probe = Some(Instant::now() + BETWEEN_PROBES);
        if self.0.lock()[place].replace(Absence { next_probe, probe_got }).is_none() {
            let cause = crate::model::without_quotation(&judgement.cause);
            tracing::warn!(
                url = place + 1,
                cause,
                "a URL in `deliver` is away, so the next is tried"
            );
        }
    }

    pub fn note_back(&self, place: usize) {
        if self.0.lock()[place].take().is_some() {
            tracing::info!(url = place + 1, "a URL in `deliver` is back");
        }
    }

    /// Probes, in the background, those of these first URLs that are away and due.
    pub fn ask_after(
        &self,
        urls: &[HttpUrl],
        probe: impl Fn() -> Probe,
        client: &Settings,
        queue: &QueueSettings,
    ) {
        for (place, (absence, url)) in self.0.lock().iter_mut().zip(urls).enumerate() {
            let Some(Absence { next_probe, probe_got }) = absence else { continue };
            if next_probe.take_if(|at| *at <= Instant::now()).is_none() {
                continue;
            }
            let probe = probe().to(url.clone());
            let mut client = Client::new(client.clone());
            let (standbys, queue, outage) = (self.clone(), queue.clone(), probe_got.clone());
            tokio::spawn(async move {
                let echo = probe.send(&mut client, &queue).await.map(|probed| probed.echo);
                if echo.is_ok_and(|echo| !echo.is_outage && Some(echo.answer) != outage) {
                    standbys.note_back(place);
                } else if let Some(absence) = &mut standbys.0.lock()[place] {
                    absence.next_probe = Some(Instant::now() + BETWEEN_PROBES);
                }
            });
        }
    }
}
