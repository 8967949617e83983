//! `init`, `graph`, `completions` and `man-pages`: the commands that only write a text.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use super::say;
use crate::platform::files;
use crate::topology::{Stroke, Topology};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a starter topology, with comments
    Init {
        /// The file to make
        #[arg(default_value = "network.toml")]
        file: PathBuf,
    },
    /// Draw a topology, as SVG on standard output
    Graph {
        /// The topology file
        file: PathBuf,
    },
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    ManPages {
        /// The folder to write them to
        #[arg(value_name = "DIR")]
        out: PathBuf,
    },
}

pub fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Init { file } => {
            let written = std::fs::File::create_new(&file)
                .and_then(|mut new| {
                    new.write_all(include_bytes!("../../topology/starter.toml"))?;
                    new.sync_all()
                })
                .and_then(|()| files::sync_folder_of(&file));
            written.with_context(|| format!("cannot make {}", file.display()))?;
            say!("Wrote {0}. Next: waystation up {0}", file.display());
        }
        Command::Graph { file } => {
            let label = |cost| if cost > 1 { format!("cost {cost}") } else { String::new() };
            say!(
                "{}",
                Topology::load(&file)?.draw(None, |link| Stroke {
                    colour: "#7b8798",
                    label: label(link.cost()),
                    urgency: 0
                })
            );
        }
        Command::ManPages { out } => {
            std::fs::create_dir_all(&out)
                .and_then(|()| clap_mangen::generate_to(super::Arguments::command(), &out))
                .with_context(|| format!("cannot write to {}", out.display()))?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut super::Arguments::command(),
                "waystation",
                &mut script,
            );
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(())
}
