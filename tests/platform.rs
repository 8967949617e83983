//! Only `src/platform` may name what differs between Unix and Windows.

use std::path::{Path, PathBuf};

const SYSTEM_NAMES: &[&str] = &[
    "std::os::",
    "os::unix",
    "rustix",
    "libc::",
    "socket2",
    "tokio::signal",
    "\"/proc",
    "\"/dev/",
    "::Unix(",
    "UnixStream",
    "UnixListener",
    "(unix",
    "(windows",
    "target_os",
    "target_family",
    "set_permissions",
    "0o6",
    "0o7",
    ".try_lock()",
    ".try_lock_shared()",
];

/// The program's source files in a folder. Tests may stand in for one system, so they are left out.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    if path.file_stem().is_some_and(|name| name == "tests") {
        Vec::new()
    } else if path.is_dir() {
        path.read_dir().unwrap().flat_map(|entry| sources(entry.unwrap().path())).collect()
    } else {
        Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path))
    }
}

fn system_names_in(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let names = SYSTEM_NAMES.iter().filter(|name| code.contains(**name));
    names.map(|name| format!("{} names {name}", file.display())).collect()
}

#[test]
fn only_the_platform_folder_names_a_system() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (inside, outside): (Vec<_>, Vec<_>) = sources(source.clone())
        .into_iter()
        .partition(|file| file.starts_with(source.join("platform")));
    let found = |files: &[PathBuf]| Vec::from_iter(files.iter().flat_map(|it| system_names_in(it)));
    assert!(found(&inside).len() > 10 && outside.len() > 100, "the search itself is broken");
    assert_eq!(found(&outside), [""; 0]);
}
