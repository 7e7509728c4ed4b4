//! The bundled plugins, at work.

#![expect(clippy::duplicate_mod, reason = "one suite runs on two worlds")]

mod approvals;
mod budgets;
mod code;
mod compaction;
mod crashes;
mod development;
mod extend;
mod headless;
mod hooks;
mod learner;
mod limits;
mod mcp;
mod misreads;
mod network;
mod outside;
mod plan;
mod providers;
mod remote;
mod replay;
mod rules;
mod sandbox;
mod sent;
mod sessions;
mod shell;
mod small_tools;
mod stores;
mod subagents;
mod undo;
mod web;

/// One suite of tool tests, for two worlds.
macro_rules! tools_on {
    ($world:ident, $rig:expr) => {
        #[path = "tools"]
        mod $world {
            use crate::support::Rig;

            mod bash;
            mod files;
            mod jobs;
            mod lsp;
            mod terminal;

            fn rig() -> Option<Rig> {
                $rig
            }
        }
    };
}

tools_on!(local_world, Some(Rig::new()));
tools_on!(remote_world, Rig::new().over_ssh(true));
