//! The common hook format. Its files hold other programs' settings too, which are passed over.

use dsh_abi::{Error, Result, code};
use regex_lite::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::PathBuf;

const MOMENTS: [&str; 6] =
    ["PreToolUse", "PostToolUse", "UserPromptSubmit", "SessionStart", "Stop", "SubagentStop"];

#[derive(Deserialize, JsonSchema)]
pub struct Config {
    /// By moment: PreToolUse, PostToolUse, UserPromptSubmit, SessionStart, Stop or SubagentStop.
    #[serde(default)]
    hooks: BTreeMap<String, Vec<Group>>,
    /// Turns them all off.
    #[serde(default, rename = "disableAllHooks")]
    disabled: bool,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Group {
    /// Names of tools, with `|` or `,` between them, or else a regular expression. Empty or `*` fits all.
    #[serde(default)]
    matcher: String,
    /// What to run.
    hooks: Vec<Written>,
}

#[derive(Deserialize, JsonSchema)]
struct Written {
    /// Only `command` is supported.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Run with `bash -c` in the workspace, with the event as JSON on standard input.
    #[serde(default)]
    command: String,
    /// If given, `command` is a program, which gets these arguments with no shell between.
    args: Option<Vec<String>>,
    /// In seconds. The default is 600.
    timeout: Option<f64>,
    /// Runs it outside the agent's sandbox, so that whatever it runs from the workspace can do anything.
    #[serde(default)]
    unconfined: bool,
    #[serde(flatten)]
    others: Map<String, Value>,
}

pub struct Hook {
    pub moment: String,
    matcher: Regex,
    pub command: String,
    pub args: Option<Vec<String>>,
    pub timeout_ms: u64,
    pub unconfined: bool,
}

impl Hook {
    pub fn argv(&self, project: &str) -> Vec<String> {
        let script = if self.args.is_some() { r#"exec "$@""# } else { &self.command };
        let script = format!("export CLAUDE_PROJECT_DIR=$PWD DSH_PROJECT_DIR=$PWD; {script}");
        let words = self.args.iter().flat_map(|args| [&self.command].into_iter().chain(args));
        let words = words.map(|word| word.replace("${CLAUDE_PROJECT_DIR}", project));
        ["bash".into(), "-c".into(), script, "bash".into()].into_iter().chain(words).collect()
    }

    /// The files that its command names, which the sandbox must let it read.
    pub fn named_files(&self) -> Vec<PathBuf> {
        let words = match &self.args {
            _ if self.unconfined => Vec::new(),
            Some(args) => [std::slice::from_ref(&self.command), args].concat(),
            None => shlex::split(&self.command).unwrap_or_default(),
        };
        let path = |word: &String| {
            let word = word.trim_end_matches(';').replace("${HOME}", "~").replace("$HOME", "~");
            dsh_abi::in_home(word)
        };
        words.iter().map(path).filter(|path| path.is_absolute() && !path.is_dir()).collect()
    }

    pub fn fits(&self, name: &str) -> bool {
        self.matcher.is_match(name)
    }
}

impl Config {
    pub fn compile(self) -> Result<Vec<Hook>> {
        let mut hooks = Vec::new();
        let misplaced = |key: &&String| {
            MOMENTS.iter().chain(&["hooks", "hook"]).any(|it| it.eq_ignore_ascii_case(key))
        };
        if let Some(key) = self.others.keys().find(misplaced) {
            dsh_abi::bail!(code::BAD_CONFIG => "`{key}` would be passed over; the moments go under `hooks`");
        }
        for (moment, groups) in self.hooks.into_iter().filter(|_| !self.disabled) {
            let invalid = |message: String| {
                Error::new(code::BAD_CONFIG, message).with("path", vec!["hooks", &moment])
            };
            if !MOMENTS.contains(&&*moment) {
                // A misspelt guard must not be taken for one of the format's many other moments.
                if let Some(meant) = MOMENTS
                    .iter()
                    .find(|known| known.eq_ignore_ascii_case(&moment.replace(['_', '-'], "")))
                {
                    return Err(invalid(format!("write it `{meant}`")));
                }
                tracing::warn!(
                    "hooks for `{moment}` never run; the moments are {}",
                    MOMENTS.join(", ")
                );
                continue;
            }
            for Group { matcher, hooks: written } in groups {
                if matcher
                    .split_once('(')
                    .is_some_and(|(_, inner)| inner.contains(' ') || inner.contains(":*"))
                {
                    return Err(invalid(format!(
                        "the matcher `{matcher}` would never fit: it sees only a tool's name, and the hook its input"
                    )));
                }
                let pattern = pattern_of(&matcher);
                let matcher = RegexBuilder::new(&pattern).case_insensitive(true).build();
                let matcher = matcher.map_err(|error| {
                    invalid(format!("the matcher `{pattern}` is invalid: {error}"))
                })?;
                for Written { kind, command, args, timeout, unconfined, others } in written {
                    if others.contains_key("if") {
                        return Err(invalid(
                            "`if` is not supported; let the hook look at its input".into(),
                        ));
                    }
                    if kind.is_some_and(|kind| kind != "command") || command.trim().is_empty() {
                        return Err(invalid(
                            "each hook needs the type `command`, and a `command`".into(),
                        ));
                    }
                    let timeout_ms = (timeout.unwrap_or(600.0) * 1000.0) as u64;
                    hooks.push(Hook {
                        moment: moment.clone(),
                        matcher: matcher.clone(),
                        command,
                        args,
                        timeout_ms,
                        unconfined,
                    });
                }
            }
        }
        Ok(hooks)
    }
}

fn pattern_of(matcher: &str) -> String {
    let is_list = matcher.chars().all(|c| c.is_alphanumeric() || "_- ,|".contains(c));
    match matcher {
        "" | "*" => String::new(),
        names if is_list => format!("^(?:{})$", names.replace(' ', "").replace(',', "|")),
        pattern => pattern.into(),
    }
}
