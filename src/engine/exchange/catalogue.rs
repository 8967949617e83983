//! The exchanges and bindings that applications have declared, kept beside the topology's.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::router::Exchange;
use super::{Definition, Router};
use crate::engine::access::{Holding, Registry};
use crate::ledger::{AnyTable, ExpiringTable, Ledger, Table};
use crate::model::{
    Address, Binding, ExchangeKind, ExchangeStatus, MessageId, Name, NodeName, Refusal, Target,
    Unmatched, nearest,
};
use crate::topology::Topology;

const EXCHANGES: Table<Name, Declared<Definition>> = Table::new("exchanges");
const BINDINGS: Table<(Name, [u8; 32]), Declared<Binding>> = Table::new("bindings");
/// For a message whose copies may meet: the names on this node that it has reached.
pub const VISITS: ExpiringTable<MessageId, BTreeSet<Name>> =
    ExpiringTable::new("visits", "visit_deadlines");

pub const TABLES: &[&dyn AnyTable] = &[&EXCHANGES, &BINDINGS, &VISITS.rows, &VISITS.deadlines];

const MAX_EXCHANGES: usize = 100_000;
const MAX_BINDINGS: usize = 1_000_000;
const MAX_DECLARERS: usize = 8;
/// Every message is tried against each of these.
const MAX_UNINDEXED_BINDINGS: usize = 10_000;

pub struct Catalogue {
    pub router: Router,
    /// The exchanges that applications have declared, each with the first to do so.
    declared: BTreeMap<Name, Option<Name>>,
    /// The declared bindings, each with its exchange, by their target.
    bound: BTreeMap<Address, BTreeSet<(Name, Binding)>>,
    binding_count: usize,
}

/// What applications have declared.
#[derive(Serialize, Encode, Decode)]
struct Declared<T> {
    #[n(0)]
    what: T,
    /// Its declarers, the newest first. The first release did not note them.
    #[cbor(n(1), default)]
    by: Vec<Target>,
}

impl<T> Declared<T> {
    fn again(earlier: Option<Self>, what: T, declarer: &Address) -> Self {
        let mut by = earlier.map_or_else(Vec::new, |earlier| earlier.by);
        let declarer = Target::from(declarer.clone());
        if !by.contains(&declarer) {
            by.insert(0, declarer);
        }
        // The first stays, since an exchange belongs to it.
        if by.len() > MAX_DECLARERS {
            by.remove(MAX_DECLARERS - 1);
        }
        Self { what, by }
    }

    fn first_declarer(&self, me: &NodeName) -> Option<Name> {
        Some(self.by.last()?.seen_from(me).name)
    }
}

/// A way out of an exchange that acts for the applications that declared it.
pub struct DeclaredRoute {
    pub exchange: Name,
    pub to: Address,
    /// `None` for the exchange's alternate.
    pub binding: Option<Binding>,
    pub by: Vec<Target>,
}

/// Stored keys were made from exactly these bytes.
pub(super) fn row_key(
    exchange: &Name,
    Binding { to, key, rule, headers }: &Binding,
) -> (Name, [u8; 32]) {
    let bytes = postcard::to_allocvec(&(to, key, rule, headers)).expect("it is plain data");
    (exchange.clone(), Sha256::digest(bytes).into())
}

impl Registry for Catalogue {
    fn holding(&self, name: &Name) -> Option<Holding<'_>> {
        let owner = self.declared.get(name).and_then(Option::as_ref);
        self.router.has(name).then(|| Holding { owner, ..Holding::default() })
    }
}

impl Catalogue {
    /// Where the topology has since taken a declared name, the topology's definition holds.
    pub fn load(ledger: &mut Ledger, me: &NodeName, topology: &Topology) -> Self {
        let router = Router::new(me, topology);
        let mut catalogue =
            Self { router, declared: BTreeMap::new(), bound: BTreeMap::new(), binding_count: 0 };
        for (name, row) in ledger.all(&EXCHANGES) {
            if !catalogue.router.has(&name) && topology.queue(&Address::new(&name, me)).is_none() {
                catalogue.declared.insert(name.clone(), row.first_declarer(me));
                catalogue.router.define(&name, row.what);
            }
        }
        ledger
            .all(&BINDINGS)
            .into_iter()
            .for_each(|((exchange, _), binding)| catalogue.add(exchange, binding.what));
        catalogue
    }

    fn exchange(&self, name: &Name) -> Result<&Exchange, Refusal> {
        self.router.exchanges.get(name).ok_or_else(|| {
            let known =
                self.router.exchanges.keys().filter(|name| !self.declared.contains_key(name));
            Refusal::UnknownAddress(format!(
                "unknown exchange `{name}`{}",
                nearest(name.as_str(), known.map(Name::as_str))
            ))
        })
    }

    pub fn status(&self, name: &Name) -> Result<ExchangeStatus, Refusal> {
        let Exchange { alternate, matcher, .. } = self.exchange(name)?;
        Ok(ExchangeStatus {
            name: name.clone(),
            kind: matcher.kind,
            alternate: alternate.clone(),
            bindings: matcher.bindings().len() as u64,
        })
    }

    pub fn statuses(&self) -> impl Iterator<Item = ExchangeStatus> {
        self.router.exchanges.keys().filter_map(|name| self.status(name).ok())
    }

    pub fn bindings(&self, exchange: &Name) -> Result<impl Iterator<Item = &Binding>, Refusal> {
        Ok(self.exchange(exchange)?.matcher.bindings())
    }

    /// Declaring an exchange again, as it is, changes nothing.
    pub fn declare(
        &mut self,
        ledger: &mut Ledger,
        name: &Name,
        definition: Definition,
        by: &Address,
    ) -> Result<(), Refusal> {
        let conflict =
            |how| Err(Refusal::Conflict(format!("the exchange `{name}` exists with {how}")));
        match self.router.exchanges.get(name) {
            Some(old) if old.matcher.kind != definition.kind => {
                conflict(format!("the type {}", old.matcher.kind))
            }
            Some(old) if old.alternate != definition.alternate => {
                conflict("another alternate".into())
            }
            Some(old)
                if old.unmatched != definition.unmatched
                    && definition.unmatched != Unmatched::default() =>
            {
                conflict(format!("unmatched = {}", old.unmatched))
            }
            Some(_) if !self.declared.contains_key(name) => Ok(()),
            None if self.declared.len() >= MAX_EXCHANGES => {
                Err(Refusal::Full(format!("this node has its limit of {MAX_EXCHANGES} exchanges")))
            }
            _ => {
                // A declarer that does not say `unmatched` leaves it as it is.
                let unmatched =
                    self.exchange(name).map_or(definition.unmatched, |old| old.unmatched);
                let definition = Definition { unmatched, ..definition };
                let row = Declared::again(ledger.get(&EXCHANGES, name), definition.clone(), by);
                ledger.put(&EXCHANGES, name, &row);
                self.router.define(name, definition);
                self.declared.insert(name.clone(), row.first_declarer(&by.node));
                Ok(())
            }
        }
    }

    /// Its bindings go with it, and so do those that lead to it.
    pub fn delete(&mut self, ledger: &mut Ledger, address: &Address) -> Result<(), Refusal> {
        let name = &address.name;
        let bindings: Vec<_> = self.bindings(name)?.cloned().collect();
        if self.declared.remove(name).is_none() {
            return Err(Refusal::Conflict(format!(
                "the exchange `{name}` is in the topology; remove it there"
            )));
        }
        bindings.into_iter().try_for_each(|binding| self.unbind(ledger, name, binding))?;
        self.unbind_target(ledger, address);
        ledger.delete(&EXCHANGES, name);
        self.router.exchanges.remove(name);
        Ok(())
    }

    pub fn bind(
        &mut self,
        ledger: &mut Ledger,
        exchange: &Name,
        binding: Binding,
        by: &Address,
    ) -> Result<(), Refusal> {
        if !self.exchange(exchange)?.matcher.has(&binding) {
            self.check_room(exchange)?;
            self.add(exchange.clone(), binding.clone());
        }
        if self.is_declared(exchange, &binding) {
            self.router
                .exchanges
                .entry(exchange.clone())
                .and_modify(|it| _ = it.suspended.remove(&Some(binding.clone())));
            let key = row_key(exchange, &binding);
            let row = Declared::again(ledger.get(&BINDINGS, &key), binding, by);
            ledger.put(&BINDINGS, &key, &row);
        }
        Ok(())
    }

    fn is_declared(&self, exchange: &Name, binding: &Binding) -> bool {
        self.bound
            .get(&binding.to)
            .is_some_and(|it| it.contains(&(exchange.clone(), binding.clone())))
    }

    /// Those whose declarers are known.
    pub fn declared_routes(&self, ledger: &mut Ledger) -> Vec<DeclaredRoute> {
        let exchanges =
            ledger.all(&EXCHANGES).into_iter().filter(|(name, _)| self.declared.contains_key(name));
        let alternates = exchanges.filter_map(|(exchange, Declared { what, by })| {
            Some(DeclaredRoute { exchange, to: what.alternate?, binding: None, by })
        });
        let bindings = ledger
            .all(&BINDINGS)
            .into_iter()
            .filter(|((name, _), row)| self.is_declared(name, &row.what));
        let bindings = bindings.map(|((exchange, _), Declared { what, by })| DeclaredRoute {
            exchange,
            to: what.to.clone(),
            binding: Some(what),
            by,
        });
        alternates.chain(bindings).filter(|route| !route.by.is_empty()).collect()
    }

    /// These, and no others, are listed but lead nowhere.
    pub fn suspend(&mut self, routes: Vec<DeclaredRoute>) {
        self.router.exchanges.values_mut().for_each(|exchange| exchange.suspended.clear());
        for DeclaredRoute { exchange, binding, .. } in routes {
            self.router.exchanges.entry(exchange).and_modify(|it| _ = it.suspended.insert(binding));
        }
    }

    pub fn has_suspended_alternate(&self, exchange: &Name) -> bool {
        self.exchange(exchange).is_ok_and(|exchange| exchange.suspended.contains(&None))
    }

    fn check_room(&self, exchange: &Name) -> Result<(), Refusal> {
        let matcher = &self.exchange(exchange)?.matcher;
        let is_unindexed = matches!(matcher.kind, ExchangeKind::Fanout | ExchangeKind::Headers);
        if is_unindexed && matcher.bindings().len() >= MAX_UNINDEXED_BINDINGS {
            return Err(Refusal::Full(format!(
                "a {} exchange has at most {MAX_UNINDEXED_BINDINGS} bindings",
                matcher.kind
            )));
        }
        if self.binding_count >= MAX_BINDINGS {
            return Err(Refusal::Full(format!(
                "this node has its limit of {MAX_BINDINGS} bindings"
            )));
        }

        Ok(())
    }

    fn add(&mut self, exchange: Name, binding: Binding) {
        if let Some(Exchange { matcher, .. }) = self.router.exchanges.get_mut(&exchange)
            && !matcher.has(&binding)
        {
            matcher.insert(binding.clone());
            self.bound.entry(binding.to.clone()).or_default().insert((exchange, binding));
            self.binding_count += 1;
        }
    }

    /// Removing a binding that is not there changes nothing.
    pub fn unbind(
        &mut self,
        ledger: &mut Ledger,
        exchange: &Name,
        binding: Binding,
    ) -> Result<(), Refusal> {
        if !self.exchange(exchange)?.matcher.has(&binding) {
            return Ok(());
        }
        let entry = (exchange.clone(), binding);
        let Some(others) =
            self.bound.get_mut(&entry.1.to).filter(|declared| declared.contains(&entry))
        else {
            return Err(Refusal::Conflict(
                "that binding is in the topology; remove it there".into(),
            ));
        };
        others.remove(&entry);
        if others.is_empty() {
            self.bound.remove(&entry.1.to);
        }
        self.remove(ledger, entry);
        Ok(())
    }

    /// For a target that has been deleted.
    pub fn unbind_target(&mut self, ledger: &mut Ledger, target: &Address) {
        self.bound
            .remove(target)
            .into_iter()
            .flatten()
            .for_each(|entry| self.remove(ledger, entry));
    }

    fn remove(&mut self, ledger: &mut Ledger, (exchange, binding): (Name, Binding)) {
        ledger.delete(&BINDINGS, &row_key(&exchange, &binding));
        self.router.exchanges.entry(exchange).and_modify(|exchange| {
            exchange.matcher.remove(&binding);
            exchange.suspended.remove(&Some(binding));
        });
        self.binding_count -= 1;
    }
}
