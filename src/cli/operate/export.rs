//! Writes dead letters out, with their exact bytes.

use std::path::Path;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::Session;
use crate::admin::LetterView;
use crate::cli::{bundle, say};
use crate::envelope::fault::Problem;
use crate::platform::files;

/// Writes into a folder, or else as a JSON line. If the node does not give the body, it writes all
/// the rest, and gives the node's reason.
pub(super) async fn write(
    session: &mut Session,
    letter: LetterView,
    folder: Option<&Path>,
) -> anyhow::Result<Option<String>> {
    let number = letter.number.to_string();
    let path = ["dead-letters", &letter.id, "export", &number];
    let mut record = serde_json::to_value(&letter)?;
    record["message"].as_object_mut().map(|message| message.remove("content"));
    let Some(folder) = folder else {
        let fetched = fetch_body(session, &path).await.map(|body| record["body"] = body);
        let cause = why_withheld(fetched)?;
        say!("{record}");
        return Ok(cause);
    };
    // From the parsed id, so that no answer can name another folder.
    let file = folder.join(format!("{number}-{}", letter.id.parse::<crate::model::MessageId>()?));
    let unwritable = || format!("cannot write in {}", folder.display());
    files::create_private_folder(folder).with_context(unwritable)?;
    let fetched = bundle::download(&mut session.admin, &path, &file.with_extension("xml")).await;
    let cause = why_withheld(fetched.map(drop))?;
    files::write_private(&file.with_extension("json"), format!("{record:#}\n").as_bytes())
        .and_then(|()| files::sync_folder(folder))
        .with_context(unwritable)?;
    Ok(cause)
}

async fn fetch_body(session: &mut Session, path: &[&str]) -> anyhow::Result<serde_json::Value> {
    let mut flow = session.admin.stream(path).await?;
    let mut body = Vec::new();
    while let Some(piece) = flow.next_piece().await? {
        body.extend_from_slice(&piece);
    }
    Ok(match String::from_utf8(body) {
        Ok(text) => json!({ "text": text }),
        Err(other) => json!({ "base64": STANDARD.encode(other.as_bytes()) }),
    })
}

/// A body that a policy seals, or that the node has given up, must not keep the others from being written.
fn why_withheld(fetched: anyhow::Result<()>) -> anyhow::Result<Option<String>> {
    let Err(error) = fetched else { return Ok(None) };
    match error.downcast_ref::<Problem>() {
        Some(problem) if ["forbidden", "conflict"].contains(&problem.code.as_str()) => {
            Ok(Some(problem.to_string()))
        }
        _ => Err(error),
    }
}
