//! Denies tool calls, or has the person asked first, by tool, path or command.
//!
//! A rule sees what a call says. It cannot see what a script does: that is the sandbox's job.

mod shell;

use dsh_abi::in_home;
use dsh_abi::tools::{Ask, Deny, Invoke, PreExecute, Withhold};
use dsh_abi::world::Stat;
use dsh_abi::{Context, Error, Result, code};
use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::Deserialize;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Config {
    /// Calls that never run.
    deny: Vec<Written>,
    /// Calls that need the person's approval.
    ask: Vec<Written>,
    /// Patterns for tools that are denied, and not even offered.
    hide: Vec<String>,
}

/// A rule applies to a call that fits all that it gives.
#[derive(Default, Deserialize, JsonSchema)]
struct Written {
    /// A pattern for the tool's name, in any case.
    tool: Option<String>,
    /// A pattern for a path that the call names: from the workspace, absolute, or from `~`.
    /// One without `/` matches at any depth.
    path: Option<String>,
    /// A program and words that follow it, each a pattern: `git push` also fits `git -C x push -f`.
    command: Option<String>,
    /// What the model or the person is told.
    reason: Option<String>,
}

struct Rule {
    tool: Option<GlobMatcher>,
    path: Option<GlobMatcher>,
    command: Option<Vec<GlobMatcher>>,
    /// What `--allow` calls it.
    permission: String,
    reason: Option<String>,
}

struct Rules {
    deny: Vec<Rule>,
    ask: Vec<Rule>,
}

/// What a call names.
struct Subject {
    tool: String,
    workspace: PathBuf,
    /// All absolute.
    paths: Vec<PathBuf>,
    script: shell::Script,
}

async fn apply(ctx: Context, mut config: Config) -> Result<()> {
    let hidden = compile("hide", rules_for_tools(&config.hide))?;
    config.deny.extend(rules_for_tools(&config.hide));
    let rules =
        Rc::new(Rules { deny: compile("deny", config.deny)?, ask: compile("ask", config.ask)? });
    let shared = rules.clone();
    let checked = Cell::new(false);
    ctx.listen(async move |Withhold { mut tools, .. }, _| {
        if !checked.replace(true) {
            for rule in shared.all() {
                rule.warn_if_unused(&tools);
            }
        }
        tools.retain(|name| hidden.iter().any(|rule| rule.is_about(name)));
        Ok(tools)
    });
    let shared = rules.clone();
    ctx.listen(async move |PreExecute(call), ctx| {
        let subject = Subject::of(&call, &shared, &ctx).await?;
        Ok(shared.questions(&subject))
    });
    ctx.guard(async move |call, ctx| {
        let subject = Subject::of(&call, &rules, &ctx).await?;
        Ok(rules.denial(&subject))
    })
}

dsh_abi::plugin!(apply, shared);

fn rules_for_tools(patterns: &[String]) -> Vec<Written> {
    patterns.iter().map(|tool| Written { tool: Some(tool.clone()), ..Written::default() }).collect()
}

fn compile(list: &str, written: Vec<Written>) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    for (at, rule) in written.into_iter().enumerate() {
        match Rule::of(rule) {
            Ok(rule) => rules.push(rule),
            Err(error) => {
                let path = vec![list.to_owned(), at.to_string()];
                return Err(Error::new(code::BAD_CONFIG, error).with("path", path));
            }
        }
    }
    Ok(rules)
}

fn glob(pattern: &str, is_path: bool) -> Result<GlobMatcher> {
    Ok(GlobBuilder::new(pattern).literal_separator(is_path).build()?.compile_matcher())
}

fn path_glob(pattern: &str) -> Result<GlobMatcher> {
    let bare = pattern.trim_end_matches('/').trim_start_matches("./");
    if !bare.contains('/') && !pattern.starts_with("./") {
        return glob(&format!("**/{bare}"), true);
    }
    glob(&in_home(bare).display().to_string(), true)
}

fn command_globs(command: &str) -> Result<Vec<GlobMatcher>> {
    // Other programs write "with any arguments" as `:*`.
    command.trim_end_matches(":*").split_whitespace().map(|word| glob(word, false)).collect()
}

/// Whether the program fits the first pattern, and some of the later words fit the others, in order.
fn command_fits(patterns: &[GlobMatcher], words: &[String]) -> bool {
    let Some((program_pattern, patterns)) = patterns.split_first() else { return false };
    let Some((program, arguments)) = words.split_first() else { return false };
    let program = program.rsplit('/').next().unwrap_or_default();
    let mut arguments = arguments.iter();
    program_pattern.is_match(program)
        && patterns.iter().all(|pattern| arguments.any(|word| pattern.is_match(word)))
}

impl Rules {
    fn all(&self) -> impl Iterator<Item = &Rule> {
        self.deny.iter().chain(&self.ask)
    }

    fn questions(&self, subject: &Subject) -> Vec<Ask> {
        let mut asks = Vec::new();
        for rule in self.ask.iter().filter(|rule| rule.fits(subject)) {
            asks.push(Ask { permission: rule.permission.clone(), reason: rule.reason.clone() });
        }
        if subject.script.is_opaque && self.all().any(|rule| rule.command.is_some()) {
            let reason = Some("the rules cannot tell which programs this command runs".into());
            asks.push(Ask { permission: "rule:opaque-command".into(), reason });
        }
        asks
    }

    fn denial(&self, subject: &Subject) -> Option<Deny> {
        let rule = self.deny.iter().find(|rule| rule.fits(subject))?;
        let reason =
            rule.reason.clone().unwrap_or_else(|| format!("it fits `{}`", rule.permission));
        Some(Deny { reason })
    }
}

impl Rule {
    fn of(Written { tool, path, command, reason }: Written) -> Result<Self> {
        let parts: Vec<_> = [&tool, &path, &command].into_iter().flatten().cloned().collect();
        let name = parts.join(" ").replace(',', ";");
        if name.trim().is_empty() {
            dsh_abi::bail!("a rule needs a `tool`, a `path` or a `command`");
        }
        Ok(Self {
            tool: tool.map(|pattern| glob(&pattern.to_lowercase(), false)).transpose()?,
            path: path.as_deref().map(path_glob).transpose()?,
            command: command.as_deref().map(command_globs).transpose()?,
            permission: format!("rule:{name}"),
            reason,
        })
    }

    fn is_about(&self, tool: &str) -> bool {
        let Some(pattern) = &self.tool else { return true };
        let name = tool.to_lowercase();
        // Hooks call `web_fetch` `WebFetch`.
        pattern.is_match(&name) || pattern.is_match(name.replace('_', ""))
    }

    /// The tools of an MCP server come later, so a rule about those cannot be checked.
    fn warn_if_unused(&self, tools: &[String]) {
        let pattern = self.tool.as_ref().map_or("", |tool| tool.glob().glob());
        if !pattern.contains("mcp") && !tools.iter().any(|tool| self.is_about(tool)) {
            tracing::warn!(
                "the rule about `{pattern}` fits no tool; there are {}",
                tools.join(", ")
            );
        }
    }

    fn fits(&self, subject: &Subject) -> bool {
        self.fits_tool(&subject.tool)
            && self.fits_path(subject)
            && self.fits_command(&subject.script)
    }

    fn fits_tool(&self, tool: &str) -> bool {
        // A terminal is a shell, so a rule about `bash` would be empty if it left that open.
        let is_shell = matches!(tool, "terminal_open" | "terminal_send");
        self.is_about(tool) || (is_shell && self.is_about("bash"))
    }

    fn fits_path(&self, subject: &Subject) -> bool {
        let Some(glob) = &self.path else { return true };
        let is_absolute = glob.glob().glob().starts_with('/');
        let from = if is_absolute { Path::new("") } else { &subject.workspace };
        let paths = subject.paths.iter().map(|it| it.strip_prefix(from).unwrap_or(it));
        paths.flat_map(Path::ancestors).any(|it| glob.is_match(it))
    }

    fn fits_command(&self, script: &shell::Script) -> bool {
        let Some(patterns) = &self.command else { return true };
        script.commands.iter().any(|words| command_fits(patterns, words))
    }
}

impl Subject {
    /// A path counts as it is written and as it resolves.
    async fn of(call: &Invoke, rules: &Rules, ctx: &Context) -> Result<Self> {
        let text = |key: &str| call.arguments[key].as_str();
        let mut command = text("command");
        // What is typed in a terminal is a command too.
        if command.is_none() && call.name == "terminal_send" {
            command = text("text");
        }
        let script = match command {
            Some(command) => shell::parse(command)?,
            None => shell::Script::default(),
        };
        let mut workspace = PathBuf::new();
        let mut paths = Vec::new();
        if rules.all().any(|rule| rule.path.is_some()) {
            let here = Stat { path: ".".into() };
            workspace = ctx.at_workspace()?.call(&here).await?.path;
            let folder =
                dsh_abi::world::Grant::of(ctx)?.cwd.join(text("workdir").unwrap_or_default());
            for path in named_paths(call, &script) {
                let written = folder.join(in_home(path));
                let real = ctx.call(&Stat { path: written.clone() }).await?.path;
                paths.extend([workspace.join(written).components().collect(), real]);
            }
        }
        Ok(Self { tool: call.name.clone(), workspace, paths, script })
    }
}

/// The arguments that are paths, and each word of the script that could be one.
fn named_paths<'a>(call: &'a Invoke, script: &'a shell::Script) -> BTreeSet<&'a str> {
    let mut named = BTreeSet::new();
    for key in ["file_path", "path"] {
        if let Some(path) = call.arguments[key].as_str() {
            named.insert(path);
        }
    }
    for word in script.commands.iter().flatten().chain(&script.redirections) {
        if !word.is_empty() && word.len() < 4096 && !word.contains('\0') {
            named.insert(word.as_str());
        }
    }
    named
}
