//! The signed part of a proof of delivery.

use crate::model::{Ending, Invalid, Statement, Timestamp};
use crate::soap::xml::{Element, Writer};

pub const NAMESPACE: &str = "urn:waystation:proof:1";

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn write(Statement { id, sender, address, queue, sha256, time, result }: &Statement) -> String {
    Writer::document(|xml| {
        // Any XML Signature tool finds an `xml:id` without being told of it.
        xml.tag("Receipt").attribute("xmlns", NAMESPACE).attribute("xml:id", "receipt").children(
            |xml| {
                xml.tag("Message").text(id);
                xml.tag("Sender").text(sender);
                xml.tag("Address").text(address);
                xml.tag("Queue").text(queue);
                xml.tag("Sha256").text(hex(sha256));
                xml.tag("Time").text(time);
                match result {
                    Ending::Processed(by) => {
                        xml.tag("Result").attribute("by", by).text("processed")
                    }
                    Ending::Published => xml.tag("Result").text("published"),
                    Ending::Failed(cause) => {
                        xml.tag("Result").attribute("cause", cause).text("failed")
                    }
                }
            },
        );
    })
}

pub fn read(receipt: &Element) -> Result<Statement, Invalid> {
    let field = |name| receipt.require(NAMESPACE, name);
    let digest = field("Sha256")?.text();
    let result = field("Result")?;
    let sha256: Option<Vec<u8>> = (0..digest.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(digest.get(at..at + 2)?, 16).ok())
        .collect();
    Ok(Statement {
        id: field("Message")?.value()?,
        sender: field("Sender")?.value()?,
        address: field("Address")?.value()?,
        queue: field("Queue")?.value()?,
        sha256: sha256
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or_else(|| Invalid::new("its Sha256 is not 64 hexadecimal digits"))?,
        time: Timestamp(
            field("Time")?.value::<jiff::Timestamp>()?.as_millisecond().max(0).cast_unsigned(),
        ),
        result: match result.text() {
            "processed" => Ending::Processed(result.required("by")?),
            "published" => Ending::Published,
            _ => Ending::Failed(result.required("cause")?),
        },
    })
}

/// The whole proof of one message.
pub fn document(statement: &str, signature: &str) -> String {
    format!("<Proof xmlns=\"{NAMESPACE}\">{statement}{signature}</Proof>\n")
}
