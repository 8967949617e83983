//! Tells the readers of a WSDL that its endpoint speaks the protocol.

use crate::soap::xml::Element;

const WSDL: &str = "http://schemas.xmlsoap.org/wsdl/";

/// The policy takes either version, with WS-Addressing. All tools read WS-Policy's 2004 namespace.
const POLICY: &str = concat!(
    r#"<wsp:Policy xmlns:wsp="http://schemas.xmlsoap.org/ws/2004/09/policy"><wsp:ExactlyOne><wsp:All>"#,
    r#"<wsrmp:RMAssertion xmlns:wsrmp="http://docs.oasis-open.org/ws-rx/wsrmp/200702"><wsp:Policy>"#,
    "<wsrmp:DeliveryAssurance><wsp:Policy><wsrmp:ExactlyOnce/><wsrmp:InOrder/></wsp:Policy></wsrmp:DeliveryAssurance>",
    "</wsp:Policy></wsrmp:RMAssertion></wsp:All><wsp:All>",
    r#"<wsrm:RMAssertion xmlns:wsrm="http://schemas.xmlsoap.org/ws/2005/02/rm/policy"/>"#,
    "</wsp:All></wsp:ExactlyOne>",
);
const ADDRESSING: &str =
    r#"<wsaw:UsingAddressing xmlns:wsaw="http://www.w3.org/2006/05/addressing/wsdl"/>"#;

/// Adds the policy to each SOAP binding, unless the service asks for the protocol itself.
pub fn add_policy(mut document: String) -> String {
    let Ok(root) = Element::parse(&document) else { return document };
    if has(&root, "RMAssertion") {
        return document;
    }
    let addressing =
        if has(&root, "UsingAddressing") || has(&root, "Addressing") { "" } else { ADDRESSING };
    let soap_bindings = root
        .all(WSDL, "binding")
        .flat_map(Element::children)
        .filter(|it| it.name == "binding" && it.namespace.contains("/wsdl/soap"));
    for at in Vec::from_iter(soap_bindings.map(|it| it.offset)).into_iter().rev() {
        document.insert_str(at, &[POLICY, addressing, "</wsp:Policy>"].concat());
    }
    document
}

fn has(element: &Element, name: &str) -> bool {
    element.name == name || element.children().any(|child| has(child, name))
}
