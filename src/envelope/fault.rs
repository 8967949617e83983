//! The faults that a node itself sends, with a detail that programs can act on.

use crate::model::{Blame, Cause, MessageId, NodeName, Payload, Reason, Refusal, keywords};
use crate::soap::Version;
use crate::soap::addressing::Relation;
use crate::soap::dialect::Dialect;
use crate::soap::fault::{Fault, FaultCode};
use crate::soap::package::Envelope;

const NAMESPACE: &str = "urn:waystation:fault:1";
const PROBLEM_JSON: &str = "application/problem+json";
/// The code follows.
const PROBLEM_TYPE: &str = "urn:waystation:problem:";

keywords! {
    /// What may still become of a call that got no reply.
    pub enum Execution {
        /// The service may have run it, or may yet.
        Possible = "possible",
        /// The service has not run it and will not.
        Never = "never",
    }
}

/// A fault from a node, as opposed to one from a service.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", fault.reason)]
pub struct Problem {
    pub(crate) fault: Fault,
    /// One word for the cause, such as `unknown-address`.
    pub code: String,
    /// If the fault ends a call that was accepted, this has the call's id, and whether it may still execute.
    pub call: Option<(MessageId, Execution)>,
}

/// RFC 9457.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    r#type: String,
    title: String,
    status: u16,
    detail: String,
    code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    execution: Option<Execution>,
}

impl From<&Refusal> for Problem {
    fn from(refusal: &Refusal) -> Self {
        let code = match (refusal, refusal.blame()) {
            (Refusal::VersionMismatch(_), _) => FaultCode::VersionMismatch,
            (Refusal::MustUnderstand(_), _) => FaultCode::MustUnderstand,
            (_, Blame::Sender) => FaultCode::Sender,
            (_, Blame::Node) => FaultCode::Receiver,
        };
        let mut reason = refusal.to_string();
        // It may quote the request.
        reason.truncate(reason.floor_char_boundary(2000));
        Self { fault: Fault { code, reason }, code: refusal.code().to_owned(), call: None }
    }
}

impl Problem {
    fn of_call(code: impl ToString, reason: String, id: MessageId, execution: Execution) -> Self {
        let outlook = match execution {
            Execution::Possible => "it may have executed, or may still",
            Execution::Never => "it has not executed, and will not unless an operator redrives it",
        };
        let fault = Fault { code: FaultCode::Receiver, reason: format!("{reason}; {outlook}") };
        Self { fault, code: code.to_string(), call: Some((id, execution)) }
    }

    pub(crate) fn timed_out(id: MessageId, path: &str) -> Self {
        let reason = format!("no reply yet to message {id}; fetch it later from {path}");
        Self::of_call("timeout", reason, id, Execution::Possible)
    }

    pub(crate) fn unanswered(id: MessageId, at: &NodeName) -> Self {
        let reason = format!(
            "message {id} was acknowledged at `{at}`, and its lifetime ended with no reply"
        );
        Self::of_call(Cause::NoAnswer, reason, id, Execution::Possible)
    }

    pub(crate) fn pending(id: MessageId) -> Self {
        let reason = format!(
            "the far node's answer is pending; fetch it with QueryBinding for the request {id}"
        );
        Self {
            fault: Fault { code: FaultCode::Receiver, reason },
            code: "pending".into(),
            call: Some((id, Execution::Possible)),
        }
    }

    pub(crate) fn dead_lettered(id: MessageId, at: &NodeName, reason: &Reason) -> Self {
        let execution =
            if reason.cause.may_have_run() { Execution::Possible } else { Execution::Never };
        Self::of_call(
            reason.cause,
            format!("message {id} was dead-lettered at `{at}`: {}", reason.detail),
            id,
            execution,
        )
    }

    pub(crate) fn write(&self, version: Version, relation: Option<&Relation>) -> Payload {
        let envelope = self.fault.envelope(version, relation, |xml| {
            xml.tag("w:Problem")
                .attribute("xmlns:w", NAMESPACE)
                .attribute("code", &self.code)
                .optional("messageId", self.call.map(|(id, _)| id))
                .optional("execution", self.call.map(|(_, execution)| execution))
                .empty();
        });
        Payload {
            content_type: Some(version.content_type()),
            soap_action: None,
            body: envelope.into(),
        }
    }

    /// Writes the problem in the client's dialect. `status` is the HTTP status of the answer that will carry
    /// it.
    pub(crate) fn write_in(&self, dialect: &Dialect, status: u16) -> Payload {
        if let Dialect::Soap(version, relation) = dialect {
            return self.write(*version, relation.as_ref());
        }
        let details = Details {
            r#type: format!("{PROBLEM_TYPE}{}", self.code),
            title: self.code.replace('-', " "),
            status,
            detail: self.fault.reason.clone(),
            code: self.code.clone(),
            message_id: self.call.map(|(id, _)| id.to_string()),
            execution: self.call.map(|(_, execution)| execution),
        };
        let body = serde_json::to_vec(&details).expect("it holds only text and a number");
        Payload { content_type: Some(PROBLEM_JSON.into()), soap_action: None, body: body.into() }
    }

    fn read_details(payload: &Payload) -> Option<Self> {
        let Details { r#type, status, detail, code, message_id, execution, .. } =
            serde_json::from_slice(&payload.body).ok()?;
        let fault = Fault {
            code: if status < 500 { FaultCode::Sender } else { FaultCode::Receiver },
            reason: detail,
        };
        let call = message_id.and_then(|id| id.parse().ok()).zip(execution);
        r#type.starts_with(PROBLEM_TYPE).then_some(Self { fault, code, call })
    }

    /// Reads a node's fault, and gives `None` for anything else.
    pub(crate) fn read(payload: &Payload) -> Option<Self> {
        if payload.content_type.as_deref() == Some(PROBLEM_JSON) {
            return Self::read_details(payload);
        }
        let read = |envelope: Envelope| {
            let fault = envelope.content().ok()?;
            let problem = fault.children().find_map(|field| field.find(NAMESPACE, "Problem"))?;
            Some(Self {
                fault: Fault::read(fault, |_| None),
                code: problem.required("code").ok()?,
                call: problem.required("messageId").ok().zip(problem.required("execution").ok()),
            })
        };
        Envelope::read(payload, |envelope| Ok(read(envelope))).ok()?
    }
}
