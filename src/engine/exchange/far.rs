//! The bindings that this node's applications ask for at other nodes' exchanges.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use serde::Serialize;

use super::catalogue::row_key;
use crate::ledger::{AnyTable, Expiring, ExpiringTable, Ledger, Span, Table};
use crate::model::{
    Address, Binding, BindingAnswer, BindingOperation, BindingRequest, MessageId, Name, News,
    NodeName, Timestamp,
};

const REQUESTS: ExpiringTable<MessageId, Request> =
    ExpiringTable::new("far_binding_requests", "far_binding_deadlines");
/// The notices that release 0.2 held back for nodes that it had not heard from. They are sent at the
/// first start, and nothing is added.
const STORED_NOTICES: Table<(NodeName, u64), Unsent> = Table::new("far_binding_notices");
/// They are sorted by the target here and the far node, then by the exchange and the binding.
const BINDINGS: Table<BindingKey, BindingStanding> = Table::new("far_bindings");

type BindingKey = (Name, NodeName, (Name, [u8; 32]));

pub const TABLES: &[&dyn AnyTable] =
    &[&REQUESTS.rows, &REQUESTS.deadlines, &STORED_NOTICES, &BINDINGS];

#[derive(Serialize, Encode, Decode)]
pub struct Request {
    #[n(0)]
    pub exchange: Address,
    #[n(1)]
    pub operation: BindingOperation,
    #[n(2)]
    pub answer: Option<BindingAnswer>,
}

#[derive(Serialize, Encode, Decode)]
pub struct Unsent {
    /// That of the request, if an answer is awaited.
    #[n(0)]
    pub id: Option<MessageId>,
    #[n(1)]
    pub news: News,
}

#[derive(PartialEq, Serialize, Encode, Decode)]
enum BindingStanding {
    /// Its first messages may overtake the answer.
    #[n(0)]
    Asked,
    #[n(1)]
    Confirmed,
}

pub struct FarBindings {
    requests: Expiring<MessageId, Request>,
    /// The notices of this round, each with the node that it is for.
    unsent: Vec<(NodeName, Unsent)>,
    has_stored_notices: bool,
}

fn key(exchange: &Address, binding: &Binding) -> BindingKey {
    (binding.to.name.clone(), exchange.node.clone(), row_key(&exchange.name, binding))
}

impl FarBindings {
    pub fn load(ledger: &mut Ledger) -> Self {
        Self {
            requests: Expiring::load(ledger, REQUESTS),
            unsent: Vec::new(),
            has_stored_notices: ledger.count(&STORED_NOTICES, Span::all(), 1) > 0,
        }
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.has_stored_notices.then(Timestamp::default).or(self.requests.next_deadline())
    }

    pub fn tick(&mut self, ledger: &mut Ledger, now: Timestamp) {
        self.requests.take_due(ledger, now);
    }

    pub fn ask(
        &mut self,
        ledger: &mut Ledger,
        id: MessageId,
        by: &Name,
        exchange: Address,
        operation: BindingOperation,
        until: Timestamp,
    ) {
        if let BindingOperation::Bind(binding) = &operation
            && ledger.get(&BINDINGS, &key(&exchange, binding)).is_none()
        {
            ledger.put(&BINDINGS, &key(&exchange, binding), &BindingStanding::Asked);
        }
        let request = BindingRequest {
            by: by.clone(),
            exchange: exchange.name.clone(),
            operation: operation.clone(),
        };
        let notice = Unsent { id: Some(id), news: News::BindingRequest(request.into()) };
        self.unsent.push((exchange.node.clone(), notice));
        self.requests.put(ledger, id, Request { exchange, operation, answer: None }, until);
    }

    pub fn request(&self, ledger: &mut Ledger, id: MessageId) -> Option<Request> {
        self.requests.get(ledger, &id)
    }

    /// Gives the target of a binding that is now there.
    pub fn answer(
        &mut self,
        ledger: &mut Ledger,
        id: MessageId,
        from: &NodeName,
        answer: BindingAnswer,
        until: Timestamp,
    ) -> Option<Name> {
        let mut request = self
            .request(ledger, id)
            .filter(|it| it.exchange.node == *from && it.answer.is_none())?;
        let key = |binding| key(&request.exchange, binding);
        let mut bound = None;
        match (&request.operation, &answer) {
            (BindingOperation::Bind(binding), BindingAnswer::Done(_)) => {
                ledger.put(&BINDINGS, &key(binding), &BindingStanding::Confirmed);
                bound = Some(binding.to.name.clone());
            }
            (BindingOperation::Bind(binding), _)
                if ledger.get(&BINDINGS, &key(binding)) == Some(BindingStanding::Asked) =>
            {
                ledger.delete(&BINDINGS, &key(binding))
            }
            (BindingOperation::Unbind(binding), BindingAnswer::Done(_)) => {
                ledger.delete(&BINDINGS, &key(binding))
            }
            _ => {}
        }
        request.answer = Some(answer);
        self.requests.put(ledger, id, request, until);
        bound
    }

    /// Whether this node has asked that one to send there.
    pub fn leads_to(&self, ledger: &mut Ledger, target: &Name, from: &NodeName) -> bool {
        ledger.count(&BINDINGS, Span::prefix(&(target.clone(), from.clone())), 1) > 0
    }

    /// For a queue or an exchange that has been deleted.
    pub fn unbind_target(&mut self, ledger: &mut Ledger, target: &Name) {
        let rows = ledger.scan(&BINDINGS, Span::prefix(target), usize::MAX);
        rows.iter().for_each(|(key, _)| ledger.delete(&BINDINGS, key));
        for node in BTreeSet::from_iter(rows.into_iter().map(|((_, node, _), _)| node)) {
            self.unsent.push((node, Unsent { id: None, news: News::TargetGone(target.clone()) }));
        }
    }

    /// Gives the notices to send, in order. The caller must send them before the round is committed.
    pub fn take_unsent(&mut self, ledger: &mut Ledger) -> Vec<(NodeName, Unsent)> {
        let mut notices = Vec::new();
        if std::mem::take(&mut self.has_stored_notices) {
            for (key, notice) in ledger.all(&STORED_NOTICES) {
                ledger.delete(&STORED_NOTICES, &key);
                notices.push((key.0, notice));
            }
        }
        notices.append(&mut self.unsent);
        notices
    }
}
