//! `waystation bind`, `unbind` and `bindings`: a receiver's own bindings, at an exchange on any node.

use std::time::Duration;

use super::connection::{Connection, property};
use super::{printable, say, table};
use crate::client::Client;
use crate::envelope::queue::{Binding, BindingResult, BindingState};
use crate::model::{Match, MessageId, Target, parse_duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Bind a queue to an exchange on any node
    Bind(Change),
    /// Remove a binding
    Unbind(Change),
    /// List an exchange's bindings, or ask what became of a pending request
    Bindings(List),
}

#[derive(clap::Args)]
pub struct Change {
    /// The exchange, as name@node
    exchange: Target,
    /// The queue that is to get its messages
    to: Target,
    /// For a direct exchange a key, and for a topic exchange a pattern
    #[arg(long)]
    key: Option<String>,
    /// A property that must have this value; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = property)]
    headers: Vec<(String, String)>,
    /// A property that need only be there; may be repeated
    #[arg(long, value_name = "NAME")]
    present: Vec<String>,
    /// How many of those must hold: all or any
    #[arg(long = "match", value_name = "RULE")]
    rule: Option<Match>,
    #[command(flatten)]
    asking: Asking,
}

#[derive(clap::Args)]
pub struct List {
    /// The exchange, as name@node
    #[arg(required_unless_present = "request")]
    exchange: Option<Target>,
    /// The id of a request that was pending
    #[arg(long, value_name = "ID", conflicts_with = "exchange")]
    request: Option<MessageId>,
    #[command(flatten)]
    asking: Asking,
}

#[derive(clap::Args)]
struct Asking {
    /// How much longer to wait, if a far node has not answered in a few seconds
    #[arg(long, value_parser = parse_duration, default_value = "0s")]
    wait: Duration,
    #[command(flatten)]
    connection: Connection,
}

pub async fn execute(command: Command) -> anyhow::Result<()> {
    let (Command::Bind(Change { asking, .. })
    | Command::Unbind(Change { asking, .. })
    | Command::Bindings(List { asking, .. })) = &command;
    let mut client = asking.connection.client()?;
    let wait = asking.wait;
    let result = match &command {
        Command::Bind(change) => client.bind_at(&change.exchange, change.binding()).await?,
        Command::Unbind(change) => client.unbind_at(&change.exchange, change.binding()).await?,
        Command::Bindings(List { exchange: Some(exchange), .. }) => {
            return list(&mut client, exchange, wait).await;
        }
        Command::Bindings(List { request, .. }) => BindingResult {
            state: Some(BindingState::Pending),
            request: *request,
            bindings: Vec::new(),
        },
    };
    match settle(&mut client, result, wait).await? {
        Some(bindings) if bindings.is_empty() => say!("done"),
        Some(bindings) => print(bindings)?,
        None => {}
    }
    Ok(())
}

impl Change {
    fn binding(&self) -> Binding {
        let headers = self.headers.iter().cloned().collect();
        let present = self.present.clone();
        Binding { to: self.to.clone(), key: self.key.clone(), rule: self.rule, headers, present }
    }
}

async fn list(client: &mut Client, exchange: &Target, wait: Duration) -> anyhow::Result<()> {
    let mut all = Vec::new();
    loop {
        let page = client.bindings_at(exchange, all.len() as u32).await?;
        match settle(client, page, wait).await? {
            Some(page) if page.is_empty() => return print(all),
            Some(page) => all.extend(page),
            None => return Ok(()),
        }
    }
}

/// Waits for the result. If it is still pending, this says so and gives `None`.
async fn settle(
    client: &mut Client,
    mut result: BindingResult,
    wait: Duration,
) -> anyhow::Result<Option<Vec<Binding>>> {
    let pending = |result: &BindingResult| {
        result.request.filter(|_| result.state == Some(BindingState::Pending))
    };
    if let Some(id) = pending(&result) {
        result = client.binding_result(id, wait).await?;
    }
    let Some(id) = pending(&result) else { return Ok(Some(result.bindings)) };
    say!("pending {id}");
    eprintln!(
        "The request is stored, and goes when the links allow. For its result: waystation bindings --request {id}"
    );
    Ok(None)
}

fn print(bindings: Vec<Binding>) -> anyhow::Result<()> {
    let row = |Binding { to, key, rule, headers, present }| {
        let tests = Vec::from_iter(
            headers.iter().map(|(name, value)| format!("{name}={value}")).chain(present),
        );
        let tests = if tests.is_empty() {
            String::new()
        } else {
            format!("{} of {}", rule.unwrap_or_default(), tests.join(", "))
        };
        [to.to_string(), printable(&key.unwrap_or_default()), printable(&tests)]
    };
    table::print(["to", "key", "headers"], bindings.into_iter().map(row))
}
