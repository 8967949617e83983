//! `waystation record`: an address's traffic on a running node, as a fixture.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::admin::AdminFlags;
use super::say;
use crate::admin::{HEADER_VALUES, Recorded};
use crate::client::admin::Admin;
use crate::edge::http::judge_answer;
use crate::engine::queue::Verdict;
use crate::model::{Address, Cause, Invalid, parse_duration};
use crate::net;
use crate::platform::files::read_secret;
use crate::platform::process;
use crate::recording::Capture;
use crate::replay::fixture::{FixtureWriter, Masks};
use crate::topology::EndpointMode;

#[derive(clap::Args)]
pub struct Arguments {
    /// A queue, an exchange or a channel, as name@node
    address: Address,
    /// A new folder for the fixture
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Stop after this many requests, and the answers to the calls among them
    #[arg(long)]
    count: Option<usize>,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long = "for", value_parser = parse_duration, value_name = "DURATION")]
    duration: Option<Duration>,
    /// For a protected queue: one of its receivers
    #[arg(long, value_name = "NAME", requires = "password_file")]
    user: Option<String>,
    /// A file that holds its password
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    masks: Masks,
    #[command(flatten)]
    admin: AdminFlags,
}

pub async fn execute(
    Arguments { address, out, count, duration, user, password_file, masks, admin }: Arguments,
) -> anyhow::Result<()> {
    let mut admin = admin.connect()?;
    let stop = process::stop_request()?;
    if let Some((user, file)) = user.zip(password_file) {
        let credentials = net::client::basic(&user, &read_secret(&file)?);
        net::add_header(&mut admin.http.settings.headers, "waystation-receiver", &credentials);
    }
    ask_for_header_values(&mut admin);
    let mut writer = FixtureWriter::create(&out, masks)?;
    let recording = record(&mut admin, &address, &mut writer, count.unwrap_or(usize::MAX));
    let ended = stop
        .run_until_cancelled(tokio::time::timeout(duration.unwrap_or(Duration::MAX), recording))
        .await;
    if writer.count() > 0 {
        writer.finish()?;
        say!("Recorded {} requests in {}", writer.count(), out.display());
    }
    ended.and_then(Result::ok).transpose()?;
    ensure!(writer.count() > 0, "no message came for {address}");
    Ok(())
}

async fn record(
    admin: &mut Admin,
    address: &Address,
    writer: &mut FixtureWriter,
    count: usize,
) -> anyhow::Result<()> {
    let mut reply = admin.stream(&["record", address.node.as_str(), address.name.as_str()]).await?;
    let mut steps = HashMap::new();
    let mut unanswered = std::collections::HashSet::new();
    eprintln!("recording {address}");
    let capture = |http: String| Capture::parse(STANDARD.decode(http)?.into());
    while writer.count() < count || !unanswered.is_empty() {
        match serde_json::from_slice(&reply.next_line().await?.context("the node has gone")?)? {
            Recorded::Request { id, mode, keys, http } if writer.count() < count => {
                let added = writer.add(mode, capture(http)?, *keys);
                let Some(step) = or_left_out(added, format_args!("message {id}"))? else {
                    continue;
                };
                unanswered.extend((mode == EndpointMode::Call).then(|| id.clone()));
                steps.insert(id, step);
            }
            Recorded::Answer { id, http } => {
                let Some(step) = steps.get(&id) else { continue };
                let answer = capture(http)?.into_answer();
                let verdict = judge_answer(&answer);
                unanswered.remove(&id);
                let added = writer.answer(*step, answer);
                let Some(keys) = or_left_out(added, format_args!("the answer to {id}"))? else {
                    continue;
                };
                if keys.send.is_some() && (verdict != Verdict::Taken || keys.expect.is_some()) {
                    keys.expect.get_or_insert_default().dead_letter = match verdict {
                        Verdict::Refused => Some(Cause::Rejected),
                        Verdict::Failed => Some(Cause::AttemptsExhausted),
                        Verdict::Unclear | Verdict::Unknown => Some(Cause::NoAnswer),
                        _ => None,
                    };
                }
            }
            Recorded::Ended(cause) => bail!("the recording has ended: {cause}"),
            Recorded::Request { .. } | Recorded::Idle => {}
        }
    }
    Ok(())
}

/// The fixture's writer masks them itself, since it keeps values that differ apart.
pub fn ask_for_header_values(admin: &mut Admin) {
    net::add_header(&mut admin.http.settings.headers, HEADER_VALUES, "show");
}

/// What cannot be masked is left out, with a warning.
pub fn or_left_out<T>(
    written: anyhow::Result<T>,
    what: std::fmt::Arguments,
) -> anyhow::Result<Option<T>> {
    match written {
        Err(error) if error.is::<Invalid>() => {
            eprintln!("warning: {what} is left out: {error:#}");
            Ok(None)
        }
        written => written.map(Some),
    }
}
