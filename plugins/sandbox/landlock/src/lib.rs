//! Confines a process with Landlock, seccomp and, where they are allowed, namespaces.
//!
//! In the host it only adds itself to a launch as a prelude. The new process then loads this same
//! library, which confines that process before anything else runs in it.

#[cfg(target_os = "linux")]
mod linux;

use dsh_abi::host::{Launch, Prelude};
use dsh_abi::sandbox::{Confine, Confined, FilterSockets, Policy, USUAL_DENIALS};
use dsh_abi::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

/// What the prelude is to do.
#[derive(Serialize, Deserialize)]
enum Task {
    Confine(Policy, Config),
    /// Another sandbox has done the rest.
    FilterSockets(Policy, Config),
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    #[cfg(target_os = "linux")]
    ctx.prelude(|task| match task {
        Task::Confine(policy, config) => linux::enter(&policy, config),
        Task::FilterSockets(policy, config) => linux::filter_sockets(&policy, config),
    })?;
    ctx.provide_member("landlock", &10, async move |Confine { policy, launch }, call| {
        let launch = with_prelude(launch, &Task::Confine(policy, config), &call)?;
        Ok(Confined { launch, gaps: Vec::new(), denials: USUAL_DENIALS.map(Into::into).into() })
    })?;
    ctx.provide(async move |FilterSockets(confine), call| {
        with_prelude(confine.launch, &Task::FilterSockets(confine.policy, config), &call)
    });
    Ok(())
}

dsh_abi::plugin!(apply);

fn with_prelude(mut launch: Launch, task: &Task, ctx: &Context) -> Result<Launch> {
    if !cfg!(target_os = "linux") {
        dsh_abi::bail!("it exists only on Linux");
    }
    launch.preludes.push(Prelude {
        library: ctx.library().canonicalize()?,
        input: serde_json::to_value(task)?,
    });
    Ok(launch)
}
