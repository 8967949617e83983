//! Exclusive XML Canonicalization 1.0, without comments and without a prefix list.

use std::borrow::Cow;

use super::Writer;
use super::chars::is_same;
use super::tree::{Element, Node};

/// `replace` may write something else in an element's place, and says whether it did.
pub fn canonicalise(
    element: &Element,
    xml: &mut Writer,
    replace: &mut impl FnMut(&Element, &mut Writer) -> bool,
) {
    write(element, xml, &mut vec![("", ""), ("xml", super::scope::XML)], replace);
}

/// `rendered` has the declarations that the output already has in force.
fn write<'a>(
    element: &'a Element,
    xml: &mut Writer,
    rendered: &mut Vec<(&'a str, &'a str)>,
    replace: &mut impl FnMut(&Element, &mut Writer) -> bool,
) {
    if replace(element, xml) {
        return;
    }
    let outer = rendered.len();
    let prefixed = element.attributes.iter().filter(|attribute| !attribute.prefix.is_empty());
    let used = prefixed.map(|attribute| (attribute.prefix, &*attribute.namespace));
    for (prefix, namespace) in used.chain([(element.prefix, &*element.namespace)]) {
        let in_force = rendered.iter().rfind(|(declared, _)| is_same(declared, prefix));
        if !in_force.is_some_and(|(_, uri)| is_same(uri, namespace)) {
            rendered.push((prefix, namespace));
        }
    }
    rendered[outer..].sort_unstable();

    let name = qualified(element.prefix, element.name);
    let mut tag = xml.tag(&name);
    for (prefix, namespace) in &rendered[outer..] {
        let name = if prefix.is_empty() { "xmlns".into() } else { qualified("xmlns", prefix) };
        tag = tag.attribute(&name, namespace);
    }
    let mut attributes: Vec<_> = element.attributes.iter().collect();
    // `None` stands for no namespace, since empty texts are slow to compare.
    attributes.sort_unstable_by_key(|attribute| {
        (Some(&*attribute.namespace).filter(|uri| !uri.is_empty()), attribute.name)
    });
    for attribute in attributes {
        tag = tag.attribute(&qualified(attribute.prefix, attribute.name), &attribute.value);
    }
    tag.children(|xml| {
        for node in &element.nodes {
            match node {
                Node::Element(child) => write(child, xml, rendered, replace),
                Node::Text(text) => xml.text(text),
                Node::Instruction(instruction) => write_instruction(instruction, xml),
            }
        }
    });
    rendered.truncate(outer);
}

fn qualified<'a>(prefix: &str, name: &'a str) -> Cow<'a, str> {
    if prefix.is_empty() { name.into() } else { [prefix, ":", name].concat().into() }
}

fn write_instruction(instruction: &str, xml: &mut Writer) {
    let (target, data) = instruction.split_once(super::is_space).unwrap_or((instruction, ""));
    let data = data.trim_start_matches(super::is_space).replace("\r\n", "\n").replace('\r', "\n");
    xml.raw().extend(["<?", target, if data.is_empty() { "" } else { " " }, &data, "?>"]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_used_namespaces_are_written_and_attributes_are_sorted() {
        let root = Element::parse(
            "<r xmlns='urn:d' xmlns:a='urn:z' xmlns:b='urn:y' xmlns:idle='urn:i'>\
             <e z='&#9;\"' a:k='1' b:k='2' xml:lang='en'><!--c--><a:i/><n xmlns=''>&gt;<![CDATA[<]]></n><?p  d?></e></r>",
        )
        .unwrap();
        let inner = root.children().next().unwrap();
        assert_eq!(
            Writer::document(|xml| canonicalise(inner, xml, &mut |_, _| false)),
            "<e xmlns=\"urn:d\" xmlns:a=\"urn:z\" xmlns:b=\"urn:y\" z=\"&#x9;&quot;\" xml:lang=\"en\" b:k=\"2\" a:k=\"1\">\
             <a:i></a:i><n xmlns=\"\">&gt;&lt;</n><?p d?></e>"
        );
    }
}
