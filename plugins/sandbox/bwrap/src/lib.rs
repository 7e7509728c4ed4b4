//! Confines a process with bubblewrap, for systems that give namespaces only to that program, or
//! that have no Landlock.

use dsh_abi::sandbox::{Confine, Confined, Cover, FilterSockets, Gap, Policy, USUAL_DENIALS};
use dsh_abi::{Context, Result, bail, code};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// The `bwrap` to run. The default is the first on the `PATH` that the agent cannot write.
    program: Option<PathBuf>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.provide_member("bwrap", &20, async move |request: Confine, call| {
        confine(request, &config, &call).await
    })?;
    Ok(())
}

dsh_abi::plugin!(apply);

async fn confine(request: Confine, config: &Config, ctx: &Context) -> Result<Confined> {
    let filter = FilterSockets(request);
    let FilterSockets(Confine { policy, launch }) = &filter;
    let Some(program) = config.program.clone().or_else(|| find_program(policy)) else {
        bail!("`bwrap` is not on the PATH; install bubblewrap");
    };
    let (mut launch, gaps) = match ctx.call(&filter).await {
        Err(error) if error.is(code::NO_SERVICE) => {
            let gap = Gap::new(
                "commands can connect to named sockets outside",
                "enable a row of `sandbox-landlock`, which filters them",
            );
            (launch.clone(), vec![gap])
        }
        filtered => (filtered?, Vec::new()),
    };
    let mut policy = policy.clone();
    policy.readable.extend(launch.preludes.iter().map(|prelude| prelude.library.clone()));
    policy.readable.extend(std::env::current_exe());
    launch.wrapper.push(program.display().to_string());
    launch.wrapper.extend(arguments(&policy));
    Ok(Confined { launch, gaps, denials: USUAL_DENIALS.map(Into::into).into() })
}

/// A `bwrap` in the workspace would run unconfined.
fn find_program(policy: &Policy) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let here = std::env::current_dir().ok().filter(|folder| folder.parent().is_some());
    for folder in std::env::split_paths(&path) {
        let Ok(program) = folder.join("bwrap").canonicalize() else { continue };
        let is_exposed = policy.writable.iter().chain(&here).any(|it| program.starts_with(it));
        if !is_exposed {
            return Some(program);
        }
    }
    None
}

fn arguments(policy: &Policy) -> Vec<String> {
    let fixed = "--die-with-parent --as-pid-1 --unshare-pid --unshare-ipc --cap-drop ALL --ro-bind / / --dev /dev --proc /proc";
    let mut words: Vec<String> = fixed.split(' ').map(Into::into).collect();
    if !policy.network {
        words.push("--unshare-net".into());
    }
    let mut add = |option: &str, paths: &[&Path]| {
        words.push(option.into());
        words.extend(paths.iter().map(|path| path.display().to_string()));
    };
    let covers = policy.covers();
    for (path, cover) in &covers {
        match cover {
            Cover::Empty => add("--tmpfs", &[path]),
            Cover::Blocked => add("--ro-bind", &[Path::new("/dev/null"), path]),
            Cover::Link(target) => add("--symlink", &[target, path]),
            Cover::ReadOnly(source) => add("--ro-bind-try", &[source, path]),
            Cover::Writable(source) => add("--bind", &[source, path]),
        }
    }
    for (path, _) in covers.iter().filter(|(_, cover)| **cover == Cover::Empty) {
        add("--remount-ro", &[path]);
    }
    add("--", &[]);
    words
}
