//! The routes that act on single messages, and on dead letters.

use axum::extract::Path;
use hyper::HeaderMap;

use super::{Answer, Cleared, audited, file, json};
use crate::engine::queue::Disposal;
use crate::engine::repair::Repair;
use crate::model::{Address, Invalid, Name, Refusal};
use crate::net::body::Inbound;

impl Cleared {
    fn target(&self) -> Option<Address> {
        Some(self.options.into.as_ref()?.seen_from(&self.admin.service.me))
    }

    fn local_target(&self) -> Result<Name, Refusal> {
        let into = self.target().filter(|into| into.node == self.admin.service.me);
        Ok(into.ok_or_else(|| bad("`into` must name a queue on this node"))?.name)
    }
}

fn bad(cause: &str) -> Refusal {
    Refusal::BadOption(Invalid::new(cause))
}

pub async fn whereabouts(it: Cleared, Path(id): Path<String>) -> Answer {
    let id = id.parse()?;
    json(it.admin.node.whereabouts(id).await?)
}

pub async fn set_aside(it: Cleared, Path(id): Path<String>) -> Answer {
    repair(it, &id, Repair::SetAside).await
}

pub async fn cancel(it: Cleared, Path(id): Path<String>) -> Answer {
    repair(it, &id, Repair::Cancel).await
}

pub async fn move_into(it: Cleared, Path(id): Path<String>) -> Answer {
    let into = it.local_target()?;
    repair(it, &id, Repair::Move(into)).await
}

pub async fn move_queue(it: Cleared) -> Answer {
    let into = it.local_target()?;
    let from = it.options.queue.ok_or_else(|| bad("`queue` must name the queue to empty"))?;
    let done = it.admin.service.operator_session().move_queue(from, into).await?;
    audited(format!("{} messages, of which {} may have run", done.moved, done.may_have_run), done)
}

async fn repair(it: Cleared, id: &str, repair: Repair) -> Answer {
    let session = it.admin.service.operator_session();
    let repaired = session.repair(id.parse()?, it.options.queue, repair).await?;
    audited(format!("from {}; handed over: {}", repaired.from, repaired.handed_over), repaired)
}

pub async fn redrive(it: Cleared) -> Answer {
    let disposal = it.target().map_or(Disposal::Redrive, Disposal::RedriveInto);
    dispose(it, disposal).await
}

pub async fn purge(it: Cleared) -> Answer {
    dispose(it, Disposal::Purge).await
}

async fn dispose(it: Cleared, disposal: Disposal) -> Answer {
    // They would pass for filters, and everything would be meant.
    if it.options.queue.is_some() || (disposal == Disposal::Purge && it.options.into.is_some()) {
        return Err(bad("the filters are `id`, `to` and `cause`"));
    }
    let count = it.admin.service.operator_session().dispose(it.selection()?, disposal).await?;
    audited(format!("{count} dead letters"), count)
}

/// The request's body is the new message. The answer is its id.
pub async fn mend(it: Cleared, headers: HeaderMap, body: axum::body::Body) -> Answer {
    let session = it.admin.service.operator_session();
    let selection = it.selection()?;
    let id = selection.id.ok_or_else(|| bad("a new body is for one dead letter; give its `id`"))?;
    let (body, _share) = session.read_enclosing(Inbound::http(&headers, body)).await?;
    let mut letters = session.list_letters(selection, 0, 2).await?;
    let Some(letter) = letters.pop() else {
        let whereabouts = it.admin.node.whereabouts(id).await?;
        return Err(Refusal::NotFound(format!("no dead letter of {id} matches: {whereabouts}")));
    };
    if !letters.is_empty() {
        return Err(Refusal::Conflict(format!(
            "{id} has several dead letters; choose one with --to or --cause"
        )));
    }
    let mended = session.mend(letter, body, it.target()).await?.to_string();
    audited(format!("sent as {mended}"), mended)
}

pub async fn export(it: Cleared, Path((id, number)): Path<(String, String)>) -> Answer {
    let number = number.parse().map_err(|_| bad("a dead letter's number is a number"))?;
    file(it.admin.service.operator_session().export_letter(id.parse()?, number).await?)
}
