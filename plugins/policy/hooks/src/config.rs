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
        let mut argv = vec!["bash".into(), "-c".into(), script, "bash".into()];
        if let Some(args) = &self.args {
            for word in std::iter::once(&self.command).chain(args) {
                argv.push(word.replace("${CLAUDE_PROJECT_DIR}", project));
            }
        }
        argv
    }

    /// The files that its command names, which the sandbox must let it read.
    pub fn named_files(&self) -> Vec<PathBuf> {
        if self.unconfined {
            return Vec::new();
        }
        let words = match &self.args {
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
        let misplaced = |key: &&String| {
            MOMENTS.iter().chain(&["hooks", "hook"]).any(|it| it.eq_ignore_ascii_case(key))
        };
        if let Some(key) = self.others.keys().find(misplaced) {
            dsh_abi::bail!(code::BAD_CONFIG => "`{key}` would be passed over; the moments go under `hooks`");
        }
        if self.disabled {
            return Ok(Vec::new());
        }
        let mut hooks = Vec::new();
        for (moment, groups) in self.hooks {
            if !is_supported(&moment)? {
                continue;
            }
            for group in groups {
                let matcher = compile_matcher(&group.matcher, &moment)?;
                for written in group.hooks {
                    hooks.push(written.compile(&moment, &matcher)?);
                }
            }
        }
        Ok(hooks)
    }
}

impl Written {
    fn compile(self, moment: &str, matcher: &Regex) -> Result<Hook> {
        if self.others.contains_key("if") {
            return Err(invalid(moment, "`if` is not supported; let the hook look at its input"));
        }
        if self.kind.is_some_and(|kind| kind != "command") || self.command.trim().is_empty() {
            return Err(invalid(moment, "each hook needs the type `command`, and a `command`"));
        }
        Ok(Hook {
            moment: moment.into(),
            matcher: matcher.clone(),
            command: self.command,
            args: self.args,
            timeout_ms: (self.timeout.unwrap_or(600.0) * 1000.0) as u64,
            unconfined: self.unconfined,
        })
    }
}

fn invalid(moment: &str, message: &str) -> Error {
    Error::new(code::BAD_CONFIG, message).with("path", vec!["hooks", moment])
}

fn is_supported(moment: &str) -> Result<bool> {
    if MOMENTS.contains(&moment) {
        return Ok(true);
    }
    // A misspelt guard must not be taken for one of the format's many other moments.
    let joined = moment.replace(['_', '-'], "");
    if let Some(meant) = MOMENTS.iter().find(|known| known.eq_ignore_ascii_case(&joined)) {
        return Err(invalid(moment, &format!("write it `{meant}`")));
    }
    tracing::warn!("hooks for `{moment}` never run; the moments are {}", MOMENTS.join(", "));
    Ok(false)
}

fn compile_matcher(matcher: &str, moment: &str) -> Result<Regex> {
    if let Some((_, inner)) = matcher.split_once('(')
        && (inner.contains(' ') || inner.contains(":*"))
    {
        let message = format!(
            "the matcher `{matcher}` would never fit: it sees only a tool's name, and the hook its input"
        );
        return Err(invalid(moment, &message));
    }
    let pattern = pattern_of(matcher);
    let built = RegexBuilder::new(&pattern).case_insensitive(true).build();
    built.map_err(|error| invalid(moment, &format!("the matcher `{pattern}` is invalid: {error}")))
}

fn pattern_of(matcher: &str) -> String {
    let is_list = matcher.chars().all(|c| c.is_alphanumeric() || "_- ,|".contains(c));
    match matcher {
        "" | "*" => String::new(),
        names if is_list => format!("^(?:{})$", names.replace(' ', "").replace(',', "|")),
        pattern => pattern.into(),
    }
}
