//! Lets only one process at a time dial under a neighbour's name.
//!
//! A restart, a standby and a second machine all show as a new process. They differ in whether the old
//! one still lives. So the node ends the old one's long poll, and sees whether it calls again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::envelope::hop::{Instance, Operation};
use crate::model::NodeName;
use crate::net::Socket;

/// How long a process has to show that it lives. One whose connection has closed gets less.
const TIME_TO_ANSWER: Duration = Duration::from_secs(3);
const TIME_TO_REDIAL: Duration = Duration::from_millis(500);
/// One call may have been on its way when its process died.
const CALLS_THAT_PROVE_LIFE: u64 = 3;
/// A second machine gets the name only once the first has been gone for this long, so that a restart
/// of the first does not hand it over.
const TIME_TO_RESTART: Duration = Duration::from_secs(20);
/// The holder is challenged no more often than this for a machine that has been refused.
const BETWEEN_CHALLENGES: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Seats(Mutex<BTreeMap<NodeName, Arc<Seat>>>);

#[derive(Default)]
struct Seat {
    state: Mutex<State>,
    /// It counts the holder's long polls.
    polls: watch::Sender<u64>,
    /// While it is set, a long poll is answered at once.
    challenge: watch::Sender<bool>,
    one_challenger: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    holder: Option<Holder>,
    rival: Option<Rival>,
}

struct Holder {
    instance: Instance,
    address: String,
    /// The connection of its latest long poll.
    socket: Socket,
    gone_since: Option<Instant>,
}

/// A process that dialled while the holder lived.
struct Rival {
    instance: Instance,
    cause: String,
    challenged: Instant,
}

pub struct Refused {
    pub cause: String,
    pub is_a_second_machine: bool,
}

enum Verdict {
    Lives,
    IsGone,
    /// Bytes still move on its connection, so it may be in the middle of a batch.
    IsBusy,
}

/// Ends a challenge even if its challenger's request is dropped.
struct Challenge<'a>(&'a Seat);

impl Drop for Challenge<'_> {
    fn drop(&mut self) {
        self.0.challenge.send_replace(false);
    }
}

impl Seats {
    fn seat(&self, neighbour: &NodeName) -> Arc<Seat> {
        self.0.lock().entry(neighbour.clone()).or_default().clone()
    }

    pub async fn is_challenged(&self, neighbour: &NodeName) {
        let mut challenge = self.seat(neighbour).challenge.subscribe();
        drop(challenge.wait_for(|is_on| *is_on).await);
    }

    pub fn note_hang_up(&self, neighbour: &NodeName, socket: &Socket) {
        if let Some(holder) =
            self.seat(neighbour).state.lock().holder.as_mut().filter(|it| it.socket.is(socket))
        {
            holder.gone_since = Some(Instant::now());
        }
    }

    /// Only the process that has the main lane may open others.
    pub fn is_held_by(&self, neighbour: &NodeName, instance: Option<Instance>) -> bool {
        let holder = self.seat(neighbour).state.lock().holder.as_ref().map(|it| it.instance);
        holder.is_some() && holder == instance
    }

    pub async fn admit(
        &self,
        neighbour: &NodeName,
        instance: Instance,
        socket: &Socket,
        operation: &Operation,
    ) -> Result<(), Refused> {
        let seat = self.seat(neighbour);
        if seat.is_the_holders(instance, socket, operation) {
            return Ok(());
        }
        let _turn = seat.one_challenger.lock().await;
        if seat.is_the_holders(instance, socket, operation) {
            return Ok(());
        }
        let verdict = match seat.known_verdict(instance) {
            Some(verdict) => verdict,
            None => seat.challenge().await,
        };
        let newcomer = Holder {
            instance,
            address: address_of(socket, operation),
            socket: socket.clone(),
            gone_since: None,
        };
        seat.state.lock().decide(neighbour, newcomer, verdict)
    }
}

impl Seat {
    fn is_the_holders(&self, instance: Instance, socket: &Socket, operation: &Operation) -> bool {
        let mut state = self.state.lock();
        let Some(holder) = state.holder.as_mut().filter(|it| it.instance == instance) else {
            return false;
        };
        if let Operation::Collect { .. } = operation {
            (holder.socket, holder.gone_since) = (socket.clone(), None);
            self.polls.send_modify(|polls| *polls += 1);
        }
        true
    }

    fn known_verdict(&self, newcomer: Instance) -> Option<Verdict> {
        let State { holder, rival } = &mut *self.state.lock();
        if holder.as_ref().is_none_or(|holder| holder.gone_since.is_some()) {
            return Some(Verdict::IsGone);
        }
        let rival = rival.as_mut().filter(|rival| rival.instance == newcomer)?;
        if rival.challenged.elapsed() < BETWEEN_CHALLENGES {
            return Some(Verdict::Lives);
        }
        rival.challenged = Instant::now();
        None
    }

    async fn challenge(&self) -> Verdict {
        let socket = || self.state.lock().holder.as_ref().map(|holder| holder.socket.clone());
        let is_closed = socket().is_none_or(|socket| socket.closed.is_cancelled());
        let mut patience = if is_closed { TIME_TO_REDIAL } else { TIME_TO_ANSWER };
        let mut polls = self.polls.subscribe();
        let enough = *polls.borrow_and_update() + CALLS_THAT_PROVE_LIFE;
        self.challenge.send_replace(true);
        let _challenge = Challenge(self);
        while timeout(patience, polls.changed()).await.is_ok() {
            if *polls.borrow_and_update() >= enough {
                return Verdict::Lives;
            }
            patience = TIME_TO_ANSWER;
        }
        match socket().filter(|it| !it.closed.is_cancelled() && it.idle_time() < TIME_TO_ANSWER / 2)
        {
            Some(_) => Verdict::IsBusy,
            None => Verdict::IsGone,
        }
    }
}

impl State {
    fn decide(
        &mut self,
        name: &NodeName,
        newcomer: Holder,
        verdict: Verdict,
    ) -> Result<(), Refused> {
        let known = self.rival.as_ref().filter(|rival| rival.instance == newcomer.instance);
        let refuse =
            |rival: &Rival| Err(Refused { cause: rival.cause.clone(), is_a_second_machine: true });
        match (verdict, &mut self.holder, known) {
            (Verdict::Lives, _, Some(rival)) => return refuse(rival),
            (Verdict::Lives, Some(holder), None) => {
                let cause = format!(
                    "two machines run as `{name}`: the one at {} has the link, and the one at {} is refused; stop one of them",
                    holder.address, newcomer.address
                );
                return refuse(self.rival.insert(Rival {
                    instance: newcomer.instance,
                    cause,
                    challenged: Instant::now(),
                }));
            }
            (Verdict::IsBusy, ..) => {
                let cause = format!("another process of `{name}` may still be using the link");
                return Err(Refused { cause, is_a_second_machine: false });
            }
            (Verdict::IsGone, Some(holder), Some(rival)) => {
                if holder.gone_since.get_or_insert_with(Instant::now).elapsed() < TIME_TO_RESTART {
                    return refuse(rival);
                }
                self.rival = None;
            }
            _ => {}
        }
        self.holder = Some(newcomer);
        Ok(())
    }
}

fn address_of(socket: &Socket, operation: &Operation) -> String {
    let from = socket.peer_address().map_or("an unknown address".into(), |it| it.to_string());
    match operation {
        Operation::Collect { listen: Some(listen), .. } => {
            format!("{from} (which listens on {listen})")
        }
        _ => from,
    }
}
