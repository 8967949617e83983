//! One channel's recent messages, in the one order that all of its subscribers see.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::model::{Bookmark, Message, MessageId, Post, Role, StreamId, Watched};

/// What a message costs besides its payload, roughly.
const OVERHEAD_BYTES: u64 = 512;

pub struct Buffer {
    posts: VecDeque<(Instant, Arc<Post>)>,
    pub last: Bookmark,
    last_id: Option<MessageId>,
    pub bytes: u64,
    pub keep: Duration,
    pub subscribers: BTreeSet<u64>,
    /// It is remembered this long, so that a subscriber that comes back finds its position valid.
    pub needed_until: Instant,
}

fn size(post: &Post) -> u64 {
    let Message { header, payload, .. } = &post.message;
    (payload.body.len() + header.label_bytes(payload)) as u64 + OVERHEAD_BYTES
}

impl Buffer {
    pub fn new(epoch: StreamId, keep: Duration, now: Instant) -> Self {
        let last = Bookmark { epoch, number: 0 };
        Self {
            posts: VecDeque::new(),
            last,
            last_id: None,
            bytes: 0,
            keep,
            subscribers: BTreeSet::new(),
            needed_until: now,
        }
    }

    pub fn push(&mut self, mut message: Message, watched: Option<Watched>, cap: u64, now: Instant) {
        // A mirror leaves a hole in its numbers for what never reached it.
        if let (Role::Mirror { previous: Some(previous) }, Some(last)) =
            (&message.header.role, self.last_id)
        {
            self.last.number += u64::from(*previous != last);
        }
        self.last.number += 1;
        self.last_id = Some(message.id);
        // A copy, which does not keep alive the batch that it came in.
        message.payload.body = Bytes::copy_from_slice(&message.payload.body);
        let post = Post {
            bookmark: self.last,
            message,
            watched,
            as_frame: OnceLock::new(),
            as_event: OnceLock::new(),
        };
        self.bytes += size(&post);
        self.posts.push_back((now + self.keep, post.into()));
        self.needed_until = now + self.keep;
        while self.bytes > cap && self.posts.len() > 1 {
            self.pop();
        }
    }

    pub fn skip(&mut self) {
        self.last.number += 1;
        self.last_id = None;
    }

    pub fn expire(&mut self, now: Instant) {
        while self.posts.front().is_some_and(|(until, _)| *until <= now) {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.posts.pop_front().map_or(0, |(_, post)| size(&post));
    }

    pub fn len(&self) -> usize {
        self.posts.len()
    }

    /// The place just before its first message.
    pub fn start(&self) -> Bookmark {
        self.posts.front().map_or(self.last, |(_, post)| post.bookmark.before())
    }

    /// One from another epoch is before them all.
    pub fn after(&self, cursor: Bookmark) -> impl Iterator<Item = &Arc<Post>> {
        let is_seen =
            |post: &Post| cursor.epoch == self.last.epoch && post.bookmark.number <= cursor.number;
        self.posts
            .range(self.posts.partition_point(|(_, post)| is_seen(post))..)
            .map(|(_, post)| post)
    }
}

impl Bookmark {
    pub(super) fn before(self) -> Self {
        Self { number: self.number - 1, ..self }
    }
}
