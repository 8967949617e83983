//! `waystation replay`: sends fixtures through a network, and compares what happens.

mod report;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};

use self::report::Report;
use super::connection::Credentials;
use crate::harness::interruptible;
use crate::model::{Address, parse_duration};
use crate::replay::fixture::{Action, Fixture, Step};
use crate::replay::{self, Connect, Settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// A fixture's folder, or one that holds several
    folder: PathBuf,
    /// The network to start [default: each fixture's own topology.toml]
    #[arg(long, value_name = "FILE", conflicts_with = "live")]
    topology: Option<PathBuf>,
    /// Where requests go that name no address
    #[arg(long, value_name = "ADDRESS")]
    to: Option<Address>,
    /// Who sends those that name no sender [default: a sender in the policy, else the farthest node]
    #[arg(long, value_name = "APP@NODE", conflicts_with = "live")]
    from: Option<Address>,
    /// Send to this running node instead
    #[arg(long, value_name = "URL")]
    live: Option<String>,
    /// Keep the recorded pace (1), or a multiple of it [default: at once]
    #[arg(long, value_name = "FACTOR", value_parser = speed)]
    speed: Option<f64>,
    /// Also ignore this, such as header:MessageID or body:*/Timestamp; may be repeated
    #[arg(long, value_name = "PATH")]
    ignore: Vec<crate::soap::select::Path>,
    /// Accept the results as the new expectations
    #[arg(long)]
    update: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// The longest wait for any one thing
    #[arg(long, value_parser = parse_duration, default_value = "60s")]
    timeout: Duration,
    #[command(flatten)]
    credentials: Credentials,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|speed| (0.001..=1e6).contains(speed))
        .ok_or("write a number from 0.001 to 1000000")
}

/// 1 on a difference, and 2 if the fixtures could not be replayed at all.
pub async fn execute(arguments: Arguments) -> ExitCode {
    interruptible(replay(arguments)).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

async fn replay(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { topology, to, from, live, speed, update, timeout, credentials, .. } = arguments;
    let live = live.map(|url| Box::new(move || credentials.client(&url)) as Connect);
    let settings = Settings { topology, to, from, live, speed, update, timeout };
    let mut fixtures = Fixture::find(&arguments.folder)?;
    let is_request = |step: &&Step| matches!(step.action, Action::Post(_));
    let requests = fixtures.iter().flat_map(|fixture| &fixture.steps).filter(is_request).count();
    ensure!(
        requests > 0,
        "{} holds no request: no .xml envelope, .http capture or fixture.toml",
        arguments.folder.display()
    );
    let mut report = Report::new(requests as u64);
    for fixture in &mut fixtures {
        fixture.ignore.extend(arguments.ignore.clone());
        for file in &fixture.unlisted {
            eprintln!(
                "warning: no step of {} names {file}, so it is not sent",
                fixture.manifest.display()
            );
        }
        if settings.to.is_some()
            && fixture
                .steps
                .iter()
                .any(|step| step.keys.to.is_some() && step.keys.to != settings.to)
        {
            eprintln!(
                "warning: {} has addresses of its own, which --to does not change",
                fixture.manifest.display()
            );
        }
        replay::play(fixture, &settings, report.progress.clone(), |fixture, file, differences| {
            report.add(fixture, file, differences)
        })
        .await?;
    }
    if let Some(path) = &arguments.junit {
        // A difference quotes the messages.
        crate::platform::files::create_private(path)
            .and_then(|mut file| file.write_all(report.junit().as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    report.finish(&settings)
}
