//! The programs of earlier releases, built from the project's own history.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{in_project, succeeds};

static RELEASE_0_1: LazyLock<PathBuf> = LazyLock::new(|| build("29e2364"));
static RELEASE_0_2: LazyLock<PathBuf> = LazyLock::new(|| build("90a136c"));

fn build(commit: &str) -> PathBuf {
    let (target, name) = (in_project("target"), format!("waystation-{commit}"));
    let (source, program) = (target.join(commit), target.join("debug").join(&name));
    if program.exists() {
        return program;
    }
    let archive = source.with_extension("tar");
    fs::create_dir_all(&source).unwrap();
    succeeds(Command::new("git").args(["archive", commit, "--output"]).arg(&archive));
    succeeds(Command::new("tar").arg("-xf").arg(&archive).current_dir(&source));
    // Under a name of its own and with our profiles, it shares the dependencies that are built already.
    let manifest = fs::read_to_string(source.join("Cargo.toml")).unwrap();
    let (package, _) = manifest.split_once("[profile").unwrap();
    let (_, profiles) = include_str!("../../../Cargo.toml").split_once("[profile").unwrap();
    let binary = format!("[workspace]\n[[bin]]\nname = '{name}'\npath = 'src/main.rs'\n");
    fs::write(source.join("Cargo.toml"), format!("{package}{binary}[profile{profiles}")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--bin", &name, "--target-dir"]).arg(&target);
    succeeds(cargo.current_dir(&source));
    program
}

/// Gives the same command to the last release.
pub fn released(command: &Command) -> Command {
    given_to(&RELEASE_0_2, command)
}

/// Gives the same command to the release that wrote stores of format 1.
pub fn first_release(command: &Command) -> Command {
    given_to(&RELEASE_0_1, command)
}

fn given_to(program: &Path, command: &Command) -> Command {
    let mut released = Command::new(program);
    released.args(command.get_args());
    released.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    released
}
