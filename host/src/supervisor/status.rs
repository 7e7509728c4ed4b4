//! What `ctl status` shows.

use super::{Host, RowState, Slot};
use dsh_abi::host::Reloaded;
use serde::Serialize;
use std::fmt;
use std::path::PathBuf;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pid: u32,
    profile: String,
    rows: Vec<Row>,
    /// Rows with an old instance that is still finishing its calls.
    retiring: Vec<String>,
    held: Vec<PathBuf>,
    reloads: Vec<Reloaded>,
    libraries_loaded: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: String,
    name: String,
    state: &'static str,
    /// Differs after each restart of the row.
    instance: Option<u64>,
    /// How many calls that instance has been given.
    calls: u64,
    /// How long those that have ended took, with all that they waited for.
    milliseconds: f64,
    /// Each service that it needs, with the row that provides it.
    needs: Vec<(String, Option<String>)>,
    version: Option<String>,
    library: Option<String>,
    origin: String,
    /// Its process, if it is isolated.
    pid: Option<u32>,
    waits_for: Vec<String>,
    error: Option<String>,
    effects: Vec<String>,
}

pub fn of(host: &Host) -> Status {
    let kernel = host.kernel.state();
    let provider = |service: &[u8]| {
        kernel.provider(crate::kernel::ROOT, service).map(|id| kernel.row_of(id).to_string())
    };
    let row = |slot: &Slot| {
        let link = slot.instance().and_then(|id| kernel.link_of(id));
        let (state, waits_for, error) = match &slot.state {
            RowState::Live(id) => match kernel.check_running(*id) {
                Ok(()) => ("active", Vec::new(), None),
                Err(error) => ("restarting", Vec::new(), Some(error.message)),
            },
            RowState::Waiting(services) => ("waiting", services.clone(), None),
            RowState::Failed(error) => ("failed", Vec::new(), Some(error.clone())),
            RowState::Disabled => ("disabled", Vec::new(), None),
            RowState::Unloaded => ("unloaded", Vec::new(), None),
        };
        Row {
            id: slot.id().into(),
            name: slot.target.row.plugin(),
            state,
            instance: slot.instance(),
            calls: slot.instance().map_or(0, |id| kernel.calls_of(id)),
            milliseconds: slot.instance().map_or(0.0, |id| kernel.time_of(id).as_secs_f64() * 1e3),
            needs: slot
                .instance()
                .map_or(&[][..], |id| kernel.needs_of(id))
                .iter()
                .map(|need| (need.service.text().into(), provider(&need.service)))
                .collect(),
            version: link.map(|link| link.manifest().version.clone()),
            library: slot.target.plan().map(|plan| plan.library.hash.to_string()),
            origin: slot.target.row.name.origin.to_string(),
            pid: link.and_then(|link| link.process()?.pid),
            waits_for,
            error,
            effects: slot.instance().map(|id| kernel.stack_of(id)).unwrap_or_default(),
        }
    };
    Status {
        pid: std::process::id(),
        profile: host.sources.borrow().profile.clone(),
        rows: host.rows.borrow().iter().map(row).collect(),
        retiring: kernel.retiring().iter().map(ToString::to_string).collect(),
        held: host.files.borrow().held().cloned().collect(),
        reloads: host.history.borrow().iter().cloned().collect(),
        libraries_loaded: host.libraries.count(),
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "host {}, profile {}\n", self.pid, self.profile)?;
        let width = self.rows.iter().map(|row| row.id.chars().count()).max().unwrap_or_default();
        for Row {
            id, name, state, version, library, origin, pid, waits_for, error, effects, ..
        } in &self.rows
        {
            let version = version.iter().map(|version| format!(" {version}"));
            let library = library.iter().map(|hash| format!(" #{}", &hash[..8]));
            let about: String =
                version.chain(library).chain(pid.map(|pid| format!(" in process {pid}"))).collect();
            writeln!(out, "{id:width$}  {state:10} {name}{about}  ({origin})")?;
            let waits = waits_for.iter().map(|service| format!("waits for {service}"));
            for line in error.iter().cloned().chain(waits).chain(effects.iter().cloned()) {
                writeln!(out, "{:width$}             · {line}", "")?;
            }
        }
        let retiring = self
            .retiring
            .iter()
            .map(|row| format!("an old instance of `{row}` is finishing its calls"));
        let held =
            self.held.iter().map(|path| format!("held until `ctl reload`: {}", path.display()));
        writeln!(out)?;
        retiring
            .chain(held)
            .chain(self.reloads.iter().map(Reloaded::to_string))
            .try_for_each(|line| writeln!(out, "{line}"))
    }
}
