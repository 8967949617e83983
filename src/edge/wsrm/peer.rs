//! The requests of the protocol itself, by which this node opens and ends its sequences at a service.

use hyper::HeaderMap;
use url::Url;
use uuid::Uuid;

use super::faults::REFUSED;
use super::wire::{self, Versions, identifier, is_ours};
use crate::engine::sequence::{Binding, GivenUp, Numbers, Remote};
use crate::model::{Extent, Payload, RmVersion, Role};
use crate::net::client::Client;
use crate::soap::Version;
use crate::soap::addressing::{self, WSA};
use crate::soap::answer::excerpt;
use crate::soap::head::{Head, with_head};
use crate::soap::inspect::{Summary, inspect};
use crate::soap::xml::Writer;

/// A service, and how to speak to it.
pub struct Peer {
    pub(super) url: Url,
    pub(super) versions: Versions,
    /// The headers of the push, which may have its sender's credentials.
    headers: HeaderMap,
}

impl Peer {
    /// It speaks the versions of this message.
    pub fn new(url: &Url, rm: RmVersion, message: &Summary, headers: &HeaderMap) -> Self {
        let addressing = message.addressing.namespace.unwrap_or(WSA);
        let versions = Versions { rm, soap: message.version, addressing };
        Self { url: url.clone(), versions, headers: headers.clone() }
    }

    pub(super) fn binding(&self) -> Binding {
        let Versions { rm, soap, addressing } = self.versions;
        Binding { url: self.url.to_string(), version: rm, soap, addressing: addressing.into() }
    }

    /// Ends a sequence, whatever the service then says. It fails only if the service is away.
    pub(super) async fn terminate(
        &self,
        client: &mut Client,
        sequence: &GivenUp,
    ) -> Result<(), String> {
        let GivenUp { binding, remote, replies, .. } = sequence;
        // This queue's credentials are not for a server that it has left.
        if binding.url != self.url.as_str() {
            return Ok(());
        }
        let addressing =
            [WSA, addressing::WSA_2004].into_iter().find(|it| *it == binding.addressing);
        let versions = Versions {
            rm: binding.version,
            soap: binding.soap,
            addressing: addressing.unwrap_or(WSA),
        };
        let peer = Self { versions, url: self.url.clone(), headers: self.headers.clone() };
        let header = |xml: &mut Writer| {
            if let Some(offer) = remote.offer.as_ref().filter(|_| *replies > 0) {
                versions.write_acknowledgement(xml, offer, &Numbers::through(*replies), true);
            }
        };
        let body =
            |xml: &mut Writer| versions.write_about(xml, "r:TerminateSequence", &remote.identifier);
        peer.ask(client, "TerminateSequence", header, body).await.map(drop)
    }

    pub(super) fn write_reply_to(&self, xml: &mut Writer) {
        let namespace = self.versions.addressing;
        self.versions.write_address(
            xml.tag("ReplyTo").attribute("xmlns", namespace),
            addressing::anonymous(namespace),
        );
    }

    /// Gives the answer's envelope, whatever its status.
    pub(super) async fn ask(
        &self,
        client: &mut Client,
        name: &str,
        header: impl FnOnce(&mut Writer),
        body: impl FnOnce(&mut Writer),
    ) -> Result<Payload, String> {
        let versions = self.versions;
        let action = self.versions.action(name);
        let header = |xml: &mut Writer| {
            versions.write_addressing(xml, "Action", &action);
            versions.write_addressing(xml, "MessageID", &Uuid::new_v4().urn().to_string());
            versions.write_addressing(xml, "To", self.url.as_str());
            self.write_reply_to(xml);
            header(xml);
        };
        let mut request = versions.envelope(header, body);
        match versions.soap {
            Version::V11 => request.soap_action = Some(format!("\"{action}\"")),
            Version::V12 => {
                request.content_type =
                    Some(format!("{}; action=\"{action}\"", versions.soap.content_type()))
            }
        }
        let mut headers = crate::net::headers_of(&request);
        let passed = [hyper::header::AUTHORIZATION, hyper::header::COOKIE];
        headers.extend(
            passed
                .into_iter()
                .filter_map(|name| Some((name.clone(), self.headers.get(name)?.clone()))),
        );
        let reply = client
            .request(hyper::Method::POST, &self.url, headers, request.body.into())
            .await
            .map_err(|failure| failure.to_string())?;
        match reply.status.is_success() || inspect(&reply.payload).is_ok() {
            true => Ok(reply.payload),
            false => Err(format!("the service answered {}", reply.status)),
        }
    }

    /// WCF insists on an offer if its contract has replies, and refuses one if it has none.
    pub(super) async fn create(&self, client: &mut Client, role: &Role) -> Result<Remote, String> {
        let offer = Some(Uuid::new_v4().urn().to_string());
        let [first, second] =
            if matches!(role, Role::Request { .. }) { [offer, None] } else { [None, offer] };
        let created = match self.create_with(client, first).await {
            Err(cause) if cause.starts_with(REFUSED) => self.create_with(client, second).await,
            created => created,
        };
        // A service that refuses an offer has no replies, and would refuse each further one.
        let is_call = matches!(role, Role::Request { .. });
        let created = created.map(|it| Remote { is_for_calls: it.is_for_calls || is_call, ..it });
        created.map_err(|cause| {
            format!("cannot open a WS-ReliableMessaging {} sequence: {cause}", self.versions.rm)
        })
    }

    async fn create_with(
        &self,
        client: &mut Client,
        offer: Option<String>,
    ) -> Result<Remote, String> {
        let versions = self.versions;
        let anonymous = addressing::anonymous(self.versions.addressing);
        let write_offer = |xml: &mut Writer, offer: &String| {
            xml.tag("r:Identifier").text(offer);
            if versions.rm == RmVersion::V11 {
                versions.write_address(xml.tag("r:Endpoint"), anonymous);
            }
        };
        let body = |xml: &mut Writer| {
            versions.tag(xml, "r:CreateSequence").children(|xml| {
                versions.write_address(xml.tag("r:AcksTo"), anonymous);
                if let Some(offer) = &offer {
                    xml.tag("r:Offer").children(|xml| write_offer(xml, offer));
                }
            });
        };
        let answer = self.ask(client, "CreateSequence", |_| {}, body).await?;
        let read = |head: Head| {
            let response = head
                .content
                .as_ref()
                .filter(|it| it.is(wire::namespace(versions.rm), "CreateSequenceResponse"))?;
            let is_accepted = response.find(&response.namespace, "Accept").is_some();
            Some(Remote {
                identifier: identifier(response).ok()?,
                offer: offer.clone().filter(|_| is_accepted),
                is_for_calls: offer.is_some(),
            })
        };
        with_head(&answer, Extent::Whole, is_ours, read).ok().flatten().ok_or_else(|| {
            let code = if memchr::memmem::find(&answer.body, REFUSED.as_bytes()).is_some() {
                REFUSED
            } else {
                "the service does not speak it"
            };
            let words = inspect(&answer)
                .ok()
                .and_then(|it| it.fault)
                .map_or_else(|| excerpt(&answer.body), |fault| fault.reason);
            format!("{code} ({words:?})")
        })
    }
}
