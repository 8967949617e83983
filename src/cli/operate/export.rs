//! Writes dead letters out, with their exact bytes.

use std::path::Path;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::Session;
use crate::admin::LetterView;
use crate::cli::{bundle, say};
use crate::files;

/// Into a folder, or else as a JSON line. Of one that is under a policy, it writes all but the body.
pub(super) async fn write(
    session: &mut Session,
    letter: LetterView,
    folder: Option<&Path>,
) -> anyhow::Result<()> {
    let (id, number) = (letter.id.clone(), letter.number.to_string());
    let path = ["dead-letters", &id, "export", &number];
    let has_body = letter.message.as_ref().is_some_and(|message| !message.is_confidential);
    let mut record = serde_json::to_value(&letter)?;
    record["message"].as_object_mut().map(|message| message.remove("content"));
    if !has_body {
        eprintln!("{id} is under a policy, so its body is left out");
    }
    let Some(folder) = folder else {
        if has_body {
            let (mut flow, mut body) = (session.admin.stream(&path).await?, Vec::new());
            while let Some(piece) = flow.next_piece().await? {
                body.extend_from_slice(&piece);
            }
            record["body"] = match String::from_utf8(body) {
                Ok(text) => json!({ "text": text }),
                Err(other) => json!({ "base64": STANDARD.encode(other.as_bytes()) }),
            };
        }
        say!("{record}");
        return Ok(());
    };
    // From the parsed id, so that no answer can name another folder.
    let file = folder.join(format!("{number}-{}", id.parse::<crate::model::MessageId>()?));
    let unwritable = || format!("cannot write in {}", folder.display());
    files::create_private_folder(folder).with_context(unwritable)?;
    if has_body {
        bundle::download(&mut session.admin, &path, &file.with_extension("xml")).await?;
    }
    files::write_private(&file.with_extension("json"), format!("{record:#}\n").as_bytes())
        .and_then(|()| files::sync_folder(folder))
        .with_context(unwritable)
}
