//! The envelopes that the benchmarks send.

use bytesize::ByteSize;

use crate::model::Payload;
use crate::soap::Version;
use crate::soap::addressing::WSA;
use crate::soap::xml::Writer;

/// It marks each place where a message's number is to stand.
pub const STAMP: &str = "##########";
const ACTION: &str = "urn:bench/Order";

/// An order as WCF or JAX-WS would write it, with a `wsa:MessageID` and many small elements.
pub fn order(size: ByteSize) -> Payload {
    let id = format!("urn:bench:{:016x}:{STAMP}", fastrand::u64(..));
    let header = Writer::document(|xml| {
        xml.tag("s:Header").attribute("xmlns:a", WSA).children(|xml| {
            xml.tag("a:Action").attribute("s:mustUnderstand", 1).text(ACTION);
            xml.tag("a:MessageID").text(id);
            xml.tag("a:To").attribute("s:mustUnderstand", 1).text("http://erp.example/orders");
        });
    });
    of_size(size, &header, |room| {
        let mut lines = String::new();
        for line in (1..).map(order_line) {
            if lines.len() + line.len() > room {
                break;
            }
            lines += &line;
        }
        let padding = " ".repeat(room - lines.len());
        lines + &padding
    })
}

fn order_line(number: u32) -> String {
    Writer::document(|xml| {
        xml.tag("Line").attribute("number", number).children(|xml| {
            xml.tag("Sku").text(format_args!("A-{}", fastrand::u32(..100_000)));
            xml.tag("Name").text("Nuts & bolts");
            xml.tag("Quantity").attribute("unit", "box").text(fastrand::u8(1..20));
            xml.tag("Note").empty();
        });
    })
}

/// An envelope with no id, whose body is one long text. It can be sent again and again.
pub fn filler(size: ByteSize) -> Payload {
    filler_with(size, "")
}

pub fn filler_with(size: ByteSize, header: &str) -> Payload {
    of_size(size, header, |room| {
        std::iter::repeat_with(fastrand::alphanumeric).take(room).collect()
    })
}

/// `content` is given the bytes that are left for it.
fn of_size(size: ByteSize, header: &str, content: impl FnOnce(usize) -> String) -> Payload {
    let write = |content: &str| {
        Writer::document(|xml| {
            Version::V11.envelope(xml).children(|xml| {
                xml.raw().push_str(header);
                xml.tag("s:Body").children(|xml| {
                    let order = xml.tag("Order").attribute("xmlns", "urn:bench");
                    order.attribute("id", STAMP).children(|xml| xml.raw().push_str(content));
                });
            });
        })
    };
    let room = (size.as_u64() as usize).saturating_sub(write("").len());
    Payload {
        content_type: Some(Version::V11.content_type()),
        soap_action: Some(format!("\"{ACTION}\"")),
        body: write(&content(room)).into(),
    }
}
