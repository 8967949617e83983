//! The target of a replay. One stand-in plays every service, so each request names its queue.

use futures_util::future::BoxFuture;

use super::request::{STAND_IN_FOR, in_ascii};
use super::target::{Choice, HttpTarget};
use crate::model::{Address, Message};
use crate::net;
use crate::service::push::{Hindrance, Push, PushResult, Target};

pub struct StandInTarget {
    /// Its connections lead to the stand-in, whatever the URL.
    pub http: HttpTarget,
    pub queue: Address,
}

impl Target for StandInTarget {
    fn screen(&self, message: &Message) -> Result<(), Hindrance> {
        self.http.screen(message)
    }

    fn deliver<'a>(&'a mut self, push: Push<'a>) -> BoxFuture<'a, PushResult> {
        Box::pin(async move {
            let (mut post, mut request) = self.http.prepare(push, Choice::ONLY)?;
            net::add_header(&mut request.headers, STAND_IN_FOR, &in_ascii(&self.queue));
            let report = post.send(request, |_, _| {}).await?;
            Ok(post.finish(report))
        })
    }
}
