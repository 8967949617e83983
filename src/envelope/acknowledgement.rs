//! A destination's word on a stream, inside a transfer envelope.

use super::{millis, number};
use crate::model::{Acknowledgement, Behind, Confirmed, Ends, Gaps, Invalid};
use crate::soap::xml::{Element, Writer};

pub fn write(xml: &mut Writer, acknowledgement: &Acknowledgement) {
    let Acknowledgement { released, gaps, epoch, behind, too_large, ends, question, kept } =
        acknowledgement;
    xml.tag("Acknowledgement")
        .attribute("released", released)
        .optional("probe", gaps.as_ref().map(|gaps| gaps.probe))
        .optional("epoch", *epoch)
        .optional("question", *question)
        .children(|xml| {
            for range in gaps.iter().flat_map(|gaps| &gaps.missing) {
                xml.tag("Missing")
                    .attribute("from", range.start())
                    .attribute("to", range.end())
                    .empty();
            }
            for (number, most) in too_large {
                xml.tag("TooLarge").attribute("number", number).attribute("most", most).empty();
            }
            if let Some(Behind { since }) = behind {
                xml.tag("Behind").optional("since", since.map(|since| since.as_millis())).empty();
            }
            if let Some(Confirmed { through, epoch }) = kept {
                xml.tag("Kept").attribute("number", through).attribute("epoch", epoch).empty();
            }
            write_ends(xml, ends.as_ref());
        });
}

pub fn write_ends(xml: &mut Writer, ends: Option<&Ends>) {
    let Some(Ends { since, through, stretches, has_more }) = ends else { return };
    xml.tag("Ends")
        .optional("since", Some(since).filter(|since| **since > 0))
        .attribute("to", through)
        .optional("more", has_more.then_some(true))
        .text(Vec::from_iter(stretches.iter().map(ToString::to_string)).join(" "));
}

pub fn read(element: &Element) -> Result<Acknowledgement, Invalid> {
    let namespace = &element.namespace;
    let missing = element
        .all(namespace, "Missing")
        .map(|range| Ok(number(range, "from")?..=number(range, "to")?))
        .collect::<Result<_, Invalid>>()?;
    let behind = element
        .find(namespace, "Behind")
        .map(|behind| behind.attribute("since").map(|_| millis(behind, "since")).transpose());
    let too_large = element
        .all(namespace, "TooLarge")
        .map(|it| Ok((number(it, "number")?, number(it, "most")?)));
    let kept = element.find(namespace, "Kept").map(|kept| {
        Ok::<_, Invalid>(Confirmed {
            through: number(kept, "number")?,
            epoch: kept.required("epoch")?,
        })
    });
    Ok(Acknowledgement {
        too_large: too_large.collect::<Result<_, Invalid>>()?,
        epoch: element.optional("epoch")?,
        behind: behind.transpose()?.map(|since| Behind { since }),
        released: number(element, "released")?,
        gaps: element.optional("probe")?.map(|probe| Gaps { probe, missing }),
        ends: read_ends(element)?,
        question: element.optional("question")?,
        kept: kept.transpose()?,
    })
}

pub fn read_ends(parent: &Element) -> Result<Option<Ends>, Invalid> {
    let Some(ends) = parent.find(&parent.namespace, "Ends") else { return Ok(None) };
    let stretches: Vec<_> =
        ends.text().split_ascii_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    if stretches.len() > Ends::MAX_STRETCHES {
        return Err(Invalid::new(format!("<Ends> has over {} ranges", Ends::MAX_STRETCHES)));
    }
    Ok(Some(Ends {
        since: ends.optional("since")?.unwrap_or(0),
        through: ends.required("to")?,
        stretches,
        has_more: ends.optional("more")?.unwrap_or(false),
    }))
}
