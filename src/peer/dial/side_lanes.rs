//! Opens more connections on a long link while small batches keep waiting for each other.
//!
//! A lane has one batch out at a time, so with several callers each call would wait for a receipt at
//! every hop. Side lanes take turns at even intervals, which cuts that wait to a part of a round trip.
//! A lane closes when it has had nothing to carry for one keep-alive.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use url::Url;

use super::{Collected, Dialler, GREETING_TIMEOUT};
use crate::engine::forward::Loss;
use crate::envelope::hop::Operation;
use crate::model::{Batch, ItemKind, Lane, Parts, Receipt, Token};
use crate::net::client::{Client, Settings};
use crate::peer::Line;
use crate::peer::sharing::Shared;
use crate::peer::trial::Trial;

/// On a shorter link, waiting for a receipt costs less than another connection would.
const LONG_TRIP: Duration = Duration::from_millis(20);
/// A lane costs a handshake, so one opens only after so many batches in a row have had to wait.
const WAITS_FOR_A_LANE: u32 = 3;

/// What a batch carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    Nothing,
    OnlyControlItems,
    Messages,
}

impl Load {
    pub fn of(batch: &Batch<Parts>) -> Self {
        if batch.items.iter().any(|item| item.label.kind == ItemKind::Message) {
            Self::Messages
        } else if batch.items.is_empty() {
            Self::Nothing
        } else {
            Self::OnlyControlItems
        }
    }
}

pub struct SideLanes<'a> {
    dialler: &'a Dialler<'a>,
    url: &'a Url,
    settings: &'a Settings,
    shared: &'a tokio::sync::Mutex<Option<Shared>>,
    /// The quickest answer to a `Forward`.
    round_trip: Mutex<Option<Duration>>,
    outward: Direction,
    inward: Direction,
}

/// The side lanes that carry batches one way.
#[derive(Default)]
struct Direction {
    waits_in_a_row: Mutex<u32>,
    wants_a_lane: Notify,
    /// When the latest lane has its turn.
    last_turn: Mutex<Option<Instant>>,
}

impl<'a> SideLanes<'a> {
    pub fn new(
        dialler: &'a Dialler<'a>,
        url: &'a Url,
        settings: &'a Settings,
        shared: &'a tokio::sync::Mutex<Option<Shared>>,
    ) -> Self {
        Self {
            dialler,
            url,
            settings,
            shared,
            round_trip: Mutex::default(),
            outward: Direction::default(),
            inward: Direction::default(),
        }
    }

    /// A lane was ready for this batch at `asked`, and had it at `sent`. Its receipt has just come.
    pub fn note_forwarded(&self, load: Load, asked: Instant, sent: Instant) {
        let trip = sent.elapsed();
        let mut quickest = self.round_trip.lock();
        *quickest = Some(quickest.map_or(trip, |quickest| quickest.min(trip)));
        drop(quickest);
        self.note(&self.outward, load, asked.elapsed());
    }

    pub fn note_collected(&self, collected: &Collected) {
        self.note(&self.inward, collected.load, collected.took);
    }

    /// A batch that took hardly more than a round trip was already waiting for its lane. It was also
    /// small for the link, so another lane would have brought it sooner.
    fn note(&self, direction: &Direction, load: Load, took: Duration) {
        let round_trip = self.round_trip();
        if load != Load::Messages || round_trip < LONG_TRIP {
            return;
        }
        let mut waits = direction.waits_in_a_row.lock();
        *waits = if took < round_trip + self.interval() { *waits + 1 } else { 0 };
        if *waits >= WAITS_FOR_A_LANE {
            *waits = 0;
            direction.wants_a_lane.notify_one();
        }
    }

    fn round_trip(&self) -> Duration {
        self.round_trip.lock().unwrap_or_default()
    }

    fn interval(&self) -> Duration {
        self.round_trip() / u32::from(Lane::COUNT)
    }

    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = self.open_lanes(&self.outward, |line| self.keep_forwarding(line)) => never,
            never = self.open_lanes(&self.inward, |line| self.keep_collecting(line)) => never,
        }
    }

    async fn open_lanes<Work: Future<Output = anyhow::Result<()>>>(
        &self,
        direction: &Direction,
        work: impl Fn(Line) -> Work,
    ) -> Infallible {
        let Dialler { link, side_lanes: trial, .. } = self.dialler;
        let mut free = Vec::from_iter(Lane::sides().rev());
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                () = direction.wants_a_lane.notified() => {
                    // A link with a `rate` is short of bytes, and small batches cost more of those.
                    if link.rate.is_none() && trial.lock().allows() && let Some(lane) = free.pop() {
                        let work = work(Line { neighbour: link.to.clone(), lane });
                        open.push(async move { (lane, work.await) });
                    }
                }
                Some((lane, ended)) = open.next() => {
                    free.push(lane);
                    if let Err(error) = ended {
                        let cause = format!("{error:#}");
                        tracing::debug!(neighbour = %link.to, ?cause, "a side lane has failed");
                        trial.lock().fail();
                    }
                }
            }
        }
    }

    /// Connects with an empty batch, so that no message waits for a handshake.
    async fn connect(&self, line: &Line) -> anyhow::Result<Client> {
        let mut client = Client::new(self.settings.clone());
        let nothing = Operation::Forward(Batch::of(Token::default(), Vec::new()));
        let request = self.dialler.write(line, nothing);
        let answer = self.dialler.exchange(&mut client, self.url, request).await?;
        ensure!(answer.lane == line.lane, "the neighbour has no side lanes");
        *self.dialler.side_lanes.lock() = Trial::Passed;
        client.settings.timeout = self.dialler.link.keepalive + GREETING_TIMEOUT;
        Ok(client)
    }

    async fn await_turn(&self, direction: &Direction) {
        let now = Instant::now();
        let turn = {
            let mut last = direction.last_turn.lock();
            let turn = last.map_or(now, |last| now.max(last + self.interval()));
            *last.insert(turn)
        };
        tokio::time::sleep_until(turn.into()).await;
    }

    async fn keep_forwarding(&self, line: Line) -> anyhow::Result<()> {
        let Dialler { peers, link, limit, .. } = self.dialler;
        let mut client = self.connect(&line).await?;
        let mut receipt = None::<Receipt>;
        loop {
            self.await_turn(&self.outward).await;
            let confirmed = receipt.as_ref().map(|receipt| receipt.batch);
            let own = self.shared.lock().await.map(|it| it.own);
            let most_bytes = limit.lock().in_force().batch_bytes;
            let (turn, asked) = (line.new_turn(), Instant::now());
            let batch =
                peers.next_batch(&link.to, turn, receipt, link.keepalive, most_bytes, own).await?;
            let (load, sent) = (Load::of(&batch), Instant::now());
            // New bulletins must go first, and only the main lane shares them.
            let may_go = load != Load::Nothing && (own.is_none() || own == peers.generation());
            let forwarded = match may_go {
                true => self.dialler.forward(&line, &mut client, self.url, batch, confirmed).await,
                false => Ok(None),
            };
            if !matches!(forwarded, Ok(Some(_))) {
                let loss = Loss { cause: "the lane has closed".into(), retry_in: None };
                peers.links.lose_link(link.to.clone(), Some(turn), loss).await?;
                return forwarded.map(drop);
            }
            receipt = forwarded?;
            self.note_forwarded(load, asked, sent);
        }
    }

    async fn keep_collecting(&self, line: Line) -> anyhow::Result<()> {
        let mut client = self.connect(&line).await?;
        let wait = self.dialler.link.keepalive;
        let mut receipt = None;
        loop {
            self.await_turn(&self.inward).await;
            let far = self.shared.lock().await.map(|it| it.far);
            let answer = self.dialler.collect(&line, &mut client, self.url, wait, far, receipt);
            let Some(collected) = answer.await?.filter(|it| it.load != Load::Nothing) else {
                return Ok(());
            };
            self.note_collected(&collected);
            receipt = Some(collected.receipt);
        }
    }
}
