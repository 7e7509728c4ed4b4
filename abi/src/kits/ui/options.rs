//! The command-line options of every interface that opens a session.

use crate::agents::{Agent, Open};
use crate::approval::{Granted, parts};
use crate::budget::{CompactionRequested, Limits};
use crate::log::Notice;
use crate::models::{CallConfig, Choose};
use crate::world::{Restriction, SandboxMode};
use crate::{Context, Error, Result, ResultExt, bail, code};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

macro_rules! settings_help {
    () => {
        "  \
  -m, --model PROVIDER/MODEL  Use this model; DSH_MODEL sets the default
      --effort LEVEL          How hard it thinks: off, low, medium, high or max
      --sandbox MODE          read-only, workspace-write (the default) or danger-full-access
      --allow PERMISSION      Approve this for the session: network, path:PATH, host:NAME, ...
      --max-steps N           End a turn after this many steps; the default is 2000
      --max-tokens N          ... or this many tokens
      --max-cost DOLLARS      ... or this cost
      --timeout TIME          ... or this time, such as 90s or 10m
      --preset FILE           Give the agent the rows of this layer
  -h, --help                  Print this
"
    };
}

/// Their lines for a `--help`.
pub const HELP: &str = concat!(
    "  \
  -c, --continue              Go on with this folder's latest session
      --resume ID             Go on with that session; the start of its id will do
      --compact               Summarise the history first
",
    settings_help!()
);

/// The same, for an interface whose command line cannot name a stored session.
pub const SETTINGS_HELP: &str = settings_help!();

/// What the person has chosen. Each field is the option of that name.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "HELP explains them")]
pub struct Options {
    pub latest: bool,
    pub resume: Option<String>,
    pub compact: bool,
    pub model: Option<CallConfig>,
    pub effort: Option<String>,
    pub sandbox: Option<SandboxMode>,
    pub allow: Vec<String>,
    pub limits: Limits,
    pub preset: Option<PathBuf>,
}

/// Gives an option's value.
pub type Value<'a> = &'a mut dyn FnMut() -> Result<String>;

impl Options {
    /// Reads a command line, and gives the words that are no options, or nothing for `--help`. `own`
    /// is offered each option first, as `--name` or `-n`, and says whether it has taken it.
    pub fn parse(
        profile: &str,
        words: &[String],
        mut own: impl FnMut(&str, Value) -> Result<bool>,
    ) -> Result<Option<(Self, Vec<String>)>> {
        let mut parser = lexopt::Parser::from_args(words);
        let mut options = Self::default();
        let mut rest = Vec::new();
        let mut read = || {
            while let Some(argument) = parser.next()? {
                let name = match argument {
                    lexopt::Arg::Long("help") | lexopt::Arg::Short('h') => return Ok(false),
                    lexopt::Arg::Long(name) => format!("--{name}"),
                    lexopt::Arg::Short(letter) => format!("-{letter}"),
                    lexopt::Arg::Value(word) => {
                        rest.push(word.to_string_lossy().into());
                        continue;
                    }
                };
                let mut value = || Ok(parser.value()?.to_string_lossy().into());
                if !own(&name, &mut value).context(|| &name)? {
                    options.set(&name, &mut value).context(|| &name)?;
                }
            }
            Result::Ok(true)
        };
        let complete = read().map_err(|error: Error| {
            Error::new(code::USAGE, format_args!("{error}; see `dsh-host {profile} --help`"))
        })?;
        Ok(complete.then_some((options, rest)))
    }

    fn set(&mut self, name: &str, value: Value) -> Result<()> {
        match name {
            "--continue" | "-c" | "--resume" if self.continues() => {
                bail!("give --continue or --resume only once")
            }
            "--continue" | "-c" => self.latest = true,
            "--resume" => {
                self.resume = Some(value().context(|| "`dsh-host session list` shows the ids")?)
            }
            "--compact" => self.compact = true,
            "--model" | "-m" => self.model = Some(value()?.parse()?),
            "--effort" => self.effort = Some(value()?),
            "--sandbox" => self.sandbox = Some(value()?.parse()?),
            "--allow" => self.allow.push(value()?),
            "--max-steps" => self.limits.max_steps = Some(value()?.parse()?),
            "--max-tokens" => self.limits.max_tokens = Some(value()?.parse()?),
            "--max-cost" => self.limits.max_cost = Some(amount(value()?.trim_start_matches('$'))?),
            "--timeout" => self.limits.timeout_ms = Some(milliseconds(&value()?)?),
            "--preset" => self.preset = Some(std::path::absolute(value()?)?),
            "--patch" | "--dump-config" | "--safe" | "-v" => {
                bail!("it is the host's, and goes right after the profile")
            }
            _ => bail!("there is no such option"),
        }
        Ok(())
    }

    /// Whether they name a stored session.
    pub fn continues(&self) -> bool {
        self.latest || self.resume.is_some()
    }

    /// Opens an agent as they say. `id` is for a new session.
    pub async fn open(&self, cwd: &Path, id: Option<String>, ctx: &Context) -> Result<Agent> {
        let resume = match &self.resume {
            Some(id) => Some(ctx.find_session(id).await?),
            None if self.latest => {
                match ctx.conversations(Some(cwd.into())).await?.into_iter().next() {
                    Some(latest) => Some(latest.id),
                    None => {
                        bail!(code::USAGE => "there is no session to continue in {}; leave out --continue", cwd.display())
                    }
                }
            }
            None if !cwd.is_dir() => {
                bail!(code::USAGE => "the workspace {} is not a folder", cwd.display())
            }
            None => None,
        };
        let Self { model, sandbox, preset, effort, allow, .. } = self.clone();
        let agent = ctx
            .call(&Open { cwd: cwd.into(), resume, id, model, sandbox, preset, parent: None })
            .await?;
        let log = ctx.log(&agent.id);
        if effort.is_some() {
            ctx.in_scope(agent.scope)
                .call(&Choose { agent: agent.id.clone(), model: None, effort })
                .await?;
        }
        // A plugin may ask for any word, so an unknown one cannot be refused.
        for word in allow.iter().flat_map(|it| parts(it)) {
            if !word.contains(':') && Restriction::default().widen(word).is_none() {
                let text = format!(
                    "no bundled plugin asks for `{word}`; --allow takes packages, network, a sandbox mode, \
                     net:HOST, read:PATH, path:PATH, host:NAME or tool:NAME"
                );
                log.append(&Notice { text }).await?;
            }
        }
        if !allow.is_empty() {
            Granted::extend(&log, allow).await?;
        }
        if self.limits != Limits::default() {
            log.append(&self.limits.or(log.latest().await?.unwrap_or_default())).await?;
        }
        if self.compact {
            log.append(&CompactionRequested {}).await?;
        }
        let state = log.state().await?;
        if state.queued_steps + state.queued_turns > 0 {
            let queued =
                ctx.call(&crate::session::Peek { session: agent.id.clone() }).await?.queued;
            for (_, message) in queued.iter().filter(|(_, it)| it.is_persons()) {
                let text = format!(
                    "this waits from before, and goes with your next message: {:.200}",
                    message.text()
                );
                log.append(&Notice { text }).await?;
            }
        }
        let workspace = state.cwd;
        if workspace != cwd {
            log.append(&Notice { text: format!("this session works in {}", workspace.display()) })
                .await?;
        }
        Ok(agent)
    }
}

fn amount(text: &str) -> Result<f64> {
    let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| Error::msg("write a number, such as 1.5"))
}

/// Reads seconds, or a time with its unit.
pub fn milliseconds(text: &str) -> Result<u64> {
    let units = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 3.6e6), ("", 1e3)];
    let scaled = units
        .iter()
        .find_map(|(unit, factor)| Some(amount(text.strip_suffix(unit)?).ok()? * factor));
    scaled
        .map(|it| it as u64)
        .ok_or_else(|| Error::msg("write seconds, or a time such as 90s, 10m or 2h"))
}
