//! `audit.log` in the data folder: a JSON line for each operator's change, and each refusal for want of trust.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde_json::json;

use super::Service;
use crate::engine::WakeKey;
use crate::engine::overview::Incident;
use crate::model::Timestamp;
use crate::net::server::peer;

/// At this size a file replaces its `.1`, so that a flood cannot fill the disk.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FIELD_BYTES: usize = 1000;

const EVERYTHING: &str = "audit.log";
/// Only a holder of the operator's token can add to it, so no flood pushes anything out.
const OPERATORS: &str = "audit.log.operators";

pub struct Audit(Mutex<PathBuf>);

impl Audit {
    pub fn new(data: &Path) -> Self {
        Self(Mutex::new(data.to_owned()))
    }

    pub fn record(&self, event: &str, subject: impl Display, cause: impl Display) {
        self.append(
            EVERYTHING,
            &line(event, shorten(&subject.to_string()), shorten(&cause.to_string())),
        );
    }

    pub fn record_for_operator(&self, event: &str, subject: impl Display, cause: impl Display) {
        let line = line(event, &subject.to_string(), &cause.to_string());
        self.append(OPERATORS, &line);
        self.append(EVERYTHING, &line);
    }

    fn append(&self, file: &str, line: &str) {
        let folder = self.0.lock();
        let path = folder.join(file);
        let append = || {
            if std::fs::metadata(&path).is_ok_and(|file| file.len() >= MAX_BYTES) {
                std::fs::rename(&path, path.with_added_extension("1"))?;
            }
            crate::platform::files::private_options()
                .create(true)
                .append(true)
                .open(&path)?
                .write_all(format!("{line}\n").as_bytes())
        };
        if let Err(error) = append() {
            tracing::error!(%error, %line, "cannot write to the audit log");
        }
    }
}

fn line(event: &str, subject: &str, cause: &str) -> String {
    let at = Timestamp::from(SystemTime::now()).to_string();
    json!({ "version": 1, "at": at, "event": event, "peer": peer(), "subject": subject, "cause": cause }).to_string()
}

/// Cuts text that a stranger may have chosen to a length that is fit for a log.
pub fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_FIELD_BYTES)]
}

/// The core has no file of its own to write to.
pub async fn record_incidents(service: Arc<Service>) {
    loop {
        let incidents = service
            .node
            .wait(WakeKey::Incidents, Duration::from_hours(24), |core| {
                core.overview().take_incidents()
            })
            .await;
        for Incident { id, sender, cause } in incidents.into_iter().flatten().flatten() {
            service.audit.record("message-refused", format_args!("{id} from {sender}"), cause);
        }
    }
}
