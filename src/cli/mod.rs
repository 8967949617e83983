//! The command line: one file for each subcommand.
//!
//! It owns flags, printing and exit codes. It may use every other folder, and none uses it.

mod admin;
mod bench;
mod bindings;
mod bundle;
mod call;
mod check;
mod connection;
mod demo;
mod enrol;
mod import;
mod inspect;
mod keys;
mod operate;
mod outcome;
mod publish;
mod receive;
mod record;
mod replay;
mod route;
mod run;
mod send;
mod setup;
mod store;
mod subscribe;
mod table;
mod up;
mod verify;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;
use tracing_subscriber::EnvFilter;

/// A store-and-forward relay for SOAP.
#[derive(Parser)]
#[command(name = "waystation", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written
    #[arg(long, global = true, env = "WAYSTATION_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show three nodes carrying real envelopes through an outage
    Demo,
    #[command(flatten)]
    Setup(setup::Command),
    /// Run one node
    Run(run::Arguments),
    /// Run every node of a topology on this machine
    Up(up::Arguments),
    /// Check a topology, and print its routes
    Check(check::Arguments),
    /// Show where a message to an exchange would go, and why
    Route(route::Arguments),
    /// Make, renew or revoke a network's certificates and passwords
    Keys(keys::Arguments),
    /// Get certificates for keys that never leave their node
    #[command(subcommand)]
    Enrol(enrol::Step),
    /// Send envelopes one way, and print their ids
    Send(send::Arguments),
    /// Call a far service, and print its answer
    Call(call::Arguments),
    /// Take messages from a queue, and print them
    Receive(receive::Arguments),
    #[command(flatten)]
    Bindings(bindings::Command),
    /// Show where a message's delivery condition stands
    Outcome(outcome::Arguments),
    /// Check a proof of delivery, offline
    Verify(verify::Arguments),
    /// Publish envelopes to a channel
    Publish(publish::Arguments),
    /// Follow a channel, and print its envelopes
    Subscribe(subscribe::Arguments),
    #[command(flatten)]
    Operate(operate::Command),
    /// Back a node's store up, restore it, or check it
    #[command(subcommand)]
    Store(store::Job),
    /// Carry an offline link's traffic in files
    Bundle(bundle::Arguments),
    /// Record an address's traffic on a running node, as a fixture
    Record(record::Arguments),
    /// Make a fixture from a HAR file or a SoapUI project
    Import(import::Arguments),
    /// Send fixtures through a network, and compare what happens
    Replay(replay::Arguments),
    /// Unwrap one of Waystation's envelopes, layer by layer
    Inspect(inspect::Arguments),
    /// Measure a chain of three nodes on this machine
    Bench(bench::Arguments),
}

/// The whole program. It is no part of the library's promises.
pub fn main() -> ExitCode {
    let Arguments { command, log_format } = Arguments::parse();
    let level = if matches!(command, Command::Run(_) | Command::Up(_)) {
        tracing::Level::INFO
    } else {
        tracing::Level::WARN
    };
    let filter = EnvFilter::builder()
        .with_env_var("WAYSTATION_LOG")
        .with_default_directive(level.into())
        .from_env_lossy();
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    match log_format {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    match execute(command) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    if matches!(command, Command::Run(_) | Command::Up(_) | Command::Store(_)) {
        // Stores, backups and logs hold other people's messages.
        crate::platform::process::make_new_files_private();
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = match command {
        // One thread for each core would leave none for the writer.
        Command::Run(_) | Command::Up(_) if cores > 2 => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    // Blocking threads sign, and more of them would only take memory.
    let runtime = builder
        .worker_threads((cores - 1).max(1))
        .max_blocking_threads(cores + 2)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        match command {
            Command::Demo => demo::execute().await,
            Command::Run(arguments) => run::execute(arguments).await,
            Command::Up(arguments) => up::execute(arguments).await,
            Command::Check(arguments) => check::execute(&arguments),
            Command::Route(arguments) => route::execute(arguments),
            Command::Keys(arguments) => keys::execute(arguments),
            Command::Enrol(step) => enrol::execute(step),
            Command::Send(arguments) => send::execute(arguments).await,
            Command::Call(arguments) => call::execute(arguments).await,
            Command::Receive(arguments) => receive::execute(arguments).await,
            Command::Bindings(command) => bindings::execute(command).await,
            Command::Outcome(arguments) => outcome::execute(arguments).await,
            Command::Verify(arguments) => verify::execute(arguments),
            Command::Publish(arguments) => publish::execute(arguments).await,
            Command::Subscribe(arguments) => subscribe::execute(arguments).await,
            Command::Record(arguments) => record::execute(arguments).await,
            Command::Import(arguments) => import::execute(arguments),
            Command::Replay(arguments) => return Ok(replay::execute(arguments).await),
            Command::Inspect(arguments) => inspect::execute(arguments),
            Command::Operate(command) => operate::execute(command).await,
            Command::Setup(command) => setup::execute(command),
            Command::Store(job) => store::execute(job).await,
            Command::Bundle(arguments) => bundle::execute(arguments).await,
            Command::Bench(arguments) => bench::execute(arguments).await,
        }?;
        Ok(ExitCode::SUCCESS)
    })
}

/// Text from elsewhere must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Prints a line, but a closed pipe is an error and not a panic.
macro_rules! say {
    ($($text:tt)*) => {
        std::io::Write::write_all(&mut std::io::stdout(), (format!($($text)*) + "\n").as_bytes())?
    };
}
use say;
