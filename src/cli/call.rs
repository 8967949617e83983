//! `waystation call`: a request and its answer, from a shell.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::connection::{Connection, Labels};
use crate::edge::http::judge_answer;
use crate::engine::queue::Verdict;
use crate::model::{Address, parse_duration};

#[derive(clap::Args)]
pub struct Arguments {
    /// The service's queue, as name@node
    to: Address,
    /// The request's envelope; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// How long to wait for the answer
    #[arg(long, value_parser = parse_duration, default_value = "55s")]
    wait: Duration,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(
    Arguments { to, file, wait, labels, connection }: Arguments,
) -> anyhow::Result<()> {
    let answer = connection
        .client()?
        .call(&to, labels.content.payload(&file)?, &labels.options(), wait)
        .await?;
    let mut out = std::io::stdout();
    out.write_all(&answer.payload.body)?;
    out.flush()?;
    ensure!(
        judge_answer(&answer) == Verdict::Taken,
        "the service answered with a fault (HTTP {})",
        answer.status
    );
    Ok(())
}
