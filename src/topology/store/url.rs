//! Reads a store's URL as libpq does (PostgreSQL's manual, "Connection URIs"), so that a node reaches
//! the server that `psql` reaches. The driver's own reader adds the query's hosts and ports to the
//! others, where libpq replaces them. No error quotes the URL, which may hold a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use tokio_postgres::Config;

use crate::model::Invalid;

const SUPPORTED: [&str; 19] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslmode",
    "sslnegotiation",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];

/// An error names an option only if it begins like one of libpq's or JDBC's. Any other word may be
/// the end of a password.
const KNOWN_BEGINNINGS: [&str; 15] = [
    "client_encoding",
    "currentSchema",
    "fallback_application_name",
    "gss",
    "keepalives_",
    "krbsrvname",
    "max_protocol_version",
    "min_protocol_version",
    "oauth_",
    "passfile",
    "replication",
    "require",
    "scram_",
    "service",
    "ssl",
];

/// A PostgreSQL URL, whose `Debug` leaves the password out.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct PostgresUrl(pub Config);

impl TryFrom<String> for PostgresUrl {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let rest = text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| {
            Invalid::new("a store's URL starts with postgres://; leave `store` out for SQLite")
        })?;
        let config = Options::of_url(rest)?.into_config()?;
        check_hosts(&config)?;
        Ok(Self(config))
    }
}

/// What a URL says, by libpq's keywords. A later value replaces an earlier one.
#[derive(Default)]
struct Options(BTreeMap<&'static str, String>);

impl Options {
    fn of_url(url: &str) -> Result<Self, Invalid> {
        let mut options = Self::default();
        let rest = match url.split_once('@').filter(|(login, _)| !login.contains('/')) {
            Some((login, rest)) => {
                let (user, password) = login.split_once(':').unwrap_or((login, ""));
                options.set("user", user)?;
                options.set("password", password)?;
                rest
            }
            None => url,
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        if place.contains('@') {
            return Err(Invalid::new(
                "the URL has a user, password or database whose `@` or `/` is not percent-encoded",
            ));
        }
        let (servers, database) = place.split_once('/').unwrap_or((place, ""));
        options.set_servers(servers)?;
        options.set("dbname", database)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| unsupported(""))?;
            match decode(name)?.as_str() {
                "ssl" if value == "true" => options.set("sslmode", "require")?,
                name => {
                    let keyword = SUPPORTED.into_iter().find(|keyword| *keyword == name);
                    options.set(keyword.ok_or_else(|| unsupported(name))?, value)?;
                }
            }
        }
        Ok(options)
    }

    fn set(&mut self, keyword: &'static str, encoded: &str) -> Result<(), Invalid> {
        self.0.insert(keyword, decode(encoded)?);
        Ok(())
    }

    /// Reads a list such as `db1:5433,[::1],db3`.
    fn set_servers(&mut self, servers: &str) -> Result<(), Invalid> {
        let mut hosts = Vec::new();
        let mut ports = Vec::new();
        for server in servers.split(',') {
            let (host, port) = match server.strip_prefix('[') {
                Some(bracketed) => bracketed
                    .split_once("]:")
                    .or_else(|| Some((bracketed.strip_suffix(']')?, "")))
                    .ok_or_else(|| Invalid::new("write an IPv6 host as [::1] or [::1]:5432"))?,
                None => server.split_once(':').unwrap_or((server, "")),
            };
            hosts.push(host);
            ports.push(port);
        }
        self.set("host", &hosts.join(","))?;
        self.set("port", &ports.join(","))
    }

    fn into_config(self) -> Result<Config, Invalid> {
        let mut settings = String::new();
        for (keyword, value) in self.0.iter().filter(|(_, value)| !value.is_empty()) {
            let value = match (*keyword, value.as_str()) {
                // Where TLS is required, the server's certificate and name are always verified.
                ("sslmode", "verify-ca" | "verify-full") => "require",
                // Both work with TLS or without, and differ only in which they try first.
                ("sslmode", "allow") => "prefer",
                ("target_session_attrs", "any" | "primary" | "read-write") => "read-write",
                ("target_session_attrs", _) => {
                    return Err(Invalid::new(
                        "a node needs the server that takes writes, so `target_session_attrs` must be read-write, primary or any",
                    ));
                }
                (_, value) => value,
            };
            let quoted = value.replace('\\', r"\\").replace('\'', r"\'");
            settings += &format!("{keyword}='{quoted}' ");
        }
        settings.parse().map_err(|error| Invalid::new(format!("{:#}", anyhow::Error::from(error))))
    }
}

fn decode(encoded: &str) -> Result<String, Invalid> {
    let decoded = percent_decode_str(encoded).decode_utf8();
    Ok(decoded.map_err(|_| Invalid::new("a percent-encoded part of the URL is not UTF-8"))?.into())
}

fn unsupported(name: &str) -> Invalid {
    let is_known = KNOWN_BEGINNINGS.iter().any(|beginning| name.starts_with(beginning));
    Invalid::new(match name {
        "sslrootcert" => {
            "the option `sslrootcert` is not supported; give the CA as `store_ca`".into()
        }
        "passfile" => "the option `passfile` is not supported; use `store_password`".into(),
        _ if is_known => format!("the option `{name}` is not supported in a store's URL"),
        _ => "the URL has an unknown option, or a password that is not percent-encoded".to_owned(),
    })
}

fn check_hosts(config: &Config) -> Result<(), Invalid> {
    let names = config.get_hosts().len();
    let addresses = config.get_hostaddrs().len();
    let hosts = names.max(addresses);
    let ports = config.get_ports().len();
    let nameless = tokio_postgres::config::Host::Tcp(String::new());
    if hosts == 0 || config.get_hosts().contains(&nameless) {
        Err(Invalid::new("the store's URL names no host, or has an empty one in its list"))
    } else if names > 0 && addresses > 0 && names != addresses {
        Err(Invalid::new(format!("the URL has {names} in `host` and {addresses} in `hostaddr`")))
    } else if ports > 1 && ports != hosts {
        Err(Invalid::new(format!(
            "the URL has {hosts} in `host` and {ports} in `port`; give one port, or one for each host"
        )))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rest: &str) -> Result<Config, String> {
        let url = PostgresUrl::try_from(format!("postgres://{rest}"));
        url.map(|url| url.0).map_err(|error| error.to_string())
    }

    #[test]
    fn a_url_means_what_it_means_to_libpq() {
        for (url, meaning) in [
            ("me@db:1/relay?port=2", "user=me host=db port=2 dbname=relay"),
            ("db/relay?port=2", "host=db port=2 dbname=relay"),
            ("old:1?host=new", "host=new port=1"),
            ("?host=a,b&port=1,2", "host=a,b port=1,2"),
            ("a,b?port=1&port=2", "host=a,b port=2"),
            ("[::1]:1,b", "host=::1,b port=1,5432"),
            ("%2Frun%2Fpg/relay", "host=/run/pg dbname=relay"),
            ("/a?host=/run/pg&dbname=b", "host=/run/pg dbname=b"),
            ("db/relay?user=me@company", "host=db dbname=relay user=me@company"),
            ("me:a%27%5C%20b@db", r"user=me password='a\'\\ b' host=db"),
            (
                "me:sslmode=verify-ca@db?ssl=true",
                "user=me password=sslmode=verify-ca host=db sslmode=require",
            ),
            ("db?sslmode=allow", "host=db sslmode=prefer"),
            ("db?target_session_attrs=primary", "host=db target_session_attrs=read-write"),
            ("db?sslmode=verify%2Dfull", "host=db sslmode=require"),
        ] {
            assert_eq!(read(url), Ok(meaning.parse().unwrap()), "{url}");
        }
    }

    #[test]
    fn what_cannot_work_is_refused_by_name() {
        for (url, name) in [
            ("db?sslcert=me.pem", "`sslcert`"),
            ("db?service=relay", "`service`"),
            ("db?sslrootcert=ca.pem", "`store_ca`"),
            ("db?sslmode=never", "`sslmode`"),
            ("db?target_session_attrs=read-only", "`target_session_attrs`"),
            ("a,b,c?port=1,2", "`port`"),
            ("a,b?hostaddr=127.0.0.1", "`hostaddr`"),
            ("a,,b", "empty"),
            ("/relay", "no host"),
            ("me:12/34@db/relay", "percent-encoded"),
        ] {
            let error = read(url).unwrap_err();
            assert!(error.contains(name), "{url}: {error}");
        }
    }
}
