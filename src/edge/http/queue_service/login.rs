//! Who asks: by the request's HTTP credentials, or else by its WS-Security `UsernameToken`.

use std::sync::Arc;

use crate::model::{Payload, Refusal};
use crate::net::body::{Inbound, Share};
use crate::service::{Credentials, Service, Session};
use crate::soap::dialect::Dialect;
use crate::soap::inspect::inspect_start;
use crate::soap::security::UsernameToken;

/// How much is read of a stranger's request. It must reach into the body.
const START_BYTES: usize = 64 * 1024;

/// `dialect` becomes that of the envelope, if that has to be looked at.
pub async fn read_request(
    service: &Arc<Service>,
    credentials: Credentials,
    labels: Payload<()>,
    body: Inbound,
    dialect: &mut Dialect,
) -> Result<(Session, Payload, Share), Refusal> {
    let (session, (body, share)) = match service.authenticate(credentials).await {
        // A compressed body is held whole before any of it can be read.
        Err(Refusal::Anonymous) if body.coding.is_none() => {
            let mut reader = service.open_enclosing(body).await?;
            let start = labels.clone().with_body(reader.take(START_BYTES).await?);
            let summary = inspect_start(&start).map_err(|_| Refusal::Anonymous)?;
            *dialect = summary.dialect();
            (
                by_token(service, summary.security.token.ok_or(Refusal::Anonymous)?).await?,
                reader.finish(start.body).await?,
            )
        }
        session => {
            let session = session?;
            let read = session.read_enclosing(body).await?;
            (session, read)
        }
    };
    Ok((session, labels.with_body(body), share))
}

pub async fn by_token(
    service: &Arc<Service>,
    UsernameToken { name, password }: UsernameToken,
) -> Result<Session, Refusal> {
    if password.is_none() && service.config().has_keys() {
        return Err(Refusal::Unauthenticated(
            "this node cannot check a PasswordDigest; send PasswordText".into(),
        ));
    }
    service
        .authenticate(Credentials {
            login: Some((name, password.unwrap_or_default())),
            certificate: None,
        })
        .await
}
