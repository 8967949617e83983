//! All of a node's channels, and the connections that follow them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::Item;
use super::buffer::Buffer;
use crate::model::{Bookmark, Message, Name, Refusal, Start, StreamId, Watched};
use crate::topology::{ChannelService, ChannelSettings};

/// What one connection takes at once, and so the most that a stalled one keeps alive.
const MAX_BATCH_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Channels {
    state: Mutex<State>,
    /// Rung when there is a channel to sweep.
    pub woken: Notify,
}

#[derive(Default)]
struct State {
    buffers: HashMap<Name, Buffer>,
    followers: HashMap<u64, Follower>,
    bytes: u64,
    seats: u64,
}

#[derive(Default)]
struct Follower {
    cursors: HashMap<Name, Cursor>,
    /// The channels with something for it, in turn.
    stirred: VecDeque<Name>,
    bell: Arc<Notify>,
}

struct Cursor {
    at: Bookmark,
    is_stirred: bool,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct ChannelStatus {
    pub name: Name,
    pub messages: usize,
    pub bytes: u64,
    pub subscribers: usize,
}

/// One connection's subscriptions. They end when it is dropped.
pub struct Seat {
    channels: Arc<Channels>,
    id: u64,
    pub bell: Arc<Notify>,
}

impl Channels {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn check_room(&self, name: &Name, limits: &ChannelService) -> Result<(), Refusal> {
        let state = self.state();
        state.check_count(name, limits)?;
        if state.bytes >= limits.memory.as_u64() {
            return Err(Refusal::Full(format!(
                "this node's channels hold their limit of {}",
                limits.memory
            )));
        }
        Ok(())
    }

    pub fn publish(
        &self,
        message: Message,
        watched: Option<Watched>,
        settings: &ChannelSettings,
        now: Instant,
    ) {
        let state = &mut *self.state();
        let name = message.header.to.name.clone();
        let buffer = self.open(&mut state.buffers, &name, settings.keep, now);
        state.bytes -= buffer.bytes;
        buffer.push(message, watched, settings.buffer.as_u64(), now);
        state.bytes += buffer.bytes;
        for id in &buffer.subscribers {
            state.followers.get_mut(id).into_iter().for_each(|follower| follower.stir(&name));
        }
    }

    /// Leaves a hole in its numbers, of which its subscribers are told.
    pub fn skip(&self, name: &Name) {
        let state = &mut *self.state();
        if let Some(buffer) = state.buffers.get_mut(name) {
            buffer.skip();
            buffer.subscribers.iter().for_each(|id| {
                state.followers.get_mut(id).into_iter().for_each(|follower| follower.stir(name))
            });
        }
    }

    fn open<'a>(
        &self,
        buffers: &'a mut HashMap<Name, Buffer>,
        name: &Name,
        keep: Duration,
        now: Instant,
    ) -> &'a mut Buffer {
        let buffer = buffers.entry(name.clone()).or_insert_with(|| {
            self.woken.notify_one();
            Buffer::new(StreamId(uuid::Uuid::new_v4().as_u64_pair().1), keep, now)
        });
        buffer.keep = keep;
        buffer
    }

    /// Frees what has expired, and says whether any channel is left.
    pub fn sweep(&self, now: Instant) -> bool {
        let mut state = self.state();
        state.buffers.retain(|_, buffer| {
            buffer.expire(now);
            buffer.len() > 0 || buffer.needed_until > now || !buffer.subscribers.is_empty()
        });
        state.bytes = state.buffers.values().map(|buffer| buffer.bytes).sum();
        !state.buffers.is_empty()
    }

    pub fn statuses(&self) -> Vec<ChannelStatus> {
        let status = |(name, buffer): (&Name, &Buffer)| ChannelStatus {
            name: name.clone(),
            messages: buffer.len(),
            bytes: buffer.bytes,
            subscribers: buffer.subscribers.len(),
        };
        self.state().buffers.iter().map(status).collect()
    }

    pub fn connections(&self) -> usize {
        self.state().followers.len()
    }

    pub fn seat(self: &Arc<Self>, limits: &ChannelService) -> Result<Seat, Refusal> {
        let mut state = self.state();
        if state.followers.len() >= limits.connections {
            return Err(Refusal::Full(format!(
                "this node has its limit of {} channel connections",
                limits.connections
            )));
        }
        state.seats += 1;
        let id = state.seats;
        Ok(Seat {
            channels: self.clone(),
            id,
            bell: state.followers.entry(id).or_default().bell.clone(),
        })
    }
}

impl State {
    fn check_count(&self, name: &Name, limits: &ChannelService) -> Result<(), Refusal> {
        if self.buffers.len() >= limits.channels && !self.buffers.contains_key(name) {
            return Err(Refusal::Full(format!(
                "this node has its limit of {} channels",
                limits.channels
            )));
        }
        Ok(())
    }
}

impl Follower {
    fn stir(&mut self, name: &Name) {
        if let Some(cursor) = self.cursors.get_mut(name).filter(|cursor| !cursor.is_stirred) {
            cursor.is_stirred = true;
            self.stirred.push_back(name.clone());
            self.bell.notify_one();
        }
    }
}

impl Seat {
    /// Gives the position that it starts from.
    pub fn subscribe(
        &self,
        name: &Name,
        start: Start,
        settings: &ChannelSettings,
        limits: &ChannelService,
        now: Instant,
    ) -> Result<Bookmark, Refusal> {
        let state = &mut *self.channels.state();
        state.check_count(name, limits)?;
        let follower = state.followers.entry(self.id).or_default();
        if follower.cursors.len() >= limits.subscriptions && !follower.cursors.contains_key(name) {
            return Err(Refusal::Full(format!(
                "this connection has its limit of {} subscriptions",
                limits.subscriptions
            )));
        }
        let buffer = self.channels.open(&mut state.buffers, name, settings.keep, now);
        state.bytes -= buffer.bytes;
        buffer.expire(now);
        state.bytes += buffer.bytes;
        buffer.subscribers.insert(self.id);
        let at = match start {
            Start::Now => buffer.last,
            Start::All => buffer.start(),
            Start::After(bookmark) => bookmark,
        };
        follower.cursors.insert(name.clone(), Cursor { at, is_stirred: false });
        follower.stir(name);
        Ok(at)
    }

    pub fn unsubscribe(&self, name: &Name, now: Instant) {
        let mut state = self.channels.state();
        state.followers.entry(self.id).or_default().cursors.remove(name);
        if let Some(buffer) = state.buffers.get_mut(name)
            && buffer.subscribers.remove(&self.id)
        {
            buffer.needed_until = now + buffer.keep;
        }
    }

    pub fn subscriptions(&self) -> Vec<Name> {
        self.channels
            .state()
            .followers
            .entry(self.id)
            .or_default()
            .cursors
            .keys()
            .cloned()
            .collect()
    }

    /// What it has not been told yet. If that is not all, the bell rings again.
    pub fn take(&self) -> Vec<Item> {
        let state = &mut *self.channels.state();
        let follower = state.followers.entry(self.id).or_default();
        let mut items = Vec::new();
        let mut bytes = 0;
        while bytes < MAX_BATCH_BYTES
            && let Some(name) = follower.stirred.pop_front()
        {
            let Some((cursor, buffer)) =
                follower.cursors.get_mut(&name).zip(state.buffers.get(&name))
            else {
                continue;
            };
            cursor.is_stirred = false;
            let mut posts = buffer.after(cursor.at).peekable();
            while bytes < MAX_BATCH_BYTES {
                let resume = posts.peek().map_or(buffer.last, |post| post.bookmark.before());
                if std::mem::replace(&mut cursor.at, resume) != resume {
                    items.push(Item::Gap(name.clone(), resume));
                }
                let Some(post) = posts.next() else { break };
                cursor.at = post.bookmark;
                bytes += post.message.payload.body.len();
                items.push(Item::Post(post.clone()));
            }
            if cursor.at != buffer.last {
                follower.stir(&name);
            }
        }
        if !follower.stirred.is_empty() {
            self.bell.notify_one();
        }
        items
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.subscriptions().iter().for_each(|name| self.unsubscribe(name, Instant::now()));
        self.channels.state().followers.remove(&self.id);
    }
}
