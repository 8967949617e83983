//! Brings two neighbours' bulletins level. The side that dials leads, ahead of its other traffic.

use std::collections::VecDeque;

use anyhow::Context;

use super::Peers;
use crate::model::{Bulletin, Refusal, Sharing, Subject, Token};
use crate::security::Directory;

/// A request or an answer takes no further bulletin once it has this many bytes of them.
const PAGE_BYTES: usize = 48 * 1024;
const WANTED_AT_ONCE: usize = 256;

/// Each side's generation when they last shared.
#[derive(Clone, Copy)]
pub struct Shared {
    pub own: Token,
    pub far: Token,
}

fn state_of(directory: &Directory) -> Sharing {
    Sharing { digest: directory.digest(), generation: directory.generation(), ..Sharing::default() }
}

fn page(directory: &Directory, subjects: &mut VecDeque<Subject>) -> Vec<Bulletin> {
    let mut page = Vec::new();
    let mut bytes = 0;
    while bytes < PAGE_BYTES
        && let Some(subject) = subjects.pop_front()
    {
        page.extend(directory.get(&subject).inspect(|it| bytes += it.bytes()).cloned());
    }
    page
}

impl Peers {
    /// Gives the token that changes whenever this node's bulletins do. A node without keys has none.
    pub(super) fn generation(&self) -> Option<Token> {
        Some(self.service.config().keys().ok()?.directory().generation())
    }

    /// Waits until this node's bulletins are no longer of this generation. Given `None`, it waits for ever.
    pub(super) async fn generation_passes(&self, generation: Option<Token>) {
        let mut configs = self.service.configs();
        while generation.is_none() || self.generation() == generation {
            let _ = configs.changed().await;
        }
    }

    pub(super) async fn answer_sharing(&self, asked: Sharing) -> Result<Sharing, Refusal> {
        let is_opening = asked.bulletins.is_empty() && asked.wanted.is_empty();
        self.service.learn(asked.bulletins).await?;
        let config = self.service.config();
        let directory = config.keys()?.directory();
        let mut wanted = VecDeque::from(asked.wanted);
        let mut answer = Sharing { bulletins: page(directory, &mut wanted), ..state_of(directory) };
        answer.wanted = wanted.into();
        if is_opening && answer.digest != asked.digest {
            answer.index = directory
                .index()
                .map(|(subject, edition)| (subject.clone(), edition.clone()))
                .collect();
        }
        Ok(answer)
    }

    /// Exchanges the bulletins that either side lacks. `ask` sends one request, and gives `None` if a proxy
    /// finds it too large.
    pub(super) async fn share<F>(&self, mut ask: impl FnMut(Sharing) -> F) -> anyhow::Result<Shared>
    where
        F: Future<Output = anyhow::Result<Option<Sharing>>>,
    {
        let config = self.service.config();
        let directory = config.keys()?.directory();
        let far =
            ask(state_of(directory)).await?.context("a proxy refuses even the smallest request")?;
        let shared = Shared { own: directory.generation(), far: far.generation };
        if far.digest == directory.digest() {
            return Ok(shared);
        }
        let is_news_there = |(subject, edition): &(&Subject, _)| {
            far.index.get(*subject).is_none_or(|known| known < *edition)
        };
        let mut offered = VecDeque::from_iter(
            directory.index().filter(is_news_there).map(|(subject, _)| subject.clone()),
        );
        let news =
            far.index.iter().filter(|(subject, edition)| directory.is_news(subject, edition));
        let mut wanted = VecDeque::from_iter(news.map(|(subject, _)| subject.clone()));
        while !wanted.is_empty() {
            let asked = Vec::from_iter(wanted.iter().take(WANTED_AT_ONCE).cloned());
            let count = asked.len();
            let answer =
                ask(Sharing { wanted: asked, ..state_of(directory) }).await?.unwrap_or_default();
            wanted.drain(..count.saturating_sub(answer.wanted.len()).max(1));
            self.service.learn(answer.bulletins).await?;
        }
        while !offered.is_empty() {
            if ask(Sharing { bulletins: page(directory, &mut offered), ..state_of(directory) })
                .await?
                .is_none()
            {
                let trouble = "a proxy on a link refuses certificates or revocation lists as too large; raise its limit on bodies";
                self.links.note_trouble(trouble.into());
            }
        }
        Ok(shared)
    }
}
