//! The notices by which a node binds at another node's exchange.

use crate::model::{Binding, BindingAnswer, BindingOperation, BindingRequest, Invalid};
use crate::soap::xml::{Element, Tag, Writer};

pub fn write_request(tag: Tag, BindingRequest { by, exchange, operation }: &BindingRequest) {
    tag.attribute("by", by).attribute("exchange", exchange).children(|xml| match operation {
        BindingOperation::Bind(binding) => write_binding(xml, "Bind", binding),
        BindingOperation::Unbind(binding) => write_binding(xml, "Unbind", binding),
        BindingOperation::List { skip, max } => {
            xml.tag("List").attribute("skip", skip).attribute("max", max).empty()
        }
    });
}

pub fn read_request(element: &Element) -> Result<BindingRequest, Invalid> {
    let operation = match element.children().next() {
        Some(it) if it.name == "Bind" => BindingOperation::Bind(read_binding(it)?),
        Some(it) if it.name == "Unbind" => BindingOperation::Unbind(read_binding(it)?),
        Some(it) if it.name == "List" => {
            BindingOperation::List { skip: it.required("skip")?, max: it.required("max")? }
        }
        _ => return Err(Invalid::new("BindingRequest has no Bind, Unbind or List")),
    };
    Ok(BindingRequest {
        by: element.required("by")?,
        exchange: element.required("exchange")?,
        operation,
    })
}

pub fn write_answer(tag: Tag, answer: &BindingAnswer) {
    match answer {
        BindingAnswer::Done(bindings) => {
            tag.children(|xml| bindings.iter().for_each(|it| write_binding(xml, "Binding", it)))
        }
        BindingAnswer::Refused { code, reason } => tag.attribute("refused", code).text(reason),
    }
}

pub fn read_answer(element: &Element) -> Result<BindingAnswer, Invalid> {
    Ok(match element.optional("refused")? {
        Some(code) => BindingAnswer::Refused { code, reason: element.raw_text().into() },
        None => {
            BindingAnswer::Done(element.children().map(read_binding).collect::<Result<_, _>>()?)
        }
    })
}

fn write_binding(xml: &mut Writer, name: &str, Binding { to, key, rule, headers }: &Binding) {
    xml.tag(name).attribute("to", to).attribute("key", key).attribute("match", rule).children(
        |xml| {
            for (name, value) in headers {
                xml.tag("Test").attribute("name", name).optional("value", value.as_ref()).empty();
            }
        },
    );
}

fn read_binding(element: &Element) -> Result<Binding, Invalid> {
    let mut valued = crate::model::Properties::new();
    let mut present = Vec::new();
    for test in element.children() {
        match (test.required("name")?, test.optional("value")?) {
            (name, Some(value)) => drop(valued.insert(name, value)),
            (name, None) => present.push(name),
        }
    }
    Binding::new(
        element.required("to")?,
        element.optional("key")?,
        element.optional("match")?,
        valued,
        present,
    )
}
