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

/// The words of a command that may name a file: not what is only printed.
fn operands_of(command: &str) -> Vec<String> {
    let mut operands = Vec::new();
    let mut is_printing = false;
    let words = shlex::split(&command.replace('\n', " ; ")).unwrap_or_default();
    for word in words.iter().take(MAX_WORDS) {
        if word == "echo" || word == "printf" {
            is_printing = true;
        }
        if word.contains(['(', '`', '*', '>', '|', '&']) {
            is_printing = false;
        }
        if !is_printing {
            operands.push(word.trim_end_matches([';', ')', '*']).into());
        }
        if word.ends_with(';') {
            is_printing = false;
        }
    }
    operands
}

fn looks_like_path(word: &str) -> bool {
    word.starts_with(['/', '~']) || word.starts_with("../")
}

/// What may be a path in a line, the likeliest first. Programs put a path in quotes, between colons
/// or among their words. The program's own name comes first, so each kind is taken from the end.
fn paths_in(line: &str) -> Vec<&str> {
    let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
    let mut paths: Vec<_> = quoted.collect();
    paths.reverse();
    let parts: Vec<_> = line.split(": ").map(str::trim).collect();
    paths.extend(parts.iter().rev().filter(|part| looks_like_path(part)));
    for part in parts.iter().rev() {
        if let Some(space) = part.find(" /") {
            paths.push(&part[space + 1..]);
        }
    }
    if paths.is_empty() {
        let words = line.split_whitespace().map(|it| it.trim_matches([':', ',', '(', ')']));
        paths.extend(words.rev().filter(|word| word.contains('/')));
    }
    paths
}

impl View<'_> {
    /// What to tell the model about a command, if the sandbox seems to have been in its way.
    pub fn explain(&self, command: &str, signs: &Signs) -> Option<String> {
        if let Some(advice) = self.for_checkout(&signs.lines) {
            return Some(advice);
        }
        let mut wanted: BTreeSet<String> = signs.refused.iter().cloned().collect();
        let mut is_suspect = false;
        let mut is_offline = false;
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
        } else if is_suspect {
            let limits = crate::prompt::describe(self.grant, self.has_tmp);
            Some(format!("The sandbox may have refused this. {limits}"))
        } else {
            None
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
        if !lines.iter().any(|line| has_any(line, &phrases)) {
            return None;
        }
        let root = crate::git::root_of(&self.plan.workspace)?;
        if self.plan.policy.can_write(root) {
            return None;
        }
        let permission = self.path_permission(root);
        Some(format!(
            "Git could not change the files outside the workspace, whatever its exit code, so they do not \
             match HEAD and `git status` shows them as changed. Do not commit them. To put them right, ask \
             with `sandbox_permissions`: `{permission}`."
        ))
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
        if !is_inner {
            return None;
        }
        let controls = self.plan.policy.protected.iter().filter(|it| it.starts_with(git));
        let permissions: Vec<_> = controls.map(|it| self.path_permission(it)).collect();
        if permissions.is_empty() { None } else { Some(permissions) }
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
        if self.plan.forbidden.iter().any(|it| path.starts_with(it)) {
            return Some("danger-full-access".into());
        }
        Some(format!("read:{}", path.display()))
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
        let shown = match path.strip_prefix(&self.plan.workspace) {
            Ok(inside) if !inside.as_os_str().is_empty() => inside,
            _ => path,
        };
        format!("path:{}", shown.display())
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

    /// The permission for the path that a line complains of.
    fn for_line(&self, line: &str, command: &str) -> Option<String> {
        let is_missing = has_any(line, &MISSING);
        let is_write = has_any(line, &ONLY_OF_WRITES);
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
            let operands = operands_of(command);
            let words = operands.iter().rev().map(String::as_str);
            return words.filter(|word| looks_like_path(word)).find_map(judge);
        }
        paths_in(line).into_iter().take(MAX_NAMED).find_map(judge)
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
        let texts = lines.iter().map(String::as_str).chain([command]);
        let numbers = texts.flat_map(|text| text.split(|c: char| !c.is_ascii_digit()));
        let mut ports: Vec<u16> = numbers.filter_map(|it| it.parse().ok()).collect();
        // Some programs name only the path that they wanted.
        if command.contains("install") {
            for registry in &self.plan.registries {
                if let Permission::Net(host, Some(port)) = registry
                    && is_loopback(host)
                {
                    ports.push(*port);
                }
            }
        }
        let listening = listeners::all();
        let port = ports.into_iter().find(|port| listening.iter().any(|it| it.port == *port))?;
        let is_registry = opens(&self.plan.registries, "localhost", port);
        Some(if is_registry { "packages".into() } else { format!("net:localhost:{port}") })
    }
}
