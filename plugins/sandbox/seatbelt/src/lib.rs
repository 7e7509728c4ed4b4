//! Confines a process on macOS, with `sandbox-exec`. Untested.

use dsh_abi::sandbox::{Confine, Confined, Cover, Gap, Policy, USUAL_DENIALS};
use dsh_abi::{Context, Result, bail};
use std::path::Path;

/// A later rule overrides an earlier one.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm file-read*)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.bsd.dirhelper"))
(allow file-write* file-ioctl (literal "/dev/null") (literal "/dev/ptmx") (literal "/dev/tty") (subpath "/dev/fd") (regex #"^/dev/ttys[0-9]+$"))
"#;
const NETWORK: &str = r#"(allow system-socket)
(allow network* (local ip) (remote ip))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"#;

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.provide_member("seatbelt", &30, async |Confine { policy, mut launch }, _| {
        if !cfg!(target_os = "macos") {
            bail!("it exists only on macOS");
        }
        launch.wrapper.extend(command(&policy));
        let mut gaps = vec![Gap::new(
            "commands can open your other terminals",
            "close those that hold anything private",
        )];
        if !policy.network {
            gaps.push(Gap::new(
                "commands cannot use even their own loopback ports, nor `net:` and `packages`",
                "approve `network` where they need to",
            ));
        }
        Ok(Confined { launch, gaps, denials: USUAL_DENIALS.map(Into::into).into() })
    })?;
    Ok(())
}

dsh_abi::plugin!(apply);

/// Paths go in as parameters, so that no name can be read as a rule.
fn command(policy: &Policy) -> Vec<String> {
    let mut profile = BASE.to_owned();
    if policy.network {
        profile += NETWORK;
    }
    let mut parameters = Vec::new();
    let mut rule = |action: &str, filter: &str, path: &Path| {
        profile += &format!("({action} ({filter} (param \"P{}\")))\n", parameters.len());
        parameters.push(format!("-DP{}={}", parameters.len(), path.display()));
    };
    // It cannot show one file in another's place.
    let policy = Policy { tmp: None, stand_ins: Default::default(), ..policy.clone() };
    let closing = "deny file-read-data file-write*";
    // A rule on a path also holds for a file that appears there later.
    for path in &policy.hidden {
        rule(closing, "subpath", path);
    }
    for (path, cover) in &policy.covers() {
        match cover {
            Cover::Empty | Cover::Blocked => rule(closing, "subpath", path),
            Cover::Link(_) => {}
            Cover::ReadOnly(_) => {
                rule("allow file-read*", "subpath", path);
                rule("deny file-write*", "subpath", path);
            }
            Cover::Writable(_) => rule("allow file-read* file-write* network*", "subpath", path),
        }
    }
    for path in policy.pinned().iter() {
        rule("deny file-write-unlink", "literal", path);
    }
    let mut words = vec!["/usr/bin/sandbox-exec".into(), "-p".into(), profile];
    words.extend(parameters);
    words.push("--".into());
    words
}
