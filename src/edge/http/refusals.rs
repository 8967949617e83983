//! The one place where a refusal meets the wire.

use hyper::{StatusCode, header};

use super::HttpEdge;
use crate::envelope::fault::Problem;
use crate::model::{Blame, Refusal};
use crate::net::add_header;
use crate::net::server::{Response, respond_with};
use crate::soap::Version;
use crate::soap::dialect::{Dialect, Refused};

impl HttpEdge {
    /// Refuses a request with no envelope, whose client goes by the status and may read a fault.
    pub fn refuse_plainly(&self, path: &str, refusal: Refusal) -> Response {
        let status = status_of(&refusal, &Dialect::Http);
        let mut response = self.refuse(path, Dialect::from(Version::V12).refuse(refusal));
        *response.status_mut() = status;
        response
    }

    pub fn refuse(&self, path: &str, Refused { dialect, refusal }: Refused) -> Response {
        self.service.note_refusal(path, &refusal);
        let status = status_of(&refusal, &dialect);
        let mut response =
            respond_with(status, Problem::from(&refusal).write_in(&dialect, status.as_u16()));
        if status == StatusCode::UNAUTHORIZED {
            add_header(
                response.headers_mut(),
                header::WWW_AUTHENTICATE,
                r#"Basic realm="Waystation", charset="UTF-8""#,
            );
        }
        if refusal.blame() == Blame::Node {
            add_header(response.headers_mut(), header::RETRY_AFTER, "1");
        }
        response
    }
}

fn status_of(refusal: &Refusal, dialect: &Dialect) -> StatusCode {
    match (refusal, dialect) {
        (Refusal::TooLarge(_), _) => StatusCode::PAYLOAD_TOO_LARGE,
        (Refusal::Anonymous | Refusal::Unauthenticated(_), _) => StatusCode::UNAUTHORIZED,
        _ if refusal.blame() == Blame::Node => StatusCode::SERVICE_UNAVAILABLE,
        // SOAP 1.1 section 6.2, and SOAP 1.2 part 2 table 20.
        (Refusal::VersionMismatch(_) | Refusal::MustUnderstand(_), _)
        | (_, Dialect::Soap(Version::V11, _)) => StatusCode::INTERNAL_SERVER_ERROR,
        (Refusal::Forbidden(_), Dialect::Http) => StatusCode::FORBIDDEN,
        (Refusal::NotFound(_) | Refusal::UnknownAddress(_), Dialect::Http) => StatusCode::NOT_FOUND,
        (Refusal::Conflict(_), Dialect::Http) => StatusCode::CONFLICT,
        _ => StatusCode::BAD_REQUEST,
    }
}
