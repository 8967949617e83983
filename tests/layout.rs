//! The source's imports: each folder uses only those before it, and no files import each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const FOLDERS: &[&str] = &[
    "platform",
    "model",
    "ledger",
    "soap",
    "topology",
    "envelope",
    "security",
    "engine",
    "net",
    "store",
    "recording",
    "node",
    "service",
    "peer",
    "edge",
    "admin",
    "daemon",
    "client",
    "harness",
    "replay",
    "cli",
];

/// A module's path, or an item's.
type Route = Vec<String>;

/// By module: its code, without comments or tests.
fn modules(folder: &Path, parent: &[String], found: &mut BTreeMap<Route, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let route = if name == "mod" {
            parent.to_vec()
        } else {
            [parent, std::slice::from_ref(&name)].concat()
        };
        if ["tests", "simulation", "lib", "main", "fuzzing"].contains(&name.as_str()) {
            continue;
        } else if path.is_dir() {
            modules(&path, &route, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            found.insert(
                route,
                Vec::from_iter(code.filter(|line| !line.trim().starts_with("//"))).join("\n"),
            );
        }
    }
}

fn sources() -> BTreeMap<Route, String> {
    let mut found = BTreeMap::new();
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found);
    found
}

fn is_in_a_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Reads `a::b::{c, d::e}` off the front of the text.
fn read_tree(text: &mut &str, prefix: &[String]) -> Vec<Route> {
    *text = text.trim_start();
    if let Some(inner) = text.strip_prefix('{') {
        let (end, mut routes) = (|text: &str| text.trim_start().starts_with('}'), Vec::new());
        *text = inner;
        while !end(text) {
            routes.extend(read_tree(text, prefix));
            *text = text[text.find([',', '}']).unwrap()..].trim_start_matches(',');
        }
        *text = &text.trim_start()[1..];
        return routes;
    }
    let (name, rest) = text.split_at(text.find(|c| !is_in_a_name(c)).unwrap_or(text.len()));
    let route = match name {
        "crate" => Vec::new(),
        "super" => prefix[..prefix.len().saturating_sub(1)].to_vec(),
        "self" | "" => prefix.to_vec(),
        name => [prefix, &[name.to_owned()]].concat(),
    };
    *text = rest.strip_prefix("::").unwrap_or(rest);
    if rest.starts_with("::") { read_tree(text, &route) } else { vec![route] }
}

fn routes_after(
    marks: &[&str],
    skip: impl Fn(&str) -> usize,
    module: &[String],
    code: &str,
) -> Vec<Route> {
    let starts = marks.iter().flat_map(|mark| code.match_indices(mark));
    let starts = starts
        .filter(|(at, _)| !code[..*at].ends_with([':', '_']) && !code[..*at].ends_with("pub(in "));
    starts.flat_map(|(at, mark)| read_tree(&mut &code[at + skip(mark)..], module)).collect()
}

/// By module: those that define what it names.
fn imports() -> BTreeMap<Route, BTreeSet<Route>> {
    let sources = sources();
    let exports: BTreeMap<_, _> = sources
        .iter()
        .map(|(module, code)| (module, routes_after(&["pub use "], str::len, module, code)))
        .collect();
    let definer = |mut route: Route| loop {
        let depth = (0..=route.len()).rfind(|depth| sources.contains_key(&route[..*depth]))?;
        let module = route[..depth].to_vec();
        match exports[&module]
            .iter()
            .find(|it| it.last() == route.get(depth) && it.len() > depth + 1)
        {
            Some(exported) => route = exported.clone(),
            None => return Some(module),
        }
    };
    let of = |module: &Route, code| {
        routes_after(&["crate::", "super::"], |_| 0, module, code)
            .into_iter()
            .filter_map(definer)
            .collect()
    };
    sources.iter().map(|(module, code)| (module.clone(), of(module, code))).collect()
}

#[test]
fn a_folder_imports_only_from_those_before_it() {
    let rank = |module: &Route| FOLDERS.iter().position(|it| *it == module[0]).unwrap();
    let imports = imports();
    let all =
        Vec::from_iter(imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))));
    assert!(all.len() > 1000, "only {} imports were found", all.len());
    assert_eq!(Vec::from_iter(all.into_iter().filter(|(from, to)| rank(from) < rank(to))), []);
}

/// A module and its own children are one thing, so they may use each other.
#[test]
fn siblings_do_not_import_each_other_in_a_circle() {
    let mut uses = BTreeMap::<Route, BTreeSet<Route>>::new();
    for (from, all) in imports() {
        for to in all {
            if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                uses.entry(from[..=fork].to_vec()).or_default().insert(to[..=fork].to_vec());
            }
        }
    }
    // What is left when everything that uses nothing, or that nothing uses, has been taken away.
    while let Some(free) = uses.iter().find(|(module, used)| {
        used.iter().all(|it| !uses.contains_key(it))
            || uses.values().all(|it| !it.contains(*module))
    }) {
        uses.remove(&free.0.clone());
    }
    let show = |(from, used): (&Route, &BTreeSet<Route>)| {
        let used =
            Vec::from_iter(used.iter().filter(|it| uses.contains_key(*it)).map(|it| it.join("::")));
        format!("{} uses {}\n", from.join("::"), used.join(", "))
    };
    assert!(uses.is_empty(), "{}", String::from_iter(uses.iter().map(show)));
}

#[test]
fn only_the_node_and_the_service_see_the_core_and_only_edges_know_a_protocol() {
    for (module, code) in sources() {
        let forbidden: &[&str] = match module[0].as_str() {
            "edge" => &["Core", "Node", "Caller"],
            "admin" | "peer" => &["Core"],
            "engine" => &["StatusCode", "hyper", "tokio_postgres", "rusqlite"],
            "service" => &["hyper", "axum", "Socket"],
            _ => &[],
        };
        let words = BTreeSet::from_iter(
            code.replace("Blame::Node", "").split(|c| !is_in_a_name(c)).map(String::from),
        );
        forbidden
            .iter()
            .for_each(|word| assert!(!words.contains(*word), "{module:?} names {word}"));
    }
}

#[test]
fn the_architecture_page_names_files_that_exist() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(project.join("docs/architecture.md")).unwrap();
    let files = Vec::from_iter(page.split('`').filter(|quoted| quoted.ends_with(".rs")));
    assert!(files.len() > 20);
    for file in files {
        assert!(project.join("src").join(file).exists() || project.join(file).exists(), "{file}");
    }
}
