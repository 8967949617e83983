//! Decides when a destination is asked what it has.

use super::{Outbox, PROBES};
use crate::engine::transfer::Context;
use crate::model::{ItemKind, StreamId, Timestamp};

impl Outbox {
    /// Restarts every back-off, for when the way may have opened or changed.
    pub fn probe_soon(&mut self, now: Timestamp) {
        self.ask_soon(now);
        for id in self.probed() {
            self.streams.entry(id).and_modify(|stream| stream.live.fruitless_probes = 0);
            self.probe_by(now + PROBES.first, id);
        }
    }

    fn probed(&self) -> Vec<StreamId> {
        self.unsettled.values().chain(self.audits.keys()).copied().collect()
    }

    pub(super) fn probe_by(&mut self, at: Timestamp, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        for next in [&mut stream.live.probe_at, &mut self.next_probe] {
            *next = Some(next.map_or(at, |next| next.min(at)));
        }
    }

    pub(super) fn send_probes(&mut self, context: &mut Context) {
        self.next_probe = None;
        for id in self.probed() {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            if stream.live.probe_at.is_none_or(|at| at <= context.now) {
                // An answer goes ahead of the backlog, for which a restored node may have no room.
                let is_an_answer = stream.live.question.is_some();
                let through = if is_an_answer { stream.released } else { stream.last };
                context.send_empty(stream.heading(id), ItemKind::Probe, through);
                stream.live.fruitless_probes += 1;
                let wait = PROBES.wait(stream.live.fruitless_probes, &mut self.rng);
                stream.live.probe_at = Some(context.now + wait);
            }
            self.next_probe = self.next_probe.into_iter().chain(stream.live.probe_at).min();
        }
    }
}
