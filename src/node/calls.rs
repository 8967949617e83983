//! Calls that await their replies. Each has a temporary reply queue with room for one message,
//! which is a row on disk and so costs no memory however long the call is out.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::fates::Fate;
use super::{Accepted, Core};
use crate::envelope::fault::Problem;
use crate::ledger::Kept;
use crate::model::{
    Address, Answer, Cause, Header, Message, MessageId, Name, NodeName, Reason, ReplyKind, Role,
};
use crate::soap::Version;
use crate::soap::addressing::Relation;
use crate::topology::HttpUrl;

/// Where the caller wants a result, and where a fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReturnPath {
    pub result: Destination,
    pub fault: Destination,
    /// What a fault of the node's own needs in order to be understood.
    pub version: Version,
    pub relation: Option<Relation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Destination {
    Connection,
    Nowhere,
    Callback(Callback),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Callback {
    /// That of the allowed prefix, so one dead URL holds up only its own kind.
    pub queue: Name,
    pub url: HttpUrl,
}

impl ReturnPath {
    pub fn connection(version: Version) -> Self {
        Self {
            result: Destination::Connection,
            fault: Destination::Connection,
            version,
            relation: None,
        }
    }

    pub fn destination(&self, kind: ReplyKind) -> &Destination {
        match kind {
            ReplyKind::Result => &self.result,
            ReplyKind::Fault => &self.fault,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    caller: Address,
    /// The only node that may reply.
    responder: NodeName,
    path: ReturnPath,
    fingerprint: Option<[u8; 32]>,
}

pub fn reply_queue(call: MessageId) -> Name {
    Name::reserved(format_args!("reply.{call}"))
}

/// Where other nodes ask for the WSDL of this node's services.
pub fn describe_queue() -> Name {
    Name::reserved("describe")
}

pub fn callback_queue(prefix: &HttpUrl) -> Name {
    let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(prefix.0.as_str()).into();
    Name::reserved(format_args!("callbacks.{:08x}", u32::from_be_bytes([a, b, c, d])))
}

impl Core {
    /// Returns the address of its reply queue.
    pub(super) fn open_call(
        &mut self,
        request: &Kept,
        path: ReturnPath,
        fingerprint: Option<[u8; 32]>,
    ) -> Address {
        let Message { id, header, .. } = &request.message;
        let call = Call {
            caller: header.sender.clone(),
            responder: header.to.node.clone(),
            path,
            fingerprint,
        };
        // A request that executes in its last moment still needs time for its reply.
        let until = request.expires() + self.topology.limits.ttl;
        self.calls.put(&mut self.ledger, *id, call, until);
        Address::new(&reply_queue(*id), &self.me)
    }

    pub(super) fn complete_call(&mut self, id: MessageId, reply: Kept) {
        let Message { header, payload, .. } = &reply.message;
        let call = self
            .calls
            .get(&mut self.ledger, &id)
            .filter(|call| call.responder == header.sender.node);
        let (Some(call), &Role::Reply { status, kind, .. }) = (call, &header.role) else {
            return self.dead_letter(
                reply,
                Reason::new(Cause::Unroutable, "no call awaits this reply"),
                None,
            );
        };
        self.calls.take(&mut self.ledger, &id);
        if let Some(fingerprint) = call.fingerprint {
            // A repeat is recognised for exactly as long as its reply is kept.
            self.repeats.put(
                &mut self.ledger,
                fingerprint,
                Accepted::Call(id),
                self.now + self.topology.limits.repeat_window,
            );
        }
        let answer =
            Answer { status, headers: header.http_headers.clone(), payload: payload.clone() };
        self.record(
            id,
            if call.fingerprint.is_some() {
                Fate::RepliedRepeatably(answer)
            } else {
                Fate::Replied(answer)
            },
        );
        if let Destination::Callback(callback) = call.path.destination(kind)
            && payload.body.bytes > 0
        {
            self.ledger.share_body(reply.body());
            self.call_back(callback, &call.caller, reply.message);
        }
    }

    /// The call stays open, since its request may be redriven.
    pub(super) fn fail_call(&mut self, id: MessageId, at: &NodeName, reason: &Reason) {
        let Some(Call { caller, path, .. }) = self.calls.get(&mut self.ledger, &id) else { return };
        if let Destination::Callback(callback) = &path.fault {
            let payload =
                Problem::dead_lettered(id, at, reason).write(path.version, path.relation.as_ref());
            let role = Role::Reply { relates_to: id, status: 500, kind: ReplyKind::Fault };
            let header =
                Header::new(caller.clone(), caller.clone(), role, self.topology.limits.ttl);
            let fault = self.ledger.keep(Message { id, header, payload }, self.now);
            self.call_back(callback, &caller, fault.message);
        }
    }

    fn call_back(
        &mut self,
        callback: &Callback,
        caller: &Address,
        mut message: Message<crate::ledger::BodyRef>,
    ) {
        message.header.sender = caller.clone();
        message.header.to = Address::new(&callback.queue, &self.me);
        message.header.key = callback.url.to_string();
        self.enqueue(Kept { message, born: self.now });
    }

    pub(super) fn expire_calls(&mut self) {
        self.calls.take_due(&mut self.ledger, self.now);
    }
}
