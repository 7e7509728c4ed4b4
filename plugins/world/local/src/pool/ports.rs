//! Keeps all of an agent's commands within reach of its servers, whichever worker each is in, and
//! decides where else they may connect.

use super::{FindServer, Pool, Route, Way, Worker};
use crate::network::{is_loopback, opens};
use crate::protocol::{Forward, Ports};
use dsh_abi::world::Permission;
use dsh_abi::{Call, Context, Result, Scope, bail, listeners};
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

/// A command can stop its worker.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);

impl Worker {
    /// The hosts that its grant opens.
    fn hosts(&self) -> Vec<Permission> {
        let mut hosts = Vec::new();
        for permission in self.grant.permissions() {
            match permission {
                Permission::Packages => hosts.extend_from_slice(&self.plan.registries),
                Permission::Net(..) => hosts.push(permission),
                Permission::Read(_) => {}
            }
        }
        hosts
    }

    /// The ports of this machine's loopback that its grant opens.
    fn granted_ports(&self) -> BTreeSet<u16> {
        let mut ports = BTreeSet::new();
        for permission in self.hosts() {
            match permission {
                Permission::Net(host, Some(port)) if is_loopback(&host) => {
                    ports.insert(port);
                }
                Permission::Net(host, None) if is_loopback(&host) => {
                    ports.extend(listeners::all().iter().map(|it| it.port));
                }
                _ => {}
            }
        }
        ports
    }
}

impl Pool {
    pub(super) async fn route(self: Rc<Self>, route: Route, _: Call<Route>) -> Result<Way> {
        let Route { worker, host, port } = route;
        let state = self.state.borrow();
        let Some(asker) = state.workers.iter().find(|it| it.scope == worker) else {
            bail!("only a worker can ask for a connection");
        };
        let mut others = state.workers.iter().filter(|it| it.scope != worker);
        let serves = |it: &&Worker| it.grant.owner == asker.grant.owner && it.ports.contains(&port);
        if is_loopback(&host)
            && let Some(other) = others.find(serves)
        {
            return Ok(Way::Worker(other.scope));
        }
        let is_registry = opens(&asker.plan.registries, &host, port);
        if opens(&asker.hosts(), &host, port) {
            return Ok(Way::Out { is_registry });
        }
        let missing = if is_registry {
            Permission::Packages
        } else if !is_loopback(&host) && [80, 443].contains(&port) {
            Permission::Net(host, None)
        } else {
            Permission::Net(host, Some(port))
        };
        Ok(Way::Refused(missing.to_string()))
    }

    pub(super) async fn find_server(
        self: Rc<Self>,
        FindServer { owner, port }: FindServer,
        call: Call<FindServer>,
    ) -> Result<Option<(Scope, bool)>> {
        self.learn_ports(&owner, &call.root()).await;
        let mut state = self.state.borrow_mut();
        let serves = |it: &&mut Worker| it.grant.owner == owner && it.ports.contains(&port);
        let Some(worker) = state.workers.iter_mut().find(serves) else { return Ok(None) };
        worker.keeps = true;
        Ok(Some((worker.scope, worker.is_outside)))
    }

    /// An agent's workers, each with whether anything may run in it.
    fn of_agent(&self, owner: &str) -> Vec<(Scope, bool)> {
        let state = self.state.borrow();
        let own = state.workers.iter().filter(|it| it.grant.owner == owner && !it.crashed);
        own.map(|it| (it.scope, it.may_be_busy || state.is_lent(it.scope))).collect()
    }

    async fn learn_ports(&self, owner: &str, ctx: &Context) {
        for (scope, is_active) in self.of_agent(owner) {
            let mut ports = BTreeSet::new();
            if is_active {
                let answer = ctx.timeout(ANSWER_WITHIN, ctx.in_scope(scope).call(&Ports {})).await;
                ports = answer.and_then(Result::ok).unwrap_or_default();
            }
            if let Some(worker) = self.state.borrow_mut().worker(scope) {
                worker.ports = ports;
            }
        }
    }

    pub(super) async fn share_ports(&self, owner: &str, ctx: &Context) {
        let workers = self.of_agent(owner);
        if workers.len() > 1 {
            self.learn_ports(owner, ctx).await;
        }
        for (scope, is_active) in workers {
            if let Some(ports) = self.open_ports(scope, is_active) {
                // A worker that has crashed needs none.
                ctx.timeout(ANSWER_WITHIN, ctx.in_scope(scope).call(&Forward { ports })).await;
            }
        }
    }

    /// Opens to a worker what it shares a loopback with, and gives what it must forward, if that
    /// has changed.
    fn open_ports(&self, scope: Scope, is_active: bool) -> Option<BTreeSet<u16>> {
        let mut state = self.state.borrow_mut();
        let worker = state.workers.iter().find(|it| it.scope == scope)?;
        let mut outside = worker.granted_ports();
        let mut inside = BTreeSet::new();
        let is_sibling = |it: &&Worker| it.scope != scope && it.grant.owner == worker.grant.owner;
        if is_active {
            for sibling in state.workers.iter().filter(is_sibling) {
                if sibling.is_outside {
                    outside.extend(&sibling.ports);
                } else {
                    inside.extend(&sibling.ports);
                }
            }
        }
        let (direct, forwarded) = if worker.is_outside {
            (outside, inside)
        } else {
            (BTreeSet::new(), &outside | &inside)
        };
        let worker = state.worker(scope)?;
        if direct != worker.direct_ports
            && let Some(file) = &worker.plan.policy.open_ports
        {
            let _ = write_ports(file, &direct);
        }
        worker.direct_ports = direct;
        if forwarded == worker.forwarded_ports {
            return None;
        }
        worker.forwarded_ports = forwarded.clone();
        Some(forwarded)
    }
}

/// The sandbox may read the file at any moment, so it is replaced whole.
fn write_ports(file: &Path, ports: &BTreeSet<u16>) -> std::io::Result<()> {
    let text: String = ports.iter().map(|port| format!("{port}\n")).collect();
    let draft = file.with_extension("new");
    std::fs::write(&draft, text)?;
    std::fs::rename(draft, file)
}
