//! What every task of a running node shares, and the one place where a refusal meets the wire.

use std::sync::Arc;

use base64::Engine;
use hyper::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};

use super::admin::Counters;
use super::gateway::Descriptions;
use super::peers::Callers;
use crate::envelope::fault::Problem;
use crate::model::{Address, Blame, Name, NodeName, Refusal};
use crate::net::body::Budget;
use crate::net::server::{Response, Tasks, respond_with};
use crate::net::{self, add_header};
use crate::node::Node;
use crate::node::codec::Codec;
use crate::soap::Version;
use crate::soap::inspect::Unreadable;
use crate::topology::{NodeSettings, Topology};

const MIN_BUDGET_BYTES: u64 = 256 << 20;

pub struct Station {
    pub me: NodeName,
    pub topology: Arc<Topology>,
    pub settings: NodeSettings,
    pub node: Node,
    pub codec: Codec,
    pub tasks: Tasks,
    pub counters: Counters,
    pub descriptions: Descriptions,
    pub callers: Callers,
    /// Apart from the peers', so that a flood of senders cannot stop the links that drain it.
    pub application_budget: Budget,
    pub peer_budget: Budget,
}

impl Station {
    pub fn new(
        me: NodeName,
        topology: Arc<Topology>,
        node: Node,
        tasks: Tasks,
    ) -> anyhow::Result<Self> {
        let budget = MIN_BUDGET_BYTES.max(4 * topology.limits.message_size.as_u64());
        Ok(Self {
            settings: topology.node(&me)?.clone(),
            codec: Codec { me: me.clone() },
            callers: Callers::new(&me, &topology),
            counters: Counters::default(),
            descriptions: Descriptions::default(),
            application_budget: Budget::new(budget),
            peer_budget: Budget::new(budget),
            me,
            topology,
            node,
            tasks,
        })
    }

    pub fn max_message_bytes(&self) -> u64 {
        self.topology.limits.message_size.as_u64()
    }

    /// Of one of our own envelopes: the largest message in base64, beside a full batch of others.
    pub fn max_envelope_bytes(&self) -> u64 {
        self.max_message_bytes() * 3 / 2 + (16 << 20)
    }

    /// A caller is its unchecked Basic name, else `anonymous`.
    pub fn identify(&self, headers: &HeaderMap) -> Address {
        let name = basic_credentials(headers).map_or_else(Name::anonymous, |(user, _)| {
            let as_it_is = user.parse().ok().filter(|name: &Name| !name.is_reserved());
            // Such as `CORP\orders`: a name meant for the service, which must still tell senders apart.
            as_it_is.unwrap_or_else(|| Name::standing_for(&Sha256::digest(&user).into()))
        });
        Address::new(&name, &self.me)
    }

    /// Logged and counted too, since some clients never show a fault.
    pub fn note_refusal(&self, path: &str, refusal: &Refusal) {
        self.counters.count_refusal(refusal.code());
        tracing::warn!(?path, code = refusal.code(), cause = ?Problem::from(refusal).to_string(), "refused");
    }

    pub fn refuse(&self, path: &str, Unreadable { version, refusal }: Unreadable) -> Response {
        self.note_refusal(path, &refusal);
        let status = match (&refusal, refusal.blame(), version) {
            (Refusal::TooLarge(_), ..) => StatusCode::PAYLOAD_TOO_LARGE,
            (_, Blame::Node, _) => StatusCode::SERVICE_UNAVAILABLE,
            // SOAP 1.1 section 6.2, and SOAP 1.2 part 2 table 20.
            (Refusal::VersionMismatch(_) | Refusal::MustUnderstand(_), ..) | (.., Version::V11) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            (.., Version::V12) => StatusCode::BAD_REQUEST,
        };
        let mut response = respond_with(status, Problem::from(&refusal).write(version, None));
        if refusal.blame() == Blame::Node {
            add_header(response.headers_mut(), header::RETRY_AFTER, "1");
        }
        response
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let authorization = net::header(headers, header::AUTHORIZATION)?;
    let (_, encoded) =
        authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = base64::engine::general_purpose::STANDARD.decode(encoded.trim()).ok()?;
    let (user, password) = String::from_utf8_lossy(&decoded)
        .split_once(':')
        .map(|(user, password)| (user.to_owned(), password.to_owned()))?;
    (!user.is_empty()).then_some((user, password))
}
