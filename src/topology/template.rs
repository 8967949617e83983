//! Turns templates, and the links that are written under a node, into plain keys. It works on the
//! parsed file, in which each value keeps its position, so a mistake names the line that was written.

use std::collections::BTreeSet;

use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::mistake::Mistakes;
use crate::model::nearest;

const PLACEHOLDER: &str = "{node}";

type Value<'a> = Spanned<DeValue<'a>>;
/// An offset in the file, and what is wrong there.
type Fault = (usize, String);

pub struct Expanded<'a> {
    pub root: Spanned<DeTable<'a>>,
    pub inherited: Inherited,
}

/// The keys that nodes have from a template, and did not set themselves.
#[derive(Clone, Debug, Default)]
pub struct Inherited(BTreeSet<(String, String)>);

impl Inherited {
    pub fn has(&self, node: &str, key: &str) -> bool {
        self.0.contains(&(node.to_owned(), key.to_owned()))
    }
}

pub fn expand(text: &str) -> Result<Expanded<'_>, Mistakes> {
    let mut root = DeTable::parse(text).map_err(|error| Mistakes::of_syntax(text, &error))?;
    let inherited =
        expand_nodes(root.get_mut()).map_err(|fault| Mistakes::at_offsets(text, vec![fault]))?;
    Ok(Expanded { root, inherited })
}

fn expand_nodes(root: &mut DeTable) -> Result<Inherited, Fault> {
    let templates = root.remove("templates").map(|it| table(it, "`templates`")).transpose()?;
    let templates = templates.unwrap_or_default();
    let mut inherited = Inherited::default();
    let mut links = Vec::new();
    if let Some(DeValue::Table(nodes)) = root.get_mut("nodes").map(Spanned::get_mut) {
        for (name, node) in nodes.iter_mut() {
            let (name, DeValue::Table(node)) = (name.get_ref(), node.get_mut()) else { continue };
            if let Some(like) = node.remove("like") {
                let template = table(named(find(&templates, &like)?, name), "a template")?;
                let keys = template.keys().map(|key| key.get_ref().to_string());
                let keys = keys.filter(|key| !node.contains_key(key.as_str()));
                inherited.0.extend(keys.map(|key| (name.to_string(), key)));
                inherit(node, template);
            }
            links.extend(node.remove("links").map_or(Ok(Vec::new()), |own| links_of(name, own))?);
        }
    }
    add_links(root, links);
    Ok(inherited)
}

fn table<'a>(value: Value<'a>, what: &str) -> Result<DeTable<'a>, Fault> {
    match (value.span(), value.into_inner()) {
        (_, DeValue::Table(table)) => Ok(table),
        (span, other) => Err((span.start, format!("{what} is a table, not {}", other.type_str()))),
    }
}

fn find<'a, 'b>(templates: &'b DeTable<'a>, like: &Value) -> Result<&'b Value<'a>, Fault> {
    let fault = |cause| (like.span().start, cause);
    let name = like.get_ref().as_str();
    let name = name.ok_or_else(|| fault("`like` is the name of one template, in quotes".into()))?;
    let template = templates.get(name).ok_or_else(|| {
        let hint = nearest(name, templates.keys().map(|key| key.get_ref().as_ref()));
        fault(format!("there is no [templates.{name}]{hint}"))
    })?;
    match template.get_ref().get("like") {
        Some(inner) => Err((inner.span().start, "only a node can be `like` a template".into())),
        None => Ok(template),
    }
}

/// A copy with the node's name in place of the placeholder, in keys and in values.
fn named<'a>(value: &Value<'a>, node: &str) -> Value<'a> {
    let fill = |text: &str| text.replace(PLACEHOLDER, node).into();
    let copy = match value.get_ref() {
        DeValue::String(text) => DeValue::String(fill(text)),
        DeValue::Array(items) => DeValue::Array(items.iter().map(|it| named(it, node)).collect()),
        DeValue::Table(entries) => {
            DeValue::Table(DeTable::from_iter(entries.iter().map(|(key, value)| {
                (Spanned::new(key.span(), fill(key.get_ref())), named(value, node))
            })))
        }
        other => other.clone(),
    };
    Spanned::new(value.span(), copy)
}

/// Tables are joined key by key. Any other value of the node's own replaces the template's.
fn inherit<'a>(own: &mut DeTable<'a>, template: DeTable<'a>) {
    for (key, value) in template {
        match own.get_mut(&key).map(Spanned::get_mut) {
            None => drop(own.insert(key, value)),
            Some(DeValue::Table(own)) => {
                if let DeValue::Table(template) = value.into_inner() {
                    inherit(own, template);
                }
            }
            Some(_) => {}
        }
    }
}

/// The node is whichever end a link leaves out.
fn links_of<'a>(node: &str, links: Value<'a>) -> Result<Vec<Value<'a>>, Fault> {
    let DeValue::Array(links) = links.get_ref() else {
        return Err((links.span().start, r#"`links` is a list, such as [{ to = "hub" }]"#.into()));
    };
    let complete = |link: &Value<'a>| {
        let span = link.span();
        let mut keys = table(link.clone(), "a link")?;
        if let Some(end) = ["from", "to"].into_iter().find(|end| !keys.contains_key(*end)) {
            let name = Spanned::new(span.clone(), DeValue::String(node.to_owned().into()));
            keys.insert(Spanned::new(span.clone(), end.into()), name);
        }
        Ok(Spanned::new(span, DeValue::Table(keys)))
    };
    links.iter().map(complete).collect()
}

/// One of the file's own `[[links]]` replaces a node's link between the same two.
fn add_links<'a>(root: &mut DeTable<'a>, links: Vec<Value<'a>>) {
    let Some(span) = links.first().map(Spanned::span) else { return };
    let ends = |link: &Value| {
        let end = |key| Some(link.get_ref().get(key)?.get_ref().as_str()?.to_owned());
        BTreeSet::from(["from", "to"].map(end))
    };
    let all = root
        .entry(Spanned::new(span.clone(), "links".into()))
        .or_insert(Spanned::new(span, DeValue::Array(DeArray::new())));
    if let DeValue::Array(all) = all.get_mut() {
        let written = BTreeSet::from_iter(all.iter().map(ends));
        links.into_iter().filter(|link| !written.contains(&ends(link))).for_each(|it| all.push(it));
    }
}
