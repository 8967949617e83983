//! What one node tells or asks another about a message, inside a transfer's header.

use super::far_binding::{read_answer, read_request, write_answer, write_request};
use super::{millis, sending, write_sending};
use crate::model::{
    CopyId, Happening, Invalid, Milestone, News, Notice, Reason, Report, SignedStatements, Update,
};
use crate::soap::xml::{Element, Tag, Writer};

pub fn write(xml: &mut Writer, Notice { at, news, .. }: &Notice) {
    match news {
        News::Redriven => xml.tag("Redriven").attribute("at", at).empty(),
        News::Unanswered => xml.tag("Unanswered").attribute("at", at).empty(),
        News::Abandoned => xml.tag("Abandoned").attribute("at", at).empty(),
        News::DeadLettered(reason) => {
            write_reason(xml.tag("DeadLettered").attribute("at", at), reason)
        }
        News::Gap(channel) => {
            xml.tag("Gap").attribute("at", at).attribute("channel", channel).empty()
        }
        News::Inquiry(age) => {
            xml.tag("Inquiry").attribute("at", at).attribute("age", age.as_millis()).empty()
        }
        News::BindingRequest(request) => {
            write_request(xml.tag("BindingRequest").attribute("at", at), request)
        }
        News::BindingAnswer(answer) => {
            write_answer(xml.tag("BindingAnswer").attribute("at", at), answer)
        }
        News::TargetGone(name) => {
            xml.tag("TargetGone").attribute("at", at).attribute("name", name).empty()
        }
        News::Proofs(SignedStatements { signature, statements }) => {
            xml.tag("Proofs").attribute("at", at).children(|xml| {
                xml.tag("Signature").text(signature);
                statements.iter().for_each(|statement| xml.tag("Statement").text(statement));
            })
        }
        News::Updates(updates) => xml
            .tag("Updates")
            .attribute("at", at)
            .children(|xml| updates.iter().for_each(|update| write_update(xml, update))),
        News::Reports(reports) => {
            xml.tag("Reports")
                .attribute("at", at)
                .children(|xml| reports.iter().for_each(|report| write_report(xml, report)));
        }
    }
}

/// Reads a notice, and gives `None` for an element that is no notice.
pub fn read(element: &Element) -> Result<Option<News>, Invalid> {
    Ok(Some(match element.name {
        "Redriven" => News::Redriven,
        "Unanswered" => News::Unanswered,
        "Abandoned" => News::Abandoned,
        "DeadLettered" => News::DeadLettered(read_reason(element)?),
        "Gap" => News::Gap(element.required("channel")?),
        "Inquiry" => News::Inquiry(millis(element, "age")?),
        "Reports" => News::Reports(element.children().map(read_report).collect::<Result<_, _>>()?),
        "Updates" => News::Updates(
            element
                .children()
                .filter_map(|update| read_update(update).transpose())
                .collect::<Result<_, _>>()?,
        ),
        "Proofs" => News::Proofs(SignedStatements {
            signature: element.require(&element.namespace, "Signature")?.text().into(),
            statements: element
                .all(&element.namespace, "Statement")
                .map(|it| it.text().into())
                .collect(),
        }),
        "BindingRequest" => News::BindingRequest(read_request(element)?.into()),
        "BindingAnswer" => News::BindingAnswer(read_answer(element)?),
        "TargetGone" => News::TargetGone(element.required("name")?),
        _ => return Ok(None),
    }))
}

fn write_reason(tag: Tag, reason: &Reason) {
    tag.attribute("cause", reason.cause).attribute("stage", reason.stage).text(&reason.detail);
}

fn read_reason(element: &Element) -> Result<Reason, Invalid> {
    Ok(Reason {
        stage: element.required("stage")?,
        ..Reason::new(element.required("cause")?, element.raw_text())
    })
}

fn write_report(xml: &mut Writer, Report { age, what }: &Report) {
    let tag = xml.tag("Report").attribute("age", age.as_millis());
    match what {
        Happening::Arrived(queue) => {
            tag.attribute("what", "arrived").attribute("queue", queue).empty()
        }
        Happening::Handled { queue, recipient, event, manner, subscriber } => tag
            .attribute("what", event)
            .attribute("queue", queue)
            .attribute("recipient", recipient)
            .attribute("manner", manner)
            .optional("subscriber", *subscriber)
            .empty(),
        Happening::Lost { queue, reason } => {
            write_reason(tag.attribute("what", "lost").attribute("queue", queue), reason)
        }
        Happening::Forwarded(node) => {
            tag.attribute("what", "forwarded").attribute("node", node).empty()
        }
        Happening::Routed(node) => tag.attribute("what", "routed").attribute("node", node).empty(),
        Happening::Silent(node) => tag.attribute("what", "silent").attribute("node", node).empty(),
        Happening::Unanswered(node) => {
            tag.attribute("what", "unanswered").attribute("node", node).empty()
        }
    }
}

fn read_report(element: &Element) -> Result<Report, Invalid> {
    let queue = || element.required("queue");
    let node = || element.required("node");
    let what = match element.attribute("what") {
        Some("arrived") => Happening::Arrived(queue()?),
        Some("lost") => Happening::Lost { queue: queue()?, reason: read_reason(element)? },
        Some("forwarded") => Happening::Forwarded(node()?),
        Some("routed") => Happening::Routed(node()?),
        Some("silent") => Happening::Silent(node()?),
        _ => Happening::Handled {
            queue: queue()?,
            recipient: element.required("recipient")?,
            event: element.required("what")?,
            manner: element.required("manner")?,
            subscriber: element.optional("subscriber")?,
        },
    };
    Ok(Report { age: millis(element, "age")?, what })
}

fn write_update(xml: &mut Writer, Update { what, ids, copy }: &Update) {
    let ids = Vec::from_iter(ids.iter().map(ToString::to_string)).join(" ");
    let tag = xml.tag("Update").attribute("ids", ids);
    let tag =
        write_sending(tag, copy.sending).attribute("to", &copy.to).optional("repeat", copy.repeat);
    match what {
        Milestone::Copied(copies) => {
            tag.attribute("what", "copied").attribute("copies", copies).empty()
        }
        Milestone::Published(name) => {
            tag.attribute("what", "published").attribute("name", name).empty()
        }
        Milestone::Processed(name, by) => {
            tag.attribute("what", "processed").attribute("name", name).attribute("by", by).empty()
        }
        Milestone::Failed(reason) => write_reason(tag.attribute("what", "failed"), reason),
        Milestone::Redriven | Milestone::Found => tag.attribute("what", "redriven").empty(),
        Milestone::CopiedFor(node) => {
            tag.attribute("what", "forwarded").attribute("name", node).empty()
        }
        _ => tag.attribute("what", "other").empty(),
    }
}

/// Reads an update, and gives `None` for one that changes nothing at an origin.
fn read_update(element: &Element) -> Result<Option<Update>, Invalid> {
    let what = match element.attribute("what") {
        Some("copied") => Milestone::Copied(element.required("copies")?),
        Some("published") => Milestone::Published(element.required("name")?),
        Some("processed") => {
            Milestone::Processed(element.required("name")?, element.required("by")?)
        }
        Some("failed") => Milestone::Failed(read_reason(element)?),
        Some("redriven") => Milestone::Redriven,
        Some("forwarded") => Milestone::CopiedFor(element.required("name")?),
        _ => return Ok(None),
    };
    let ids = element.attribute("ids").unwrap_or("").split_ascii_whitespace().map(str::parse);
    let copy = CopyId {
        sending: sending(element)?,
        to: element.required("to")?,
        repeat: element.optional("repeat")?,
    };
    Ok(Some(Update { what, ids: ids.collect::<Result<_, _>>()?, copy }))
}
