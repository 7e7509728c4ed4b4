//! Confines a process with Landlock, seccomp and, where they are allowed, namespaces.
//!
//! In the host it only adds itself to a launch as a prelude. The new process then loads this same
//! library, which confines that process before anything else runs in it.

#[cfg(target_os = "linux")]
mod linux;

use dsh_abi::host::Prelude;
use dsh_abi::sandbox::{Confine, Confined, Policy};
use dsh_abi::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How the C library and common programs word what this sandbox refuses.
const DENIALS: [&str; 9] = [
    "Read-only file system",
    "read-only file system",
    "Permission denied",
    "permission denied",
    "Operation not permitted",
    "Network is unreachable",
    "Could not resolve",
    "failure in name resolution",
    "EAI_AGAIN",
];

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// Whether to use namespaces where the system allows them.
    namespaces: bool,
    /// Use no Landlock feature that is newer than this version of its ABI.
    max_abi: Option<i32>,
}

impl Default for Config {
    fn default() -> Self {
        Self { namespaces: true, max_abi: None }
    }
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    #[cfg(target_os = "linux")]
    ctx.prelude(|(policy, config): (Policy, Config)| linux::enter(&policy, config))?;
    ctx.provide(async move |Confine { policy, mut launch }, call| {
        if !cfg!(target_os = "linux") {
            dsh_abi::bail!("Landlock exists only on Linux");
        }
        let input = serde_json::to_value::<(Policy, Config)>((policy, config))?;
        launch.preludes.push(Prelude { library: call.library().into(), input });
        Ok(Confined { launch, denials: DENIALS.map(Into::into).into() })
    });
    Ok(())
}

dsh_abi::plugin!(apply);
