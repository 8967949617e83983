//! Exclusive XML Canonicalization 1.0, without comments and without a prefix list.

use super::Writer;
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
    let prefixed = element.attributes.iter().filter(|attribute| !attribute.prefix.is_empty());
    let mut used: Vec<_> =
        prefixed.map(|attribute| (attribute.prefix, &*attribute.namespace)).collect();
    used.push((element.prefix, &element.namespace));
    used.sort_unstable();
    used.dedup();
    used.retain(|used| rendered.iter().rfind(|(prefix, _)| *prefix == used.0) != Some(used));
    let mut attributes: Vec<_> = element.attributes.iter().collect();
    attributes.sort_unstable_by_key(|attribute| (&*attribute.namespace, attribute.name));

    let name = qualified(element.prefix, element.name);
    let mut tag = xml.tag(&name);
    for (prefix, namespace) in &used {
        let name = if prefix.is_empty() { "xmlns".into() } else { qualified("xmlns", prefix) };
        tag = tag.attribute(&name, namespace);
    }
    for attribute in attributes {
        tag = tag.attribute(&qualified(attribute.prefix, attribute.name), &attribute.value);
    }
    let outer = rendered.len();
    rendered.extend(used);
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

fn qualified(prefix: &str, name: &str) -> String {
    if prefix.is_empty() { name.to_owned() } else { [prefix, ":", name].concat() }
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
