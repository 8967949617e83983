use proptest::prelude::*;

use super::tree::Node;
use super::*;

const WELL_FORMED: &str = "<?xml version=\"1.0\" encoding='utf-8'?>\n<!-- c --><p:a xmlns:p=\"urn:p&amp;q\" \
    xmlns='urn:d' p:x=\"1&#10;\t2\" y='&lt;é'>t&amp;\r\n<![CDATA[<]]>&#x41;<b xmlns=\"\"/><?go on?><c/></p:a>\n";

fn outline(element: &Element) -> String {
    let attributes =
        element.attributes.iter().map(|a| format!("{{{}}}{}={:?}", a.namespace, a.name, a.value));
    let nodes = element.nodes.iter().map(|node| match node {
        Node::Element(child) => outline(child),
        Node::Text(text) => text.to_string(),
        Node::Instruction(_) => String::new(),
    });
    format!(
        "{{{}}}{}({})",
        element.namespace,
        element.name,
        attributes.chain(nodes).collect::<String>()
    )
}

fn reference_outline(node: roxmltree::Node) -> String {
    if !node.is_element() {
        return node.text().filter(|_| node.is_text()).unwrap_or("").to_owned();
    }
    let attributes = node
        .attributes()
        .map(|a| format!("{{{}}}{}={:?}", a.namespace().unwrap_or(""), a.name(), a.value()));
    let content: String = attributes.chain(node.children().map(reference_outline)).collect();
    format!(
        "{{{}}}{}({content})",
        node.tag_name().namespace().unwrap_or(""),
        node.tag_name().name()
    )
}

#[test]
fn reads_what_roxmltree_reads() {
    let reference = roxmltree::Document::parse(WELL_FORMED).unwrap();
    assert_eq!(
        outline(&Element::parse(WELL_FORMED).unwrap()),
        reference_outline(reference.root_element())
    );
}

#[test]
fn refuses_ill_formed_xml_with_its_cause() {
    let deep = "<a>".repeat(MAX_DEPTH + 1);
    for (text, cause) in [
        ("", "no XML element"),
        ("{}", "text outside"),
        ("<a/>x", "text outside"),
        ("<a/><![CDATA[ ]]>", "text outside"),
        ("<a/><b/>", "second root"),
        ("<a><b>", "ends before </b>"),
        ("<a></b>", "</a>"),
        ("<!DOCTYPE a><a/>", "DTD"),
        (" <?xml version='1.0'?><a/>", "very first"),
        ("<?xml encoding='utf-8'?><a/>", "declaration is malformed"),
        ("<1a/>", "not an XML name"),
        ("<a:b:c/>", "not an XML name"),
        ("<p:a/>", "not declared"),
        ("<a p:x='1'/>", "not declared"),
        ("<a xmlns:p=''/>", "empty namespace"),
        ("<a xmlns:xml='urn:x'/>", "cannot be bound"),
        ("<a x='1' x='2'/>", "twice"),
        ("<a xmlns:p='u' xmlns:q='u' p:x='1' q:x='2'/>", "twice"),
        ("<a x='1'y='2'/>", "space between"),
        ("<a x=1/>", "name=\"value\""),
        ("<a x='<'/>", "raw <"),
        ("<a>\u{1}</a>", "U+0001"),
        ("<a>&#1;</a>", "not an XML character"),
        ("<a>&#xD800;</a>", "not an XML character"),
        ("<a>&nbsp;</a>", "not defined"),
        ("<a>]]></a>", "]]>"),
        ("<a><!-- -- --></a>", "--"),
        (&deep, "depth limit"),
    ] {
        let error = Element::parse(text).expect_err(text).to_string();
        assert!(error.contains(cause), "{text:?} gave {error}");
    }
}

#[test]
fn errors_count_lines_and_characters() {
    let error = Element::parse("<a>\r\n  é<p:b/></a>").unwrap_err();
    assert_eq!(error.to_string(), "line 2, column 4: the prefix \"p\" is not declared");
}

proptest! {
    #![proptest_config(crate::seeded(20_000))]

    /// roxmltree is the more lenient of the two, so what we accept it must accept, and read alike.
    #[test]
    fn accepts_no_damage_that_roxmltree_refuses(
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[<>&;:=\"'/!?#\\]\\[ a1é-]?", 0..2usize), 1..3),
    ) {
        let mut text: Vec<char> = WELL_FORMED.chars().collect();
        for (at, inserted, removed) in edits {
            let at = at.index(text.len());
            text.splice(at..at + removed, inserted.chars());
        }
        let text: String = text.into_iter().collect();
        if let Ok(root) = Element::parse(&text) {
            // roxmltree misses a lone carriage return, which XML 1.0 section 2.11 makes a line feed.
            let text = text.replace("\r\n", "\n").replace('\r', "\n");
            let reference = roxmltree::Document::parse(&text);
            prop_assert!(reference.is_ok(), "{text:?}: {reference:?}");
            prop_assert_eq!(outline(&root), reference_outline(reference.unwrap().root_element()));
        }
    }

    #[test]
    fn written_text_reads_back_unchanged(value in "[ -~\t\r\né\u{FFFD}]{0,12}") {
        let text = Writer::document(|xml| xml.tag("a").attribute("x", &value).text(&value));
        let root = Element::parse(&text).unwrap();
        prop_assert_eq!((root.attribute("x").unwrap(), root.raw_text()), (&*value, &*value));
    }
}
