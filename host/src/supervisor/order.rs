//! Which instances can go live together, and in what order.

use crate::kernel::{Id, State};
use dsh_abi::wire::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Order {
    /// Each after those that it needs.
    pub ready: Vec<Id>,
    providers: FxHashMap<Bytes, Id>,
    /// The others, with the services that they lack.
    pub stuck: Vec<(Id, Vec<Bytes>)>,
}

impl Order {
    pub fn of(kernel: &State, instances: &[Id]) -> Self {
        let provided =
            |&id: &Id| kernel.services_of(id).into_iter().map(move |service| (service, id));
        let providers: FxHashMap<_, _> = instances.iter().flat_map(provided).collect();
        let mut ready = Vec::new();
        let mut done = FxHashSet::default();
        let mut stuck: Vec<_> = instances.iter().map(|&id| (id, Vec::new())).collect();
        loop {
            let before = ready.len();
            stuck.retain_mut(|(id, lacking)| {
                let is_met = |service: &Bytes| {
                    let provider = providers.get(service);
                    service.starts_with(b"host/")
                        || provider.is_some_and(|it| it == id || done.contains(it))
                };
                let needs = kernel.needs_of(*id).iter().map(|need| need.service.clone());
                *lacking = needs.filter(|service| !is_met(service)).collect();
                if lacking.is_empty() {
                    ready.push(*id);
                    done.insert(*id);
                }
                !lacking.is_empty()
            });
            if ready.len() == before {
                return Self { ready, providers, stuck };
            }
        }
    }

    /// Follows what a stuck instance lacks, to a service that nobody provides or around a cycle.
    pub fn explain(&self, kernel: &State, mut instance: Id) -> String {
        let mut seen = vec![instance];
        let mut text = String::from("it");
        while let Some((_, lacking)) = self.stuck.iter().find(|(id, _)| *id == instance) {
            let absent = lacking.iter().find(|service| !self.providers.contains_key(*service));
            let service = absent.unwrap_or(&lacking[0]);
            text += &format!(" needs `{}`", service.text());
            let Some(&provider) = self.providers.get(service) else {
                return text
                    + ", which no row provides; add or enable a row that does, or disable this one";
            };
            text += &format!(" from row `{}`", kernel.row_of(provider));
            if let Some(start) = seen.iter().position(|id| *id == provider) {
                let rows: Vec<_> =
                    seen[start..].iter().chain([&provider]).map(|id| kernel.row_of(*id)).collect();
                return format!(
                    "{text}: a dependency cycle ({}); drop one of these needs",
                    rows.join(" -> ")
                );
            }
            text += ", which";
            seen.push(provider);
            instance = provider;
        }
        text
    }
}
