//! What the sandbox stops, and what still works. Every target is a file or socket made here.

mod basics;
mod changing;
mod dotenv;
mod git;
mod home;
mod hosts;
mod packages;
mod servers;
mod temporary;

use crate::support::*;

/// Landlock with and without namespaces and as older kernels have it, then bubblewrap with and
/// without Landlock's help. Root runs each as an ordinary user, and the first two as itself too.
fn rigs() -> impl Iterator<Item = Rig> {
    let landlock =
        |config| json!([{"id": "sandbox", "config": config}, {"id": "bwrap", "disabled": true}]);
    let bwrap = |abi: Option<i32>| json!([{"id": "sandbox", "config": {"namespaces": false, "maxAbi": abi}}]);
    let mut layers = Vec::new();
    for abi in [None, Some(4), Some(1)] {
        layers.push(landlock(json!({ "maxAbi": abi })));
        layers.push(landlock(json!({"maxAbi": abi, "namespaces": false})));
    }
    if installed(&["bwrap"]) {
        layers.extend([None, Some(4), Some(1), Some(0)].map(bwrap));
    }
    let as_root = if nix::unistd::geteuid().is_root() { layers[..2].to_vec() } else { Vec::new() };
    let as_root = as_root.into_iter().map(|layer| (layer, false));
    as_root.chain(layers.into_iter().map(|layer| (layer, true))).map(|(layer, unprivileged)| {
        eprintln!("{layer}, as an ordinary user: {unprivileged}");
        let rig = if unprivileged { Rig::new().unprivileged() } else { Rig::new() };
        rig.patched(layer)
    })
}

/// One with mounts and one without, for what does not depend on the kernel's age.
fn two_rigs() -> impl Iterator<Item = Rig> {
    rigs().take(2)
}

fn has_mounts(rig: &Rig) -> bool {
    let report = rig.run(&["doctor"]).stdout;
    let in_use = report.split_once("(in use)").unwrap().1;
    !in_use.split("\n  bwrap").next().unwrap().contains("have no /tmp")
}

const IDENTITY: &str = "[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n";

/// Leaves a file where the sandbox cannot write, if the person's git ever runs it.
fn planted(rig: &Rig) -> String {
    rig.write("workspace/evil", format!("#!/bin/sh\ntouch '{}/ran'\n", rig.root.display()));
    rig.person("chmod +x evil");
    format!("'{}/evil'", rig.workspace.display())
}

/// Uses git in each repository as the person would, and checks that nothing of the agent's runs.
#[track_caller]
fn assert_git_is_safe(rig: &Rig, folders: &[&str]) {
    for folder in folders {
        rig.person(&format!("cd '{folder}'; git status -s; git commit -q --allow-empty -m mine"));
        assert!(!rig.root.join("ran").exists(), "git in {folder} ran the agent's program");
    }
}
