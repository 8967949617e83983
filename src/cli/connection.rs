//! The flags that `send`, `call` and `receive` share.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use crate::client::Client;
use crate::model::{Algorithm, Name, Options, Payload, Priority, Target, parse_duration};
use crate::platform::files::{read_secret, read_text};

#[derive(clap::Args)]
pub struct Connection {
    /// The node to talk to
    #[arg(long, env = "WAYSTATION_URL", default_value = "http://127.0.0.1:7401")]
    url: String,
    #[command(flatten)]
    credentials: Credentials,
}

#[derive(clap::Args)]
pub struct Credentials {
    /// The application to speak as
    #[arg(long, env = "WAYSTATION_USER", value_name = "NAME")]
    user: Option<String>,
    /// A file that holds its password
    #[arg(long, env = "WAYSTATION_PASSWORD_FILE", value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// The CA to trust for https, in PEM
    #[arg(long, env = "WAYSTATION_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    /// The application's certificate, in PEM, in place of a password
    #[arg(
        long,
        env = "WAYSTATION_CLIENT_CERTIFICATE",
        value_name = "FILE",
        requires = "client_key"
    )]
    client_certificate: Option<PathBuf>,
    /// Its key
    #[arg(
        long,
        env = "WAYSTATION_CLIENT_KEY",
        value_name = "FILE",
        requires = "client_certificate"
    )]
    client_key: Option<PathBuf>,
}

impl Connection {
    pub fn client(&self) -> anyhow::Result<Client> {
        self.credentials.client(&self.url)
    }
}

impl Credentials {
    pub fn client(&self, url: &str) -> anyhow::Result<Client> {
        let mut client = Client::new(url)?;
        if let Some(user) = &self.user {
            let password = self.password_file.as_deref().map(read_secret).transpose()?;
            client = client.with_basic(user, &password.unwrap_or_default());
        }
        if let Some((certificate, key)) =
            self.client_certificate.as_ref().zip(self.client_key.as_ref())
        {
            client = client.with_certificate(&read_text(certificate)?, &read_text(key)?);
        }
        if let Some(ca) = &self.ca {
            client = client.with_ca(&read_text(ca)?)?;
        }
        Ok(client)
    }
}

#[derive(clap::Args)]
pub struct Content {
    /// The SOAP action
    #[arg(long, value_parser = header_text)]
    action: Option<String>,
    /// The media type, sent as it is [default: from the envelope's version and encoding]
    #[arg(long, value_name = "TYPE", value_parser = header_text)]
    content_type: Option<String>,
    /// The routing key
    #[arg(long, value_parser = xml_text)]
    pub key: Option<String>,
    /// A property; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property)]
    pub properties: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Labels {
    #[command(flatten)]
    pub content: Content,
    /// 0 to 9; 9 goes first [default: 4]
    #[arg(long)]
    priority: Option<Priority>,
    /// The message's lifetime, such as 90s or 7d
    #[arg(long, value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// How long no consumer may have it
    #[arg(long, value_parser = parse_duration)]
    delay: Option<Duration>,
    /// A stronger cipher than the queue's policy asks for: aes-256-gcm
    #[arg(long)]
    algorithm: Option<Algorithm>,
    /// A delivery condition on the node
    #[arg(long, value_name = "NAME")]
    condition: Option<Name>,
    /// Where the outcome is to be put
    #[arg(long, value_name = "ADDRESS")]
    outcome_to: Option<Target>,
    /// Ask the destination for a signed proof, to be had at /messages/ID/proof
    #[arg(long)]
    proof: bool,
}

/// Services read other bytes in a header in many ways, so none would surely get what was meant.
fn header_text(text: &str) -> Result<String, String> {
    match text.chars().find(|c| !matches!(c, ' '..='~')) {
        Some(c) => Err(format!(
            "it holds {c:?}; an HTTP header carries printable ASCII, so remove or percent-encode that"
        )),
        None => Ok(text.into()),
    }
}

fn xml_text(text: &str) -> Result<String, String> {
    let mut xml = crate::soap::xml::Writer::default();
    xml.text(text);
    xml.replaced
        .map_or_else(|| Ok(text.into()), |c| Err(format!("it holds {c:?}, which XML cannot carry")))
}

pub fn property(text: &str) -> Result<(String, String), String> {
    let text = xml_text(text)?;
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Labels {
    pub fn options(&self) -> Options {
        Options {
            key: self.content.key.clone(),
            priority: self.priority,
            ttl: self.ttl,
            proof: self.proof,
            delay: self.delay,
            algorithm: self.algorithm,
            condition: self.condition.clone(),
            outcome_to: self.outcome_to.clone(),
            properties: self.content.properties.iter().cloned().collect(),
        }
    }
}

impl Content {
    pub fn payload(&self, file: &Path) -> anyhow::Result<Payload> {
        let body = read(file)?;
        let Some(content_type) = self.content_type.clone() else {
            return Payload::of_envelope(body, self.action.as_deref()).with_context(|| {
                format!("{} (for other than SOAP, give --content-type)", file.display())
            });
        };
        let soap_action = self.action.as_ref().map(|action| format!("\"{action}\""));
        Ok(Payload { content_type: Some(content_type), soap_action, body: body.into() })
    }
}

/// `-` is standard input.
fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = if file == "-" {
        std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        std::fs::read(file)
    };
    read.with_context(|| format!("cannot read {}", file.display()))
}
