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

/// What a call names.
struct Subject {
    tool: String,
    workspace: PathBuf,
    /// All absolute.
    paths: Vec<PathBuf>,
    script: shell::Script,
}

async fn apply(ctx: Context, mut config: Config) -> Result<()> {
    let hidden = || {
        config
            .hide
            .iter()
            .map(|tool| Written { tool: Some(tool.clone()), ..Written::default() })
            .collect()
    };
    let unseen = compile("hide", hidden())?;
    config.deny.extend(hidden());
    let rules = Rc::new((compile("deny", config.deny)?, compile("ask", config.ask)?));
    let shared = rules.clone();
    let checked = Cell::new(false);
    ctx.listen(async move |Withhold { mut tools, .. }, _| {
        if !checked.replace(true) {
            shared.0.iter().chain(&shared.1).for_each(|rule| rule.warn_if_idle(&tools));
        }
        tools.retain(|name| unseen.iter().any(|rule| rule.is_about(name)));
        Ok(tools)
    });
    let shared = rules.clone();
    ctx.listen(async move |PreExecute(call), ctx| {
        let (deny, ask) = &*shared;
        let subject = Subject::of(&call, &shared, &ctx).await?;
        let fitting = ask.iter().filter(|rule| rule.fits(&subject));
        let mut asks: Vec<_> = fitting
            .map(|rule| Ask { permission: rule.permission.clone(), reason: rule.reason.clone() })
            .collect();
        if subject.script.is_opaque && deny.iter().chain(ask).any(|rule| rule.command.is_some()) {
            let reason = Some("the rules cannot tell which programs this command runs".into());
            asks.push(Ask { permission: "rule:opaque-command".into(), reason });
        }
        Ok(asks)
    });
    ctx.guard(async move |call, ctx| {
        let subject = Subject::of(&call, &rules, &ctx).await?;
        let denial = |rule: &Rule| Deny {
            reason: rule.reason.clone().unwrap_or_else(|| format!("it fits `{}`", rule.permission)),
        };
        Ok(rules.0.iter().find(|rule| rule.fits(&subject)).map(denial))
    })
}

dsh_abi::plugin!(apply, shared);

fn compile(list: &str, rules: Vec<Written>) -> Result<Vec<Rule>> {
    let placed = |(at, rule): (usize, Written)| {
        Rule::of(rule).map_err(|error| {
            Error::new(code::BAD_CONFIG, error).with("path", vec![list.to_owned(), at.to_string()])
        })
    };
    rules.into_iter().enumerate().map(placed).collect()
}

impl Rule {
    fn of(Written { tool, path, command, reason }: Written) -> Result<Self> {
        let name = [&tool, &path, &command]
            .into_iter()
            .flatten()
            .map(|part| part.replace(',', ";"))
            .collect::<Vec<_>>()
            .join(" ");
        if name.trim().is_empty() {
            dsh_abi::bail!("a rule needs a `tool`, a `path` or a `command`");
        }
        let glob = |pattern: &str, is_path| {
            Ok::<_, Error>(
                GlobBuilder::new(pattern).literal_separator(is_path).build()?.compile_matcher(),
            )
        };
        let anchored =
            |pattern: String| match pattern.trim_end_matches('/').trim_start_matches("./") {
                bare if !bare.contains('/') && !pattern.starts_with("./") => format!("**/{bare}"),
                bare => in_home(bare).display().to_string(),
            };
        Ok(Self {
            tool: tool.map(|pattern| glob(&pattern.to_lowercase(), false)).transpose()?,
            path: path.map(|pattern| glob(&anchored(pattern), true)).transpose()?,
            command: command
                // Other programs write "with any arguments" as `:*`.
                .map(|words| {
                    words
                        .trim_end_matches(":*")
                        .split_whitespace()
                        .map(|word| glob(word, false))
                        .collect()
                })
                .transpose()?,
            permission: format!("rule:{name}"),
            reason,
        })
    }

    fn is_about(&self, tool: &str) -> bool {
        self.tool.as_ref().is_none_or(|pattern| {
            let name = tool.to_lowercase();
            // Hooks call `web_fetch` `WebFetch`.
            pattern.is_match(&name) || pattern.is_match(name.replace('_', ""))
        })
    }

    /// The tools of an MCP server come later, so a rule about those cannot be checked.
    fn warn_if_idle(&self, tools: &[String]) {
        let pattern = self.tool.as_ref().map_or("", |tool| tool.glob().glob());
        if !pattern.contains("mcp") && !tools.iter().any(|tool| self.is_about(tool)) {
            tracing::warn!(
                "the rule about `{pattern}` fits no tool; there are {}",
                tools.join(", ")
            );
        }
    }

    fn fits(&self, subject: &Subject) -> bool {
        let runs = |wanted: &Vec<GlobMatcher>, words: &Vec<String>| {
            let program = words.first().and_then(|it| it.rsplit('/').next());
            let mut rest = words.iter().skip(1);
            wanted.first().zip(program).is_some_and(|(wanted, program)| wanted.is_match(program))
                && wanted[1..].iter().all(|wanted| rest.any(|word| wanted.is_match(word)))
        };
        // A terminal is a shell, so a rule about `bash` would be empty if it left that open.
        let is_shell = ["terminal_open", "terminal_send"].contains(&&*subject.tool);
        (self.is_about(&subject.tool) || (is_shell && self.is_about("bash")))
            && self.path.as_ref().is_none_or(|glob| {
                let is_absolute = glob.glob().glob().starts_with('/');
                let from = if is_absolute { Path::new("") } else { &subject.workspace };
                let paths = subject.paths.iter().map(|it| it.strip_prefix(from).unwrap_or(it));
                paths.flat_map(Path::ancestors).any(|it| glob.is_match(it))
            })
            && self.command.as_ref().is_none_or(|wanted| {
                subject.script.commands.iter().any(|words| runs(wanted, words))
            })
    }
}

impl Subject {
    /// A path counts as it is written and as it resolves.
    async fn of(
        call: &Invoke,
        (deny, ask): &(Vec<Rule>, Vec<Rule>),
        ctx: &Context,
    ) -> Result<Self> {
        let text = |key: &str| call.arguments[key].as_str();
        // What is typed in a terminal is a command too.
        let command = text("command").or(text("text").filter(|_| call.name == "terminal_send"));
        let script = command.map(shell::parse).transpose()?.unwrap_or_default();
        let mut workspace = PathBuf::new();
        let mut paths = Vec::new();
        if deny.iter().chain(ask).any(|rule| rule.path.is_some()) {
            let here = Stat { path: ".".into() };
            workspace = ctx.at_workspace()?.call(&here).await?.path;
            let folder =
                dsh_abi::world::Grant::of(ctx)?.cwd.join(text("workdir").unwrap_or_default());
            let words =
                script.commands.iter().flatten().chain(&script.redirections).map(String::as_str);
            let words =
                words.filter(|word| !word.is_empty() && word.len() < 4096 && !word.contains('\0'));
            let named: std::collections::BTreeSet<_> =
                ["file_path", "path"].into_iter().filter_map(text).chain(words).collect();
            for written in named.into_iter().map(|path| folder.join(in_home(path))) {
                let real = ctx.call(&Stat { path: written.clone() }).await?.path;
                paths.extend([workspace.join(written).components().collect(), real]);
            }
        }
        Ok(Self { tool: call.name.clone(), workspace, paths, script })
    }
}
