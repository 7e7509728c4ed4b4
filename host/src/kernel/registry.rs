//! The table of registrations, which is a tree of scopes.

use super::effects::Undo;
use super::instances::Phase;
use super::{Id, State};
use crate::link::{self, Input};
use dsh_abi::wire::raw::{DSH_FLAG_REATTACH, DSH_FLAG_STATEFUL};
use dsh_abi::wire::{Bytes, Frame};
use dsh_abi::{Error, Result, bail, code};
use rustc_hash::FxHashMap;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub const ROOT: Id = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Provider,
    Listener,
    Interceptor,
}

/// What an instance shares with its registrations. Setting `live` publishes them all at once.
pub struct Owner {
    pub id: Id,
    pub row: Rc<str>,
    pub live: Cell<bool>,
    /// The place of the top-level row in the configuration, and then that of a child row.
    pub order: (Rc<Cell<usize>>, Id),
    /// Cloned by whatever may still run the instance's code.
    pub lease: Rc<()>,
    /// How many calls it has been given.
    pub calls: Cell<u64>,
    pub time: Cell<std::time::Duration>,
    /// The instance that has taken its place.
    pub successor: OnceCell<Rc<Owner>>,
}

pub struct Entry {
    pub effect: Id,
    pub name: Bytes,
    pub role: Role,
    /// How many entries of this name and role its owner had before it.
    pub ordinal: usize,
    pub scope: Id,
    pub owner: Rc<Owner>,
    pub handler: u64,
    pub flags: u32,
    pub about: Bytes,
}

impl Entry {
    /// Whether its calls go to the successor after a reload, even those already on their way.
    pub fn follows_row(&self) -> bool {
        self.flags & (DSH_FLAG_STATEFUL | DSH_FLAG_REATTACH) != 0
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        link::post(Input::Unreachable(self.owner.id, self.handler));
    }
}

/// An entry that a dispatch has looked up. Its row stays loaded until the dispatch is over.
#[derive(Clone)]
pub struct Stop {
    pub entry: Rc<Entry>,
    _lease: Option<Rc<()>>,
}

impl Stop {
    fn at(entry: &Rc<Entry>) -> Self {
        let lease = (!entry.follows_row()).then(|| entry.owner.lease.clone());
        Self { entry: entry.clone(), _lease: lease }
    }
}

/// The interceptors of a call and then its provider, with the place that the call has reached.
#[derive(Clone, Default)]
pub struct Route {
    stops: Rc<[Stop]>,
    position: usize,
}

impl Route {
    pub fn new(stops: impl Into<Rc<[Stop]>>) -> Self {
        Self { stops: stops.into(), position: 0 }
    }

    pub fn current(&self) -> Option<&Rc<Entry>> {
        self.stops.get(self.position).map(|stop| &stop.entry)
    }

    /// What follows the current registration, if that is an interceptor.
    pub fn rest(&self) -> Option<Self> {
        if self.current()?.role != Role::Interceptor {
            return None;
        }
        Some(Self { stops: self.stops.clone(), position: self.position + 1 })
    }
}

pub struct Scope {
    pub id: Id,
    parent: Option<Rc<Scope>>,
    entries: RefCell<FxHashMap<Bytes, Vec<Rc<Entry>>>>,
    pub effects: RefCell<BTreeSet<Id>>,
}

impl Scope {
    pub fn new(id: Id, parent: Option<Rc<Scope>>) -> Rc<Self> {
        Rc::new(Self { id, parent, entries: RefCell::default(), effects: RefCell::default() })
    }

    fn lineage(&self) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    pub fn is_within(&self, ancestor: Id) -> bool {
        self.lineage().any(|scope| scope.id == ancestor)
    }

    /// Every live listener and interceptor of `name` in row order, then the nearest provider.
    pub fn look_up(&self, name: &[u8]) -> Vec<Stop> {
        let mut stops = Vec::new();
        let mut provider = None;
        for scope in self.lineage() {
            let entries = scope.entries.borrow();
            for entry in entries.get(name).into_iter().flatten().filter(|it| it.owner.live.get()) {
                match entry.role {
                    Role::Provider => _ = provider.get_or_insert_with(|| Stop::at(entry)),
                    _ => stops.push(Stop::at(entry)),
                }
            }
        }
        stops.sort_by_key(|Stop { entry, .. }| {
            (entry.owner.order.0.get(), entry.owner.order.1, entry.effect)
        });
        stops.extend(provider);
        stops
    }

    /// The nearest provider that `wanted` accepts, live or not.
    pub fn any_provider(&self, name: &[u8], wanted: impl Fn(Id) -> bool) -> Option<Stop> {
        let mut entries = self.lineage().flat_map(|scope| scope.own(name));
        entries
            .find(|entry| entry.role == Role::Provider && wanted(entry.owner.id))
            .as_ref()
            .map(Stop::at)
    }

    /// This scope's own entries of that name, live or not.
    pub fn own(&self, name: &[u8]) -> Vec<Rc<Entry>> {
        self.entries.borrow().get(name).cloned().unwrap_or_default()
    }

    pub fn remove(&self, entry: &Entry) {
        let mut entries = self.entries.borrow_mut();
        let Some(same_name) = entries.get_mut(&entry.name) else { return };
        same_name.retain(|other| other.effect != entry.effect);
        if same_name.is_empty() {
            entries.remove(&entry.name);
        }
    }
}

impl State {
    pub(super) fn register(&mut self, from: Id, role: Role, frame: Frame) {
        let Err(error) = self.try_register(from, role, frame) else { return };
        let Some(instance) = self.instances.get_mut(&from) else { return };
        match instance.phase {
            Phase::Staged => _ = instance.fault.get_or_insert(error),
            _ => tracing::warn!("row `{}`: {error}", instance.owner.row),
        }
    }

    fn try_register(&mut self, from: Id, role: Role, frame: Frame) -> Result<()> {
        let effect = self.new_id();
        let instance = &self.instances[&from];
        let owner = instance.owner.clone();
        let name = frame.name.text().into_owned();
        let scope = self.scope_for(instance, frame.scope, None);
        let twins = scope.iter().flat_map(|scope| scope.own(&frame.name));
        let ordinal = twins.filter(|other| other.owner.id == from && other.role == role).count();
        // Made before any check, so that a refusal also frees the plugin's handler.
        let entry = Rc::new(Entry {
            effect,
            name: frame.name,
            role,
            ordinal,
            scope: scope.as_ref().map_or(0, |scope| scope.id),
            owner: owner.clone(),
            handler: frame.id,
            flags: frame.flags,
            about: frame.message.json,
        });
        let scope = scope?;
        instance.may_use(&entry.name)?;
        if instance.phase >= Phase::Retiring {
            bail!(code::REFUSED => "cannot register `{name}` while unloading");
        }
        if role != Role::Listener && name.starts_with("host/") {
            bail!(code::REFUSED => "cannot register `{name}`: services under `host/` are the host's");
        }
        if !entry.about.is_empty() {
            serde_json::from_slice::<serde::de::IgnoredAny>(&entry.about).map_err(|error| {
                Error::msg(format_args!("`{name}` is not described in JSON: {error}"))
            })?;
        }
        let rival = |other: &Owner| other.id == from || (owner.live.get() && other.live.get());
        check_sole_provider(&scope, &entry, rival)?;
        scope.entries.borrow_mut().entry(entry.name.clone()).or_default().push(entry.clone());
        self.announce(&entry);
        let verb = match role {
            Role::Provider => "provides",
            Role::Listener => "listens to",
            Role::Interceptor => "intercepts",
        };
        let label = format!("{verb} {name}").into();
        self.record(effect, from, &scope, label, Undo::Registration(entry));
        self.name_effect(from, frame.id, effect);
        Ok(())
    }

    pub(super) fn announce(&self, entry: &Entry) {
        let matters = entry.role == Role::Provider && entry.scope == ROOT && entry.owner.live.get();
        if let Some(supervision) = self.supervision.upgrade().filter(|_| matters) {
            supervision.service_changed(&entry.name);
        }
    }

    pub(super) fn entries_of(&self, instance: Id) -> impl Iterator<Item = &Rc<Entry>> {
        let stack = self.instances.get(&instance).into_iter().flat_map(|it| &it.stack);
        stack.filter_map(|effect| match &self.effects.get(effect)?.undo {
            Undo::Registration(entry) => Some(entry),
            _ => None,
        })
    }

    /// The services that an instance provides in the root scope.
    pub fn services_of(&self, instance: Id) -> Vec<Bytes> {
        let entries = self.entries_of(instance);
        let provided = entries.filter(|entry| entry.role == Role::Provider && entry.scope == ROOT);
        provided.map(|entry| entry.name.clone()).collect()
    }

    /// What each service of an instance says of itself.
    pub fn descriptions_of(&self, instance: Id) -> BTreeMap<String, serde_json::Value> {
        let provided = self.entries_of(instance).filter(|entry| entry.role == Role::Provider);
        provided
            .map(|entry| {
                (entry.name.text().into(), serde_json::from_slice(&entry.about).unwrap_or_default())
            })
            .collect()
    }

    /// Fails if `instance` provides a service that an instance among `rivals` provides too. The
    /// error names the `rival` row, and says if it is `replaceable`: if it provides nothing more.
    pub fn check_conflicts(&self, instance: Id, rival: impl Fn(Id, bool) -> bool) -> Result<()> {
        let checked =
            self.entries_of(instance).try_for_each(|entry| match self.scopes.get(&entry.scope) {
                Some(scope) => check_sole_provider(scope, entry, |it| rival(it.id, it.live.get())),
                None => Ok(()),
            });
        checked.map_err(|mut error| {
            let other = error.facts.remove("rivalInstance").and_then(|id| id.as_u64()).unwrap_or(0);
            let own = self.services_of(instance);
            error.with(
                "replaceable",
                self.services_of(other).iter().all(|service| own.contains(service)),
            )
        })
    }

    /// The instance that answers `name` in a scope.
    pub fn provider(&self, scope: Id, name: &[u8]) -> Option<Id> {
        let last = self.scopes.get(&scope)?.look_up(name).pop()?;
        (last.entry.role == Role::Provider).then_some(last.entry.owner.id)
    }

    /// The services that a scope sees under `prefix`, as a JSON array of `host::Listed`.
    pub fn list(&self, call: Id, prefix: &str) -> Result<Vec<u8>> {
        let mut found = BTreeMap::new();
        for scope in self.calls.get(&call).into_iter().flat_map(|call| call.request.scope.lineage())
        {
            for (name, entries) in scope.entries.borrow().iter() {
                let Some(member) = name.strip_prefix(prefix.as_bytes()) else { continue };
                let live = |it: &&Rc<Entry>| it.role == Role::Provider && it.owner.live.get();
                if let Some(entry) = entries.iter().find(live) {
                    let member = String::from_utf8_lossy(member).into_owned();
                    found.entry(member).or_insert_with(|| entry.clone());
                }
            }
        }
        let mut json = b"[".to_vec();
        for (at, (member, entry)) in found.iter().enumerate() {
            json.extend(if at == 0 { &b"{\"name\":"[..] } else { b",{\"name\":" });
            serde_json::to_writer(&mut json, member)?;
            json.extend(b",\"row\":");
            serde_json::to_writer(&mut json, &*entry.owner.row)?;
            json.extend(b",\"about\":");
            json.extend(if entry.about.is_empty() { b"null" } else { &*entry.about });
            json.push(b'}');
        }
        json.push(b']');
        Ok(json)
    }
}

fn check_sole_provider(scope: &Scope, entry: &Entry, rival: impl Fn(&Owner) -> bool) -> Result<()> {
    let clashes = |other: &Rc<Entry>| {
        let both_provide = entry.role == Role::Provider && other.role == Role::Provider;
        both_provide && other.effect != entry.effect && rival(&other.owner)
    };
    match scope.own(&entry.name).into_iter().find(clashes) {
        Some(other) => {
            let name = entry.name.text();
            let rival = &*other.owner.row;
            let error = Error::msg(format_args!(
                "`{name}` is already provided by row `{rival}`; disable one of the two"
            ));
            Err(error.with("rival", rival).with("rivalInstance", other.owner.id))
        }
        None => Ok(()),
    }
}
