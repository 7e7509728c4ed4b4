//! Confines a process with bubblewrap, for systems that give namespaces only to that program, or
//! that have no Landlock.

use dsh_abi::sandbox::{Confine, Confined, FilterSockets, Gap, Policy, USUAL_DENIALS};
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
    let own_files = launch
        .preludes
        .iter()
        .map(|prelude| prelude.library.clone())
        .chain(std::env::current_exe());
    let arguments =
        arguments(policy, &policy.readable.iter().cloned().chain(own_files).collect::<Vec<_>>());
    launch.wrapper.extend([program.display().to_string()].into_iter().chain(arguments));
    Ok(Confined { launch, gaps, denials: USUAL_DENIALS.map(Into::into).into() })
}

/// A `bwrap` in the workspace would run unconfined.
fn find_program(policy: &Policy) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let mut found =
        std::env::split_paths(&path).filter_map(|folder| folder.join("bwrap").canonicalize().ok());
    let here = std::env::current_dir().ok().filter(|folder| folder.parent().is_some());
    found.find(|program| {
        !policy.writable.iter().chain(&here).any(|folder| program.starts_with(folder))
    })
}

fn arguments(policy: &Policy, readable: &[PathBuf]) -> Vec<String> {
    let fixed = "--die-with-parent --as-pid-1 --unshare-pid --unshare-ipc --cap-drop ALL --ro-bind / / --dev /dev --proc /proc";
    let mut words: Vec<String> = fixed
        .split(' ')
        .chain((!policy.network).then_some("--unshare-net"))
        .map(Into::into)
        .collect();
    let mut add = |option: &str, paths: &[&Path]| {
        words.extend(
            option
                .split(' ')
                .map(Into::into)
                .chain(paths.iter().map(|path| path.display().to_string())),
        );
    };
    let existing = |paths: &[PathBuf]| {
        paths
            .iter()
            .filter(|path| path.exists())
            .cloned()
            .collect::<std::collections::BTreeSet<_>>()
    };
    existing(&policy.writable)
        .iter()
        .map(PathBuf::as_path)
        .chain(policy.pinned())
        .for_each(|path| add("--bind", &[path, path]));
    existing(&policy.protected).iter().for_each(|path| add("--ro-bind", &[path, path]));
    for hidden in existing(&policy.hidden) {
        if !hidden.is_dir() {
            add("--ro-bind", &[Path::new("/dev/null"), &hidden]);
            continue;
        }
        add("--tmpfs", &[&hidden]);
        existing(readable)
            .iter()
            .filter(|path| path.starts_with(&hidden))
            .for_each(|path| add("--ro-bind", &[path, path]));
        add("--remount-ro", &[&hidden]);
    }
    add("--", &[]);
    words
}
