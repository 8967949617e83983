//! Takes a fixture's steps in order, and gathers what became of each request.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indicatif::ProgressBar;
use tokio::time::Instant;
use uuid::Uuid;

use super::fixture::{Action, Fixture, Request, Step, StepSource};
use super::judge::{Arrived, Observed};
use super::stage::Stage;
use super::{Connect, Settings};
use crate::client::{Client, Posted};
use crate::envelope::hop::{Hop, Operation};
use crate::envelope::transfer;
use crate::harness::within;
use crate::model::{Address, Extent, MessageId, Payload, Role};
use crate::recording::{Capture, StepKeys};
use crate::soap::digest::ContentDigest;
use crate::soap::inspect::inspect;
use crate::topology::EndpointMode;

pub enum Venue<'a> {
    Stage(Box<Stage>),
    Live(&'a Connect),
}

pub struct Player<'a> {
    venue: Venue<'a>,
    settings: &'a Settings,
    /// Each sender has a client. A live node has one for all.
    clients: HashMap<Option<Address>, Client>,
    /// Sets this replay's ids apart from those that a live node has seen.
    run: Uuid,
}

struct Sent {
    sender: Option<Address>,
    to: Option<Address>,
    /// A request has one message, unless it was a hop.
    messages: Vec<(MessageId, Payload)>,
    observed: Observed,
}

impl<'a> Player<'a> {
    pub fn new(venue: Venue<'a>, settings: &'a Settings) -> Self {
        Self { venue, settings, clients: HashMap::new(), run: Uuid::new_v4() }
    }

    /// Gives what became of each request, by the index of its step.
    pub async fn play(
        mut self,
        fixture: &Fixture,
        progress: &ProgressBar,
    ) -> anyhow::Result<BTreeMap<usize, Observed>> {
        let needs_stage = |step: &&Step| !matches!(&step.action, Action::Post(request) if request.source != StepSource::Neighbour);
        if let (Venue::Live(_), Some(step)) = (&self.venue, fixture.steps.iter().find(needs_stage))
        {
            bail!("{}: with --live, a step can only send or call", step.place);
        }
        let start = Instant::now();
        let mut sent = BTreeMap::new();
        for (index, Step { place, keys, action }) in fixture.steps.iter().enumerate() {
            if let Some((at, speed)) = keys.at.zip(self.settings.speed) {
                tokio::time::sleep_until(start + at.div_f64(speed)).await;
            }
            if let Action::Post(request) = action {
                sent.insert(index, self.post(request, keys).await.with_context(|| place.clone())?);
                progress.inc(1);
            } else if let Venue::Stage(stage) = &mut self.venue {
                stage.apply(action).await.with_context(|| place.clone())?;
                self.clients.clear();
            }
        }
        if let Venue::Stage(stage) = &mut self.venue {
            stage.heal().await.with_context(|| fixture.folder.display().to_string())?;
            gather_arrivals(stage, fixture, &mut sent);
        }
        for (index, sent) in &mut sent {
            self.ask_the_origin(&fixture.steps[*index], sent)
                .await
                .with_context(|| fixture.steps[*index].place.clone())?;
        }
        Ok(sent.into_iter().map(|(index, sent)| (index, sent.observed)).collect())
    }

    fn client(&mut self, sender: &Option<Address>) -> anyhow::Result<&mut Client> {
        if !self.clients.contains_key(sender) {
            let client = match (&self.venue, sender) {
                (Venue::Stage(stage), Some(sender)) => stage.network.client_as(sender)?,
                (Venue::Live(connect), _) => connect()?,
                (Venue::Stage(_), None) => bail!("the request has no sender"),
            };
            self.clients.insert(sender.clone(), client);
        }
        self.clients.get_mut(sender).context("there is no client")
    }

    async fn post(&mut self, request: &Request, keys: &StepKeys) -> anyhow::Result<Sent> {
        let mut sent =
            Sent { sender: None, to: None, messages: Vec::new(), observed: Observed::default() };
        let (path, sender) = match request.source {
            StepSource::Application(mode) => {
                let (path, to) = Self::address(request, keys, mode)?;
                if let Venue::Stage(stage) = &self.venue {
                    sent.sender = Some(stage.sender(keys, to.as_ref(), &path)?);
                }
                sent.to = to;
                let path = match keys.accept {
                    Some(accept) => format!(
                        "{path}{}accept={accept}",
                        if path.contains('?') { '&' } else { '?' }
                    ),
                    None => path,
                };
                (path, sent.sender.clone())
            }
            StepSource::Neighbour => {
                let hop = Hop::read(&request.capture.payload)?;
                sent.messages = messages_in(hop.operation)?;
                ("/link".into(), Some(Address::new(&crate::model::Name::anonymous(), &hop.to)))
            }
        };
        if let Venue::Stage(stage) = &self.venue {
            stage.stand_in.script().current.clone_from(&request.answer);
        }
        let wait = self.settings.timeout;
        let capture = self.prepare(&request.capture, keys);
        let Posted { id, answer, problem } =
            self.client(&sender)?.post_capture(&path, &keys.options(), &capture, wait).await?;
        sent.messages.extend(id.map(|id| (id, request.capture.payload.clone())));
        if let Venue::Stage(stage) = &self.venue {
            stage
                .stand_in
                .script()
                .answers
                .extend(sent.messages.iter().map(|(id, _)| (*id, request.answer.clone())));
        }
        sent.observed.reply = (problem.is_none()
            && request.source == StepSource::Application(EndpointMode::Call))
        .then_some(answer);
        sent.observed.fault = problem;
        Ok(sent)
    }

    /// Fits a request for a live node. What is a duplicate within the fixture still is one.
    fn prepare(&self, capture: &Capture, keys: &StepKeys) -> Capture {
        const KEY: &str = "Idempotency-Key";
        let mut capture = capture.clone();
        if let Venue::Live(_) = self.venue {
            let own =
                capture.headers.extract_if(.., |(name, _)| name.eq_ignore_ascii_case(KEY)).last();
            let key = own.map(|(_, key)| key).filter(|key| !key.is_empty()).or_else(|| {
                inspect(&capture.payload).ok()?.addressing.message_id?;
                let mut digest = ContentDigest::begin(&capture.payload, Extent::Whole);
                digest.add(format!("{:?} {:?} {}", keys.options(), capture.headers, capture.start));
                Some(STANDARD.encode(digest.finish().whole))
            });
            capture.headers.extend(key.map(|key| (KEY.into(), format!("{}-{key}", self.run))));
            // A real service would take a mask for a session or a tenant.
            capture.headers.retain(|(_, value)| !crate::recording::is_masked(value));
        }
        capture
    }

    /// The path to post to, and the address that it stands for unless it is an endpoint's.
    fn address(
        request: &Request,
        keys: &StepKeys,
        mode: EndpointMode,
    ) -> anyhow::Result<(String, Option<Address>)> {
        if let Some(to) = &keys.to {
            return Ok((format!("/{mode}/{}/{}", to.node, to.name), Some(to.clone())));
        }
        let path = keys
            .path
            .clone()
            .or_else(|| request.capture.posted_to())
            .context("it has no address; give --to, or `to` in fixture.toml")?;
        let to = match Vec::from_iter(path.split(['/', '?']))[..] {
            ["", "send" | "call", node, name, ..] => format!("{name}@{node}").parse().ok(),
            _ => None,
        };
        Ok((path, to))
    }

    async fn ask_the_origin(&mut self, step: &Step, sent: &mut Sent) -> anyhow::Result<()> {
        let (Action::Post(request), [(id, _)]) = (&step.action, &sent.messages[..]) else {
            return Ok(());
        };
        if request.source == StepSource::Neighbour {
            return Ok(());
        }
        let timeout = self.settings.timeout;
        let is_live = matches!(self.venue, Venue::Live(_));
        let client = self.client(&sent.sender)?;
        let mut state = serde_json::Value::Null;
        // A live node cannot be watched until it is calm, so an expected dead letter is waited for.
        let awaits_dead_letter = is_live && request.expect.dead_letter.is_some();
        let has_ended = async || {
            state = client.state(*id).await?;
            let is_early = state["state"] == "in-transit"
                || (awaits_dead_letter && state["state"] != "dead-lettered");
            Ok(!is_early
                && (request
                    .expect
                    .outcome
                    .is_none_or(|outcome| outcome == crate::model::Outcome::Pending)
                    || state["outcome"] != "pending"))
        };
        let waited = within(timeout, "the message to arrive", has_ended).await;
        sent.observed.is_unconfirmed =
            waited.is_err() && (state.is_null() || state["state"] == "in-transit");
        let word = |key: &str| state[key].as_str().unwrap_or("");
        sent.observed.dead_letter =
            word("cause").parse().ok().map(|cause| (cause, word("reason").to_owned()));
        sent.observed.outcome = word("outcome").parse().ok().map(|outcome| {
            (outcome, state["condition"]["reason"].as_str().unwrap_or("").to_owned())
        });
        Ok(())
    }
}

fn messages_in(operation: Operation) -> anyhow::Result<Vec<(MessageId, Payload)>> {
    let Operation::Forward(batch) = operation else { bail!("only a Forward can be replayed") };
    let mut messages = Vec::new();
    for item in batch.items {
        anyhow::ensure!(
            item.cargo.form == crate::model::Form::Plain,
            "it is sealed for the keys of another network; `inspect` can open it"
        );
        for message in transfer::read(item.cargo)?.content.messages() {
            if matches!(message.header.role, Role::OneWay | Role::Request { .. }) {
                messages.push((message.id, message.payload.clone()));
            }
        }
    }
    Ok(messages)
}

fn gather_arrivals(stage: &Stage, fixture: &Fixture, sent: &mut BTreeMap<usize, Sent>) {
    let mut by_id = HashMap::new();
    for (index, sent) in sent.iter_mut() {
        sent.messages.iter().for_each(|(id, payload)| {
            by_id.entry(*id).or_insert_with(Vec::new).push((*index, payload.clone()))
        });
        let is_watched =
            |to: &Address| stage.topology.queue(to).is_some() && !stage.unread.contains(to);
        sent.observed.must_reach = sent.to.clone().filter(is_watched);
        sent.observed.arrivals = Some(Vec::new());
    }
    let mut last_numbers = HashMap::new();
    for arrival in std::mem::take(&mut stage.stand_in.script().arrivals) {
        // Several steps have one id if they repeat the sender's own. Each is held against what came.
        let Some(steps @ [(first, _), ..]) = by_id.get(&arrival.id).map(Vec::as_slice) else {
            continue;
        };
        let position = arrival.id.position;
        let is_ordered = fixture.steps[*first].keys.delay.is_none()
            && sent[first].to.as_ref().is_none_or(|to| *to == arrival.queue);
        let is_overtaken = is_ordered
            && last_numbers.insert((position.stream, arrival.queue.clone()), position.number)
                > Some(position.number);
        let is_rewritten =
            stage.topology.queue(&arrival.queue).is_some_and(|queue| !queue.rewrite.is_empty());
        for (index, as_sent) in steps {
            let arrived = Arrived {
                queue: arrival.queue.clone(),
                payload: arrival.payload.clone(),
                as_sent: as_sent.clone(),
                is_overtaken,
                is_rewritten,
            };
            sent.entry(*index)
                .and_modify(|sent| sent.observed.arrivals.get_or_insert_default().push(arrived));
        }
    }
}
