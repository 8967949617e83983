//! `waystation import`: a fixture from a HAR file or a SoapUI project.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::record::or_left_out;
use super::{printable, say};
use crate::model::Address;
use crate::recording::StepKeys;
use crate::replay::fixture::import::{self, Imported};
use crate::replay::fixture::{FixtureWriter, Masks};
use crate::soap::inspect::inspect;

#[derive(clap::Args)]
pub struct Arguments {
    /// A HAR file, or a SoapUI project
    file: PathBuf,
    /// A new folder for the fixture
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Where the requests are to go [default: as `replay --to` says]
    #[arg(long, value_name = "ADDRESS")]
    to: Option<Address>,
    #[command(flatten)]
    masks: Masks,
}

pub fn execute(Arguments { file, out, to, masks }: Arguments) -> anyhow::Result<()> {
    let bytes = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut found = import::read(bytes).with_context(|| file.display().to_string())?;
    found.retain(|Imported { name, request, .. }| {
        let skip = |unreadable: &crate::soap::dialect::Refused| {
            eprintln!("skipped {}: {}", printable(name), unreadable.refusal)
        };
        inspect(&request.payload).inspect_err(skip).is_ok()
    });
    ensure!(!found.is_empty(), "{} holds no SOAP request", file.display());
    let mut writer = FixtureWriter::create(&out, masks)?;
    for Imported { name, mode, request, answer, at } in found {
        let step = writer
            .add(mode, request, StepKeys { to: to.clone(), at, ..StepKeys::default() })
            .with_context(|| name.clone())?;
        if let Some(answer) = answer {
            let what = format_args!("the answer to {}", printable(&name));
            or_left_out(writer.answer(step, answer), what)?;
        }
    }
    writer.finish()?;
    say!("Imported {} requests into {}", writer.count(), out.display());
    Ok(())
}
