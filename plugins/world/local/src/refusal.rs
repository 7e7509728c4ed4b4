//! Works out from what a call has said and printed which permission it lacked.

use crate::network::{is_loopback, opens};
use crate::paths::real;
use crate::policy::Plan;
use crate::protocol::Signs;
use dsh_abi::world::{Grant, Permission, SandboxMode};
use dsh_abi::{in_home, listeners};
use nix::unistd::{AccessFlags, access};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// In a private folder, what is there looks missing.
pub const MISSING: [&str; 7] = [
    "No such file",
    "no such file",
    "ENOENT",
    "can't cd",
    "Cannot find",
    "does not exist",
    "Directory nonexistent",
];
/// With a loopback of its own, the sandbox looks like a machine whose servers are down.
pub const UNANSWERED: [&str; 5] = [
    "ECONNREFUSED",
    "Connection refused",
    "connection refused",
    "Couldn't connect",
    "Could not connect",
];
const OFFLINE: [&str; 5] =
    ["Network is unreachable", "Could not resolve", "name resolution", "EAI_AGAIN", "ENETUNREACH"];
const ONLY_OF_WRITES: [&str; 5] =
    ["ead-only file system", "resource busy", "EROFS", "cannot touch", "cannot create"];
const MAX_WORDS: usize = 200;
const MAX_NAMED: usize = 5;

/// A call's view of the machine.
pub struct View<'a> {
    pub plan: &'a Plan,
    pub grant: &'a Grant,
    pub has_tmp: bool,
    /// Where relative paths start.
    pub cwd: PathBuf,
}

fn has_any(line: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| line.contains(phrase))
}

/// Those that may name a file: not what is only printed.
fn operands_of(command: &str) -> Vec<String> {
    let mut operands = Vec::new();
    let mut is_printing = false;
    for word in
        shlex::split(&command.replace('\n', " ; ")).unwrap_or_default().iter().take(MAX_WORDS)
    {
        is_printing |= word == "echo" || word == "printf";
        is_printing &= !word.contains(['(', '`', '*', '>', '|', '&']);
        if !is_printing {
            operands.push(word.trim_end_matches([';', ')', '*']).into());
        }
        is_printing &= !word.ends_with(';');
    }
    operands
}

impl View<'_> {
    /// What to tell the model about a command, if the sandbox seems to have been in its way.
    pub fn explain(&self, command: &str, signs: &Signs) -> Option<String> {
        let mut wanted: BTreeSet<String> = signs.refused.iter().cloned().collect();
        let mut is_suspect = false;
        let mut is_offline = false;
        if let Some(advice) = self.for_checkout(&signs.lines) {
            return Some(advice);
        }
        for line in &signs.lines {
            if let Some(controls) = self.for_removal(line) {
                wanted.extend(controls);
            } else if has_any(line, &OFFLINE) {
                is_offline = !self.grant.network;
            } else if has_any(line, &UNANSWERED) {
                wanted.extend(self.for_port(command, &signs.lines));
            } else if signs.failed || !line.contains(".lock") {
                wanted.extend(self.for_line(line, command));
                is_suspect |= signs.failed && !has_any(line, &MISSING);
            }
        }
        if wanted.is_empty() {
            wanted.extend(self.for_words(command));
        }
        if !wanted.is_empty() {
            Some(self.lacking(wanted.into_iter().take(MAX_NAMED)))
        } else if is_offline {
            let text = "The sandbox has no network. `packages` and `net:HOST` serve programs that obey HTTPS_PROXY, \
                 and any other needs the permission `network`.";
            Some(text.into())
        } else {
            let limits = || crate::prompt::describe(self.grant, self.has_tmp);
            is_suspect.then(|| format!("The sandbox may have refused this. {}", limits()))
        }
    }

    pub fn lacking(&self, permissions: impl IntoIterator<Item = String>) -> String {
        let permissions: Vec<_> = permissions.into_iter().collect();
        let mut text = "The sandbox kept this call from something.".to_owned();
        if crate::policy::holds_home(&self.grant.workspace) {
            text += " The workspace holds the user's home folder, so it is read-only and private.";
        } else if self.grant.mode == SandboxMode::ReadOnly {
            text += " The workspace is read-only.";
        }
        if !self.has_tmp && permissions.iter().any(|it| it.starts_with("path:/tmp/")) {
            text += " Scratch files belong in $TMPDIR, which needs no permission.";
        }
        let list = permissions.join(",");
        format!("{text} If you need it, ask with `sandbox_permissions`: `{list}`.")
    }

    /// Git moves to another commit even if it cannot change the files outside the workspace.
    fn for_checkout(&self, lines: &[String]) -> Option<String> {
        let phrases = ["unable to unlink", "unable to create file", "cannot create directory at"];
        lines.iter().find(|line| has_any(line, &phrases))?;
        let root = crate::git::root_of(&self.plan.workspace)?;
        (!self.plan.policy.can_write(root)).then(|| {
            format!(
                "Git could not change the files outside the workspace, whatever its exit code, so they do not \
                 match HEAD and `git status` shows them as changed. Do not commit them. To put them right, ask \
                 with `sandbox_permissions`: `{}`.",
                self.path_permission(root)
            )
        })
    }

    /// Removing or moving an inner repository needs all of its controls at once.
    fn for_removal(&self, line: &str) -> Option<Vec<String>> {
        if !has_any(line, &["cannot remove", "cannot move", "EBUSY"]) {
            return None;
        }
        let path = self.locate(line.split(['\'', '‘', '’']).nth(1)?);
        let git = path.ancestors().find(|it| it.ends_with(".git")).unwrap_or(&path);
        let is_inner =
            git.starts_with(&self.plan.workspace) && git != self.plan.workspace.join(".git");
        let controls =
            self.plan.policy.protected.iter().filter(|it| is_inner && it.starts_with(git));
        Some(controls.map(|it| self.path_permission(it)).collect())
            .filter(|all: &Vec<_>| !all.is_empty())
    }

    /// Whether the path leads into the sandbox's own `/tmp`.
    fn is_in_own_tmp(&self, path: &Path) -> bool {
        let policy = &self.plan.policy;
        let Some(first) = path.ancestors().find(|it| it.parent() == Some(Path::new("/tmp"))) else {
            return self.has_tmp && path == Path::new("/tmp");
        };
        let mut shown = policy.readable.iter().chain(&policy.writable);
        self.has_tmp && !shown.any(|it| it.starts_with(first))
    }

    /// The permission that opens a real path, if it exists and the sandbox does not show it.
    pub fn to_read(&self, path: &Path) -> Option<String> {
        let policy = &self.plan.policy;
        let has_copy = self.has_tmp && policy.stand_ins.contains_key(path);
        if policy.can_read(path) || has_copy || !path.exists() || self.is_ours(path) {
            return None;
        }
        if self.is_in_own_tmp(path) {
            let own = policy.tmp.as_ref()?.join(path.strip_prefix("/tmp").ok()?);
            // An empty one may be left from an earlier mount.
            if own.metadata().is_ok_and(|about| about.is_dir() || about.len() > 0) {
                return None;
            }
        }
        let is_forbidden = self.plan.forbidden.iter().any(|it| path.starts_with(it));
        Some(if is_forbidden {
            "danger-full-access".into()
        } else {
            format!("read:{}", path.display())
        })
    }

    /// The permission that lets a real path be written, if the person could write it.
    pub fn to_write(&self, path: &Path) -> Option<String> {
        let policy = &self.plan.policy;
        let is_device = path.starts_with("/dev") || path.starts_with("/proc");
        if is_device || policy.can_write(path) || self.is_in_own_tmp(path) || self.is_ours(path) {
            return None;
        }
        access(path.ancestors().find(|it| it.exists())?, AccessFlags::W_OK).ok()?;
        if policy.hidden.iter().any(|it| path.starts_with(it)) {
            return Some("danger-full-access".into());
        }
        if self.grant.mode == SandboxMode::ReadOnly && path.starts_with(&self.plan.workspace) {
            return Some("workspace-write".into());
        }
        // An approval makes a file that is missing, and a lock must not exist.
        if path.extension().is_some_and(|ending| ending == "lock") && !path.exists() {
            return Some(self.path_permission(path.parent()?));
        }
        // Only a whole folder of hooks can be opened.
        let guarded = policy.protected.iter().find(|it| path.starts_with(it));
        Some(self.path_permission(guarded.map_or(path, |it| it)))
    }

    pub fn path_permission(&self, path: &Path) -> String {
        let inside = path.strip_prefix(&self.plan.workspace).ok();
        format!("path:{}", inside.filter(|it| !it.as_os_str().is_empty()).unwrap_or(path).display())
    }

    /// The sandbox's own copies are nothing to ask for.
    fn is_ours(&self, path: &Path) -> bool {
        path.starts_with(&self.plan.scratch)
    }

    fn locate(&self, word: &str) -> PathBuf {
        self.real(&in_home(word.replace("${HOME}", "~").replace("$HOME", "~")))
    }

    /// Links such as `/dev/stdout` lead elsewhere for us than for a command.
    pub fn real(&self, path: &Path) -> PathBuf {
        let path = self.cwd.join(path);
        if path.starts_with("/dev") || path.starts_with("/proc") { path } else { real(&path) }
    }

    /// Programs put a path in quotes, between colons or among their words. The program's own name
    /// comes first, so the last that fits is taken.
    fn for_line(&self, line: &str, command: &str) -> Option<String> {
        let is_missing = has_any(line, &MISSING);
        let is_write = has_any(line, &ONLY_OF_WRITES);
        let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
        let parts: Vec<_> = line.split(": ").map(str::trim).collect();
        let parts = parts.into_iter();
        let after_words = parts.clone().filter_map(|part| Some(&part[part.find(" /")? + 1..]));
        let words = line.split_whitespace().map(|it| it.trim_matches([':', ',', '(', ')']));
        let is_path = |it: &&str| it.starts_with(['/', '~']) || it.starts_with("../");
        let judge = |word: &str| {
            let path = self.locate(word);
            match self.to_read(&path) {
                Some(permission) if !is_write => Some(permission),
                _ if is_missing && (!is_write || self.plan.policy.can_read(&path)) => None,
                _ => self.to_write(&path),
            }
        };
        // In the C locale a path with an accent is shown in escapes, and the command has it whole.
        if line.contains("'$'\\") {
            return operands_of(command)
                .iter()
                .rev()
                .filter(|it| is_path(&&***it))
                .find_map(|it| judge(it));
        }
        let mut candidates: Vec<_> = quoted.collect();
        candidates.reverse();
        candidates.extend(parts.rev().filter(is_path).chain(after_words.rev()));
        if candidates.is_empty() {
            candidates.extend(words.rev().filter(|it| it.contains('/')));
        }
        candidates.into_iter().take(MAX_NAMED).find_map(judge)
    }

    /// A command that names what it cannot see may say nothing, or get a part for the whole.
    fn for_words(&self, command: &str) -> Vec<String> {
        if !command.contains(['/', '~', '$']) && !command.contains("..") {
            return Vec::new();
        }
        let words = operands_of(command);
        let may_leave = |it: &&String| it.starts_with(['/', '~', '$']) || it.starts_with("..");
        let paths = words.iter().filter(may_leave).map(|word| self.locate(word));
        paths.filter(|it| !self.is_in_own_tmp(it)).filter_map(|it| self.to_read(&it)).collect()
    }

    /// A port that is named, and on which a server of the person's listens.
    fn for_port(&self, command: &str, lines: &[String]) -> Option<String> {
        if self.grant.network {
            return None;
        }
        // Some programs name only the path that they wanted.
        let local = self.plan.registries.iter().filter_map(|it| match it {
            Permission::Net(host, port) if is_loopback(host) && command.contains("install") => {
                *port
            }
            _ => None,
        });
        let texts = lines.iter().map(String::as_str).chain([command]);
        let numbers = texts.flat_map(|text| text.split(|c: char| !c.is_ascii_digit()));
        let listening = listeners::all();
        let mut ports = numbers.filter_map(|it| it.parse::<u16>().ok()).chain(local);
        let port = ports.find(|port| listening.iter().any(|it| it.port == *port))?;
        let is_registry = opens(&self.plan.registries, "localhost", port);
        Some(if is_registry { "packages".into() } else { format!("net:localhost:{port}") })
    }
}
