//! The parts of private folders that installed programs need. A tool often keeps its login beside
//! its `bin`, so only folders with well-known names are opened, and never the one that holds them.

use super::lies_in;
use crate::paths::{Route, entries};
use crate::settings::{cargo_home, config_home, variable_path};
use dsh_abi::in_home;
use dsh_abi::sandbox::Policy;
use dsh_abi::secrets::looks_secret;
use std::collections::BTreeSet;
use std::fs::{DirEntry, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Folders with these names hold programs, and nothing of the person's.
const PROGRAM_FOLDERS: [&str; 6] = ["bin", "sbin", ".bin", "shims", "condabin", "libexec"];
/// What an installation has beside them.
const PARTS: &str = "bin sbin lib lib32 lib64 libexec include share shims versions installs toolchains \
    pyvenv.cfg";
/// Further parts, of an installation that has the first.
const SPECIAL_PARTS: [(&str, &str); 8] = [
    ("shims", "plugins version pyenv.d rbenv.d nodenv.d"),
    (
        "conda-meta",
        "conda-meta condabin envs ssl compiler_compat x86_64-conda-linux-gnu aarch64-conda-linux-gnu etc/profile.d",
    ),
    ("go.env", "go.env VERSION api pkg src"),
    ("jmods", "conf jmods release"),
    ("boot", "boot conf/logging"),
    ("Cellar", "Cellar opt"),
    ("tools/image", "tools/image tools/shared tools/user"),
    ("package.json", "package.json dist node_modules"),
];
/// What no `PATH` entry leads to.
const IN_HOME: [&str; 7] = [
    "~/.local/share/uv/python",
    "~/.nvm/versions",
    "~/.tool-versions",
    "~/.python-version",
    "~/.m2/repository",
    "~/.cache/ms-playwright",
    "~/.cache/node/corepack",
];
const CERTIFICATE_VARIABLES: &str = "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE \
    CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO";
const SCRIPT_ENDINGS: [&str; 10] =
    ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "jar"];
/// Each takes a mount.
const MAX_PATHS: usize = 400;
/// A larger folder is an installation's own, whose links stay inside it.
const MAX_PROGRAMS: usize = 300;

#[derive(Default)]
pub struct Found {
    pub paths: BTreeSet<PathBuf>,
    /// Those that the person may yet make, or replace.
    pub expected: Vec<PathBuf>,
}

pub struct Finder<'a> {
    policy: &'a Policy,
    /// Where the agent could have put a link to anything.
    agent_folders: &'a [PathBuf],
    visited: BTreeSet<PathBuf>,
    pub found: Found,
}

impl<'a> Finder<'a> {
    pub fn new(policy: &'a Policy, agent_folders: &'a [PathBuf]) -> Self {
        Self { policy, agent_folders, visited: BTreeSet::new(), found: Found::default() }
    }

    pub fn find_installed(&mut self) {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let roots = ["JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "CONDA_PREFIX"].map(variable_path);
        let others = roots.into_iter().flatten().map(|root| root.join("bin"));
        for folder in std::env::split_paths(&path).chain(others) {
            self.add_programs(&in_home(folder), true);
        }
        let rustup = variable_path("RUSTUP_HOME").unwrap_or_else(|| in_home("~/.rustup"));
        let go = variable_path("GOPATH").unwrap_or_else(|| in_home("~/go"));
        let mut known = IN_HOME.map(in_home).to_vec();
        known.extend([rustup.join("toolchains"), rustup.join("settings.toml")]);
        known.extend([cargo_home().join("registry"), cargo_home().join("git")]);
        known.push(variable_path("GOMODCACHE").unwrap_or_else(|| go.join("pkg/mod")));
        known.push(config_home().join("rustfmt"));
        known.extend(CERTIFICATE_VARIABLES.split_whitespace().filter_map(variable_path));
        let libraries = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let is_libraries = |it: &PathBuf| it.ends_with("lib") || it.ends_with("lib64");
        known.extend(std::env::split_paths(&libraries).filter(is_libraries));
        for path in &known {
            self.add(path);
        }
        // Rustup insists that these exist.
        for name in ["update-hashes", "downloads", "tmp"] {
            self.add_part(&rustup.join(name));
        }
    }

    /// The way to a path, unless the agent could have chosen it.
    fn route(&self, path: &Path) -> Option<Route> {
        if !path.is_absolute() {
            return None;
        }
        let route = Route::to(path);
        if route.passes_through(self.agent_folders) { None } else { Some(route) }
    }

    /// Opens a path that tools need, if it exists or once it does.
    pub fn add(&mut self, path: &Path) {
        if path.is_absolute() && path.symlink_metadata().is_err() {
            // Most people have few of these, and each costs a `stat` for every call.
            if path.parent().is_some_and(|it| it.exists() && !self.policy.can_read(it)) {
                self.found.expected.push(path.into());
            }
        } else if let Some(route) = self.route(path)
            && !lies_in(&route.end, &self.policy.hidden)
        {
            if !self.policy.can_read(&route.end) {
                self.found.expected.push(route.end.clone());
            }
            self.open(route);
        }
    }

    fn open(&mut self, route: Route) {
        let holds_private = self.policy.private.iter().any(|it| it.starts_with(&route.end));
        if !holds_private && self.found.paths.len() < MAX_PATHS {
            self.found.paths.extend(route.links);
            self.found.paths.insert(route.end);
        }
    }

    fn add_part(&mut self, path: &Path) {
        if path.exists()
            && let Some(route) = self.route(path)
            && !lies_in(&route.end, &self.policy.hidden)
        {
            self.open(route);
        }
    }

    /// `leads_on`: its programs may be links or scripts for other installations, as those of pipx are.
    fn add_programs(&mut self, folder: &Path, leads_on: bool) {
        let Some(route) = self.route(folder) else { return };
        let folder = route.end.clone();
        if lies_in(&folder, &self.policy.hidden) {
            return;
        }
        self.found.paths.extend(route.links);
        if self.policy.can_read(&folder) || !self.visited.insert(folder.clone()) {
            return;
        }
        let is_for_programs = is_program_folder(&folder);
        let programs: Vec<_> = entries(&folder).take(MAX_PROGRAMS + 1).collect();
        let has_stray_secret = programs.iter().any(|it| is_stray_secret(&it.path()));
        if is_for_programs && !has_stray_secret {
            self.add(&folder);
        } else {
            self.found.expected.push(folder.clone());
            for path in programs.iter().map(DirEntry::path) {
                if is_program(&path) {
                    self.add_part(&path);
                }
            }
        }
        let parent = folder.parent().unwrap_or(&folder);
        if is_for_programs {
            self.add_installation(parent, &folder);
        }
        if programs.len() <= MAX_PROGRAMS {
            // Shims and an installation's own programs lead nowhere else.
            let is_mixed = self.is_shared(parent) || !is_for_programs;
            for program in &programs {
                self.follow_program(program, leads_on && is_mixed);
            }
        }
    }

    /// Adds what a link to another folder leads to, or else a script's interpreter.
    fn follow_program(&mut self, program: &DirEntry, follows_scripts: bool) {
        if program.file_type().is_ok_and(|kind| kind.is_symlink()) {
            let stays = program.path().read_link().is_ok_and(|it| it.iter().count() == 1);
            if !stays {
                self.add_program(&program.path());
            }
        } else if follows_scripts && let Some(interpreter) = interpreter(&program.path()) {
            self.add_program(&interpreter);
        }
    }

    /// Whether a folder holds things of many programs, and of the person's.
    fn is_shared(&self, folder: &Path) -> bool {
        let mut private = self.policy.private.iter();
        private.any(|it| it.starts_with(folder) || it.join(".local") == folder)
    }

    fn add_installation(&mut self, root: &Path, programs: &Path) {
        if root.ends_with("node_modules") {
            self.add_part(root);
            return;
        }
        let mut parts = Vec::new();
        if self.is_shared(root) {
            parts.push("lib");
        } else {
            parts.push(PARTS);
            for (mark, special) in SPECIAL_PARTS {
                if root.join(mark).exists() {
                    parts.push(special);
                }
            }
        }
        let present: BTreeSet<_> = entries(root).map(|it| it.file_name()).collect();
        for part in parts.iter().flat_map(|parts| parts.split_whitespace()).map(Path::new) {
            let is_present = part.iter().next().is_some_and(|first| present.contains(first));
            let path = root.join(part);
            if !is_present || path == programs {
                continue;
            }
            if PROGRAM_FOLDERS.iter().any(|name| part == *name) {
                self.add_programs(&path, false);
            } else {
                self.add_part(&path);
            }
        }
    }

    /// One program, with the installation that it belongs to.
    fn add_program(&mut self, path: &Path) {
        let Some(route) = self.route(path) else { return };
        if !is_program(&route.end) {
            return;
        }
        for step in route.links.iter().chain([&route.end]) {
            let folder = step.parent().unwrap_or(step);
            let outermost = folder.ancestors().filter(|it| it.ends_with("node_modules")).last();
            if let Some(modules) = outermost {
                self.add_part(modules);
            } else if is_program_folder(folder) {
                self.add_programs(folder, false);
            }
        }
        self.add_part(path);
    }

    /// What a row's config names: a hook's script, a language server, or a folder of skills. Such
    /// things lie among other agents' logins, so they are opened even in a hidden folder.
    pub fn add_declared(&mut self, path: &Path, own_home: &Path) {
        if path.is_absolute() && path.symlink_metadata().is_err() {
            self.found.expected.push(path.into());
            return;
        }
        let Some(route) = self.route(path) else { return };
        let end = route.end.clone();
        let is_script = is_program(&end)
            || SCRIPT_ENDINGS.iter().any(|it| end.extension() == Some(it.as_ref()));
        let is_hidden = if end.is_dir() {
            self.policy.hidden.iter().any(|it| it.starts_with(&end)) || own_home.starts_with(&end)
        } else {
            !is_script && (lies_in(&end, &self.policy.hidden) || is_stray_secret(&end))
        };
        if is_hidden || self.policy.hidden.contains(&end) {
            return;
        }
        if !self.policy.can_read(&end) {
            self.found.expected.push(end.clone());
        }
        self.open(route);
        if end.is_dir() {
            // A skill may be a link to where it is kept.
            for skill in entries(&end).map(|it| it.path()) {
                if skill.is_symlink() && skill.join("SKILL.md").exists() {
                    self.add_part(&skill);
                }
            }
        } else if let Some(folder) = end.parent()
            && folder.ends_with("hooks")
        {
            self.open(Route::to(folder));
        } else {
            self.add_program(path);
            if let Some(interpreter) = interpreter(&end) {
                self.add_program(&interpreter);
            }
        }
    }
}

fn is_program_folder(folder: &Path) -> bool {
    PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
}

fn is_stray_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name.starts_with('.') || looks_secret(&name)) && path.is_file() && !is_program(path)
}

/// What a script's first line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    if !is_program(script) {
        return None;
    }
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?).into_owned();
    line.split_whitespace().next().map(Into::into)
}
