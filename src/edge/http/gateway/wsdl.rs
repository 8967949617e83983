//! `?wsdl`: a far service's description, with this node's address in it.

use std::sync::Arc;

use hyper::StatusCode;
use url::form_urlencoded;

use super::Entrance;
use super::options::{SINGLE_WSDL, asks_for_wsdl};
use crate::edge::http::HttpEdge;
use crate::edge::http::descriptions::has_description;
use crate::edge::wsrm;
use crate::model::{Address, Refusal};
use crate::net::server::{Response, respond_as, respond_not_allowed, respond_text};
use crate::peer::QueryError;
use crate::service::Session;
use crate::soap::wsdl::Document;

pub async fn wsdl(
    edge: &Arc<HttpEdge>,
    session: &Session,
    target: &hyper::Uri,
    url: url::Url,
    entrance: Result<Entrance, Refusal>,
) -> Result<Response, Refusal> {
    if let Ok(entrance) = &entrance {
        session.check_send(&entrance.to)?;
    }

    let query = form_urlencoded::parse(target.query().unwrap_or("").as_bytes());
    let (asked, options): (Vec<_>, Vec<_>) = query.partition(|(name, _)| asks_for_wsdl(name));
    let Some((edition, number)) = asked.first() else {
        return Ok(respond_not_allowed("POST", "post a message here, or add ?wsdl"));
    };
    let refuse = |status, refusal: Refusal| {
        edge.service.note_refusal(target.path(), &refusal);
        Ok(respond_text(status, refusal))
    };
    let is_reliable = entrance.as_ref().is_ok_and(|it| it.reliable.is_some());
    let to = match entrance.and_then(|entrance| with_description(edge, entrance.to)) {
        Ok(to) => to,
        Err(refusal) => return refuse(StatusCode::NOT_FOUND, refusal),
    };
    let description = match edge
        .descriptions
        .current(edge, &to)
        .await
        .map_err(|error| error.within(format_args!("cannot fetch the WSDL of {to}")))
    {
        Ok(description) => description,
        Err(QueryError::Lasting(cause)) => {
            return refuse(StatusCode::BAD_GATEWAY, Refusal::NotFound(cause));
        }
        Err(QueryError::Passing(cause)) => {
            return refuse(StatusCode::SERVICE_UNAVAILABLE, Refusal::Unavailable(cause));
        }
    };
    let options = form_urlencoded::Serializer::new(String::new()).extend_pairs(&options).finish();
    let (address, separator) =
        if options.is_empty() { (url.into(), '?') } else { (format!("{url}?{options}"), '&') };
    let document = match (edition.eq_ignore_ascii_case(SINGLE_WSDL), &**number) {
        (true, _) => Some(Document::Single),
        (false, "") => Some(Document::Numbered(0)),
        (false, number) => number.parse().ok().map(Document::Numbered),
    };
    match document.and_then(|it| {
        description.render(it, &address, |number| format!("{address}{separator}wsdl={number}"))
    }) {
        Some(text) => Ok(respond_wsdl(if is_reliable { wsrm::add_policy(text) } else { text })),
        None => {
            refuse(StatusCode::NOT_FOUND, Refusal::NotFound("the WSDL has no such import".into()))
        }
    }
}

fn with_description(edge: &HttpEdge, to: Address) -> Result<Address, Refusal> {
    edge.service.topology().node(&to.node)?;
    match has_description(edge, &to) {
        true => Ok(to),
        false => Err(Refusal::NotFound(format!(
            "{to} has no WSDL: its queue has neither `deliver` nor `wsdl`"
        ))),
    }
}

/// Its addresses follow from the caller's headers, so no cache may give it to another.
pub fn respond_wsdl(document: String) -> Response {
    let mut response = respond_as(StatusCode::OK, "text/xml; charset=utf-8", document);
    crate::net::add_header(
        response.headers_mut(),
        hyper::header::CACHE_CONTROL,
        "private, no-cache",
    );
    response
}
