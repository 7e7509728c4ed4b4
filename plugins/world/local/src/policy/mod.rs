//! What a grant means on this machine, as it is now.

mod anchors;
mod environment;
mod scratch;
mod toolchains;

pub use anchors::{Anchors, Drift};
pub use environment::{PROXY_PORT, variables, withheld};
pub use scratch::Scratch;

use crate::paths::{Route, real};
use crate::settings::{CleanCopy, Settings};
use crate::{Config, git};
use dsh_abi::sandbox::Policy;
use dsh_abi::world::{Grant, Permission, Readable, SandboxMode};
use dsh_abi::{Context, Error, Result, ResultExt, bail, code, in_home};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// These stay hidden when the folder around them is opened. People export keys in their shell's
/// start-up files, and type them.
const CREDENTIALS: &str = "\
    ~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.config/gcloud ~/.config/gh ~/.config/glab-cli ~/.config/hub \
    ~/.config/rclone ~/.config/op ~/.config/doctl ~/.oci ~/.kube ~/.docker ~/.terraform.d \
    ~/.vault-token ~/.netrc ~/.git-credentials ~/.config/git/credentials ~/.npmrc ~/.pypirc \
    ~/.cargo/credentials ~/.cargo/credentials.toml ~/.gem/credentials ~/.pgpass ~/.my.cnf ~/.s3cfg \
    ~/.m2/settings.xml ~/.m2/settings-security.xml ~/.gradle/gradle.properties \
    ~/.cache/huggingface/token ~/.password-store ~/.local/share/keyrings ~/Library/Keychains \
    ~/.mozilla ~/.config/google-chrome ~/.config/chromium ~/.dsh ~/.dsh-host ~/.codex ~/.claude \
    ~/.claude.json ~/.gemini ~/.pi ~/.env ~/.bashrc ~/.bash_aliases ~/.bash_profile ~/.profile ~/.zshrc \
    ~/.zshenv ~/.zprofile ~/.config/fish ~/.bash_history ~/.zsh_history";
/// Root can read these.
const SYSTEM_SECRETS: [&str; 5] =
    ["/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssl/private", "/run/secrets"];
/// Each takes a mount. Further ones are only audited.
const MAX_PROTECTED: usize = 200;

/// The user's home by `HOME` and by the password file, which programs such as ssh go by.
static HOMES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let listed = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten();
    let candidates = [std::env::home_dir(), listed.map(|user| user.dir)];
    // A service's account may have any folder for its home.
    let system_folders = ["/", "/bin", "/sbin", "/dev", "/usr/bin", "/usr/sbin", "/var", "/run"];
    let mut homes: Vec<_> = candidates.iter().flatten().map(|home| real(home)).collect();
    homes.retain(|home| !system_folders.iter().any(|folder| home == Path::new(folder)));
    homes.dedup();
    homes
});

/// All that is needed to start a worker, and to tell later whether it still fits the machine.
#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// The real path.
    pub workspace: PathBuf,
    pub policy: Policy,
    /// What only full access opens.
    pub forbidden: Vec<PathBuf>,
    /// Where the person has approved writing.
    pub approved: Vec<PathBuf>,
    /// The hosts that `packages` opens.
    pub registries: Vec<Permission>,
    /// The folder with the worker's copies of settings.
    pub settings: PathBuf,
    /// The root of the workspace's [`Scratch`].
    pub scratch: PathBuf,
    /// The workspace's downloads.
    cache: Option<PathBuf>,
    /// This plugin's own file, which the worker loads.
    library: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The variables that lead to the worker's proxy, with [`PROXY_PORT`] for its port.
    pub proxy_env: BTreeMap<String, String>,
    /// Files for the worker to copy, since their folders are the agent's.
    pub copies: Vec<(PathBuf, PathBuf)>,
    pub anchors: Anchors,
}

pub fn check(config: &Config) -> Result<()> {
    let lists = [
        ("writable", &config.writable),
        ("hidden", &config.hidden),
        ("readable", &config.readable),
    ];
    let is_relative = |path: &PathBuf| !path.is_absolute() && !path.starts_with("~");
    for (key, paths) in lists {
        if let Some(at) = paths.iter().position(is_relative) {
            let error = Error::new(code::BAD_CONFIG, "the path must start with `/` or `~/`");
            return Err(error.with("path", vec![key.to_owned(), at.to_string()]));
        }
    }
    Ok(())
}

pub fn holds_home(folder: &Path) -> bool {
    std::env::home_dir().is_some_and(|home| real(&home).starts_with(real(folder)))
}

fn private_folders() -> Vec<PathBuf> {
    let mut folders = HOMES.clone();
    folders.push(real(Path::new("/tmp")));
    if let Some(runtime) = crate::settings::variable_path("XDG_RUNTIME_DIR") {
        folders.push(real(&runtime));
    }
    folders
}

pub fn is_private(path: &Path) -> bool {
    lies_in(path, &private_folders())
}

fn in_each_home(path: &Path) -> Vec<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => HOMES.iter().map(|home| home.join(rest)).collect(),
        Err(_) => vec![path.into()],
    }
}

fn lies_in(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// The paths that rows have asked to be readable.
async fn declared_readable(grant: &Grant, ctx: &Context) -> Result<Vec<PathBuf>> {
    // A preset's rows are in its agent's scope. The far end of a remote world has no agents.
    let scope = ctx.of_agent(&grant.owner).await.unwrap_or_else(|_| ctx.clone());
    let mut declared = Vec::new();
    for member in scope.members::<Readable>().await? {
        if let Ok(paths) = serde_json::from_str::<Vec<PathBuf>>(member.about.get()) {
            declared.extend(paths);
        }
    }
    Ok(declared)
}

impl Plan {
    /// `controls` are those of git in the workspace.
    pub async fn new(
        grant: &Grant,
        controls: &[PathBuf],
        scratch: &Scratch,
        config: &Config,
        ctx: &Context,
    ) -> Result<Self> {
        let workspace = grant.workspace.canonicalize();
        let workspace =
            workspace.context(|| format!("the workspace {}", grant.workspace.display()))?;
        let mut plan = Self {
            workspace,
            scratch: scratch.root.clone(),
            library: real(ctx.library()),
            ..Self::default()
        };
        plan.env = environment::inherited(config, &ctx.declared_secrets().await?);
        plan.env.insert("TMPDIR".into(), scratch.temporary().display().to_string());
        plan.policy.network = grant.network;
        plan.anchors.follow(&scratch.temporary());
        plan.anchors.follow(&scratch.shared());
        plan.anchors.hold(&plan.workspace);
        plan.anchors.follow(&grant.workspace);
        plan.policy.writable = vec![scratch.temporary(), scratch.shared()];
        if grant.mode == SandboxMode::DangerFullAccess {
            plan.policy.writable.push(plan.workspace.clone());
            plan.policy.writable.extend(config.writable.iter().map(|path| real(&in_home(path))));
            return Ok(plan);
        }
        let declared = declared_readable(grant, ctx).await?;

        plan.hide_secrets(scratch, config, ctx)?;
        plan.open_for_writing(grant, config)?;
        plan.policy.protected = plan.to_protect(controls);
        plan.open_for_reading(grant, config)?;
        let cache = scratch.cache(&plan.workspace, ctx)?;
        let settings = plan.open_for_tools(&declared, scratch, &cache, ctx)?;
        plan.use_cache(grant, cache, scratch, &settings);
        plan.use_settings(settings, grant);
        plan.drop_redundant_paths(scratch);
        scratch.clear_the_way(&plan.policy.readable);
        scratch.clear_the_way(&plan.policy.writable);
        plan.anchor_hidden_paths();
        Ok(plan)
    }

    /// The folders that only the agent writes in.
    pub fn agents_own(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.scratch).chain(&self.cache)
    }

    /// The others that it can write in, where the person may work between its calls.
    pub fn shared(&self) -> impl Iterator<Item = &PathBuf> {
        let is_own = |path: &PathBuf| self.agents_own().any(|own| path.starts_with(own));
        self.policy.writable.iter().filter(move |path| !is_own(path))
    }

    pub fn has_limits_of(&self, other: &Self) -> bool {
        let readable = |plan: &Self| -> Vec<PathBuf> {
            let all = plan.policy.readable.iter();
            all.filter(|it| **it != plan.settings && **it != plan.library).cloned().collect()
        };
        self.policy.writable == other.policy.writable
            && self.policy.hidden == other.policy.hidden
            && readable(self) == readable(other)
    }

    /// Those of git's controls that this worker could otherwise write.
    pub fn to_protect(&self, controls: &[PathBuf]) -> Vec<PathBuf> {
        let is_exposed = |path: &&PathBuf| {
            lies_in(path, &self.policy.writable)
                && !lies_in(path, &self.approved)
                && !self.workspace.starts_with(path)
        };
        controls.iter().filter(is_exposed).take(MAX_PROTECTED).cloned().collect()
    }

    fn hide_secrets(&mut self, scratch: &Scratch, config: &Config, ctx: &Context) -> Result<()> {
        let forbidden = config.hidden.iter().flat_map(|path| in_each_home(path));
        self.forbidden = forbidden.chain([ctx.home().into()]).map(|path| real(&path)).collect();
        self.policy.private = private_folders();
        self.policy.private.push(scratch.root.clone());
        let mut hidden = self.forbidden.clone();
        for path in CREDENTIALS.split_whitespace().flat_map(|it| in_each_home(it.as_ref())) {
            // It may be a link into a repository of dotfiles, which may be the workspace.
            let is_link = path.symlink_metadata().is_ok_and(|about| about.is_symlink());
            hidden.push(if is_link { real(&path) } else { path });
        }
        let can_open =
            |path: &&str| nix::unistd::access(*path, nix::unistd::AccessFlags::R_OK).is_ok();
        hidden.extend(SYSTEM_SECRETS.into_iter().filter(can_open).map(|it| real(it.as_ref())));
        hidden.sort();
        hidden.dedup();
        if let Some(outer) = hidden.iter().find(|hidden| self.workspace.starts_with(hidden)) {
            let outer = outer.display();
            bail!("the workspace lies in {outer}, which the sandbox hides; work in another folder");
        }
        self.policy.hidden = hidden;
        Ok(())
    }

    fn open_for_writing(&mut self, grant: &Grant, config: &Config) -> Result<()> {
        let root = git::root_of(&self.workspace);
        let needs = root.map(git::Needs::of).unwrap_or_default();
        for folder in self.workspace.ancestors().skip(1) {
            if root.is_none_or(|root| folder.starts_with(root)) {
                self.anchors.follow(&folder.join(".git"));
            }
        }
        let mut opened = Vec::new();
        let is_narrow = !holds_home(&self.workspace);
        if is_narrow {
            self.policy.readable.push(self.workspace.clone());
            self.policy.readable.extend(needs.readable);
            self.policy.readable.extend(Route::to(&grant.workspace).links);
        }
        if grant.mode != SandboxMode::ReadOnly {
            if is_narrow {
                opened.push(self.workspace.clone());
                opened.extend(needs.writable);
            }
            for route in config.writable.iter().map(|path| Route::to(&in_home(path))) {
                self.policy.readable.extend(route.links);
                opened.push(route.end);
            }
        }
        for asked in grant.paths() {
            let path = self.resolve(asked, grant)?;
            if let Some(outer) = self.policy.hidden.iter().find(|hidden| path.starts_with(hidden)) {
                bail!(
                    "{} is hidden, and only danger-full-access lets you write there",
                    outer.display()
                );
            }
            if !self.workspace.starts_with(&path) {
                self.approved.push(path.clone());
            }
            if !lies_in(&path, &opened) {
                create_if_missing(&path).context(|| format!("cannot create {}", path.display()))?;
                opened.push(path);
            }
        }
        for path in opened {
            if !lies_in(&path, &self.policy.writable) {
                self.anchors.hold(&path);
                self.policy.writable.push(path);
            }
        }
        Ok(())
    }

    /// What the person has named, in the config or in an approval.
    fn open_for_reading(&mut self, grant: &Grant, config: &Config) -> Result<()> {
        let mut opened = Vec::new();
        for path in config.readable.iter().flat_map(|it| in_each_home(it)) {
            let route = Route::to(&path);
            self.policy.readable.extend(route.links);
            opened.push(route.end);
        }
        for permission in grant.permissions() {
            let Permission::Read(asked) = permission else { continue };
            let path = self.resolve(&grant.workspace.join(asked), grant)?;
            if let Some(outer) = self.forbidden.iter().find(|hidden| path.starts_with(hidden)) {
                bail!("{} is hidden, and only danger-full-access opens it", outer.display());
            }
            opened.push(path);
        }
        for path in opened {
            self.policy.hidden.retain(|hidden| *hidden != path);
            self.policy.private.retain(|private| *private != path);
            self.anchors.hold(&path);
            self.policy.readable.push(path);
        }
        Ok(())
    }

    /// The person has approved what a path says, and the agent can make a link say anything.
    fn resolve(&mut self, asked: &Path, grant: &Grant) -> Result<PathBuf> {
        let route = match asked.strip_prefix(&grant.workspace) {
            Ok(relative) if relative.starts_with("~") => Route::to(&in_home(relative)),
            _ => Route::to(asked),
        };
        let is_agents = route.links.iter().any(|link| link.starts_with(&self.workspace));
        if is_agents && !route.end.starts_with(&self.workspace) {
            let end = route.end.display();
            bail!("{} leads to {end} through a link; ask for that path itself", asked.display());
        }
        self.policy.readable.extend(route.links);
        Ok(route.end)
    }

    /// Toolchains, and what the person's settings and rows name.
    fn open_for_tools(
        &mut self,
        declared: &[PathBuf],
        scratch: &Scratch,
        cache: &Path,
        ctx: &Context,
    ) -> Result<Settings> {
        // In any mode, since an agent may have written there before.
        let mut agent_folders = self.policy.writable.clone();
        agent_folders.push(cache.into());
        if !holds_home(&self.workspace) {
            agent_folders.push(self.workspace.clone());
        }
        let is_agents = |path: &Path| Route::to(path).passes_through(&agent_folders);
        self.settings = scratch.new_settings_folder()?;
        let settings = Settings::copy_to(&self.settings, &is_agents)?;
        let mut tools = toolchains::Finder::new(&self.policy, &agent_folders);
        tools.find_installed();
        for path in &settings.named {
            tools.add(path);
        }
        for path in declared {
            tools.add_declared(&in_home(path), ctx.home());
        }
        let toolchains::Found { paths, expected } = tools.found;
        for path in &expected {
            self.anchors.follow(path);
        }
        self.policy.readable.extend(paths);
        self.policy.readable.extend([self.library.clone(), self.settings.clone()]);
        Ok(settings)
    }

    fn use_settings(&mut self, settings: Settings, grant: &Grant) {
        for file in &settings.sources {
            self.anchors.follow_content(file);
        }
        for copy in settings.copies {
            if !self.policy.can_read(&real(&copy.original)) {
                self.use_copy(copy);
            }
        }
        self.registries = settings.registries;
        if !grant.network {
            self.policy.open_ports = Some(self.settings.join("ports"));
            self.env.retain(|name, _| !name.eq_ignore_ascii_case("all_proxy"));
            self.proxy_env = environment::for_proxy(grant, settings.names_proxy, &self.env);
        }
    }

    /// Leads a tool to the copy of a settings file that it cannot read.
    fn use_copy(&mut self, copy: CleanCopy) {
        if let Some(variable) = copy.variable {
            self.set_path(variable, &copy.file);
        } else {
            self.anchors.hold_content(&real(&copy.original));
        }
        let folder = Route::to(copy.original.parent().unwrap_or(&copy.original));
        let place = folder.end.join(copy.original.file_name().unwrap_or_default());
        self.policy.readable.extend(folder.links);
        // A link in a folder that can be read cannot be covered.
        if !place.is_symlink() || !self.policy.can_read(&folder.end) {
            self.policy.hidden.retain(|hidden| *hidden != place);
            self.policy.private.push(place.clone());
            self.policy.stand_ins.insert(place, copy.file);
        }
    }

    /// Drops the private folders that were opened, and the readable paths that add nothing. If
    /// `/tmp` stays private, the sandbox gets one of its own.
    fn drop_redundant_paths(&mut self, scratch: &Scratch) {
        let tmp = real(Path::new("/tmp"));
        let policy = &mut self.policy;
        let is_opened = |it: &PathBuf| policy.writable.contains(it) || policy.readable.contains(it);
        policy.private.retain(|it| !is_opened(it));
        if policy.private.contains(&tmp) {
            policy.tmp = Some(scratch.shared());
        }
        let readable: BTreeSet<_> = policy.readable.drain(..).collect();
        for path in readable {
            if !policy.can_read(&path) {
                policy.readable.push(path);
            }
        }
    }

    /// Notes the changes around hidden paths that the sandbox cannot follow by itself.
    fn anchor_hidden_paths(&mut self) {
        for path in &self.policy.hidden {
            if path.parent().is_some_and(|folder| self.policy.can_read(folder)) {
                self.anchors.keep_hidden(path);
            }
        }
        for folder in self.policy.around_hidden() {
            self.anchors.follow_content(folder);
        }
    }
}

/// Only what exists can be opened. A new path is a file if it has an ending, and else a folder.
fn create_if_missing(path: &Path) -> std::io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    if path.extension().is_some()
        && let Some(folder) = path.parent()
    {
        std::fs::create_dir_all(folder)?;
        std::fs::File::create_new(path)?;
        return Ok(());
    }
    std::fs::create_dir_all(path)
}
