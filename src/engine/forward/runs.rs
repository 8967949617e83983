//! Joins a node's own messages into runs as they leave. Each is still numbered, kept and resent by itself.

use std::time::Duration;

use crate::model::{Cargo, Content, Freight, Item, Member, Run, Transfer};

/// Makes `next` the last member of `item` if it can be, and else gives it back.
pub fn join(item: &mut Item, mut next: Item) -> Option<Item> {
    let Item { label, cargo } = item;
    let follows = (next.label.stream, next.label.number) == (label.stream, label.number + 1)
        && next.label.age <= label.age;
    // A run announces no capabilities.
    let (
        true,
        Cargo::Open(Transfer { content, capabilities: None, .. }),
        Cargo::Open(Transfer { content: Content::Numbered { freight, .. }, .. }),
    ) = (follows, cargo, &mut next.cargo)
    else {
        return Some(next);
    };
    if let Content::Numbered { number, progress, freight: first } = content
        && let Some(first) = first.take_message_if(|first| {
            matches!(&*freight, Freight::Message(second) if Run::can_begin_with(first, second))
        })
    {
        let mut run = Run::default();
        run.push(Member { message: first, younger: Duration::ZERO });
        *content = Content::Run { first: *number, progress: *progress, run };
    }
    let Content::Run { run, .. } = content else { return Some(next) };
    let Some(message) = freight.take_message_if(|message| run.has_room_for(message)) else {
        return Some(next);
    };
    let younger = label.age - next.label.age;
    run.push(Member { message, younger });
    label.number = next.label.number;
    label.earlier += 1;
    label.uncounted += next.label.uncounted;
    label.lifetime = label.lifetime.max(younger + next.label.lifetime);
    None
}
