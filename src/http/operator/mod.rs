//! The operator API on `admin`. Every request needs a token, even on loopback.

mod bundles;
mod record;
mod tokens;

use std::sync::Arc;

use hyper::{Method, StatusCode};

pub use bundles::Imported;
pub use record::Recorded;
pub use tokens::{Clearance, Tokens, URL_FILE};

use super::station::Station;
use crate::model::Refusal;
use crate::net::Line;
use crate::net::server::{Request, Response, respond_as};

pub async fn answer(
    station: &Arc<Station>,
    path: &[&str],
    request: Request,
    line: &Line,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let clearance = station.tokens.check(&head.headers)?;
    match (head.method.clone(), path) {
        (Method::GET, ["status"]) => json(&station.node.run(|core| core.figures()).await?),
        (Method::POST, _) if clearance != Clearance::Operator => {
            Err(Refusal::Forbidden("this token can only read".into()))
        }
        (Method::POST, ["record", node, name]) => {
            record::start(station, format!("{name}@{node}").parse()?, &head.headers, line)
        }
        (Method::POST, ["bundles"]) => json(&bundles::import(station, &head.headers, body).await?),
        (Method::POST, ["bundles", to, max_bytes]) => {
            let bundle =
                bundles::export(station, to.parse()?, max_bytes.parse().unwrap_or(u64::MAX))
                    .await?;
            Ok(respond_as(StatusCode::OK, "application/octet-stream", "").map(|_| bundle))
        }
        _ => Err(Refusal::NotFound("the operator API has no such path".into())),
    }
}

fn json(value: &impl serde::Serialize) -> Result<Response, Refusal> {
    let body =
        serde_json::to_vec(value).map_err(|error| Refusal::Unavailable(error.to_string()))?;
    Ok(respond_as(StatusCode::OK, "application/json", body))
}
