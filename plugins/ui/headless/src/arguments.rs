//! The command line.

use dsh_abi::budget::Limits;
use dsh_abi::models::CallConfig;
use dsh_abi::world::SandboxMode;
use dsh_abi::{Error, Result, code};
use lexopt::prelude::*;

pub const HELP: &str = "\
Do one task in the current folder, and print the answer.

Usage: dsh-host headless [OPTIONS] [TASK] [-]

Without TASK, the task is read from standard input. A `-` after TASK adds that input to it.

Options:
      --json                  Print each log event as a line of JSON, in place of the answer
  -c, --continue              Go on with this folder's latest session
      --resume ID             Go on with that session; the start of its id will do
      --compact               Summarise the history first
  -m, --model PROVIDER/MODEL  Use this model; DSH_MODEL sets the default
      --effort LEVEL          How hard it thinks: off, low, medium, high or max
  -i, --image FILE            Add a picture to the task; may be repeated
      --sandbox MODE          read-only, workspace-write (the default) or danger-full-access
      --allow PERMISSION      Approve this for the session: network, path:PATH, host:NAME, ...
      --max-steps N           End a turn after this many steps; the default is 2000
      --max-tokens N          ... or this many tokens
      --max-cost DOLLARS      ... or this cost
      --timeout TIME          ... or this time, such as 90s or 10m
      --linger TIME           After the answer, wait this long for jobs; the default is 10s
      --preset FILE           Give the agent the rows of this layer
  -h, --help                  Print this

Examples:
  dsh-host headless 'Make the tests pass'
  dsh-host headless --continue 'Now add a changelog entry'
  git diff | dsh-host headless --sandbox read-only 'Review this' -
";

#[derive(Default)]
pub struct Arguments {
    pub json: bool,
    pub session: Session,
    pub model: Option<CallConfig>,
    pub effort: Option<String>,
    pub images: Vec<std::path::PathBuf>,
    pub linger_ms: Option<u64>,
    pub sandbox: Option<SandboxMode>,
    pub allow: Vec<String>,
    pub preset: Option<std::path::PathBuf>,
    pub limits: Limits,
    pub compact: bool,
    pub task: String,
    pub reads_input: bool,
}

#[derive(Default, PartialEq)]
pub enum Session {
    #[default]
    New,
    Latest,
    Named(String),
}

impl Arguments {
    /// `None` if the person asks for help.
    pub fn parse(words: &[String]) -> Result<Option<Self>> {
        Self::read(words).map_err(|error| {
            Error::new(code::USAGE, format_args!("{error}; see `dsh-host headless --help`"))
        })
    }

    fn read(words: &[String]) -> Result<Option<Self>, lexopt::Error> {
        let (mut parser, mut arguments, mut task) =
            (lexopt::Parser::from_args(words), Self::default(), Vec::new());
        while let Some(argument) = parser.next()? {
            match argument {
                Long("continue" | "resume") | Short('c') if arguments.session != Session::New => {
                    return Err("give --continue or --resume only once".into());
                }
                Long("continue") | Short('c') => arguments.session = Session::Latest,
                Long("resume") => arguments.session = Session::Named(parser.value()?.string()?),
                Long("json") => arguments.json = true,
                Long("compact") => arguments.compact = true,
                Long("max-steps") => arguments.limits.max_steps = Some(parser.value()?.parse()?),
                Long("max-tokens") => arguments.limits.max_tokens = Some(parser.value()?.parse()?),
                Long("max-cost") => {
                    arguments.limits.max_cost = Some(
                        parser.value()?.parse_with(|text| amount(text.trim_start_matches('$')))?,
                    )
                }
                Long("timeout") => {
                    arguments.limits.timeout_ms = Some(parser.value()?.parse_with(milliseconds)?)
                }
                Long("effort") => arguments.effort = Some(parser.value()?.string()?),
                Long("image") | Short('i') => arguments.images.push(parser.value()?.into()),
                Long("linger") => {
                    arguments.linger_ms = Some(parser.value()?.parse_with(milliseconds)?)
                }
                Long("preset") => arguments.preset = Some(parser.value()?.into()),
                Long("allow") => arguments.allow.push(parser.value()?.string()?),
                Long("model") | Short('m') => {
                    arguments.model = Some(
                        parser.value()?.string()?.parse().map_err(|error: Error| error.message)?,
                    );
                }
                Long("sandbox") => arguments.sandbox = Some(parser.value()?.parse()?),
                Long("help") | Short('h') => return Ok(None),
                Long(option @ ("patch" | "dump-config" | "safe")) => {
                    return Err(format!(
                        "--{option} is the host's, and goes right after the profile"
                    )
                    .into());
                }
                Short('v') => {
                    return Err("-v is the host's, and goes right after the profile".into());
                }
                Value(word) => task.push(word.string()?),
                other => return Err(other.unexpected()),
            }
        }
        arguments.reads_input = task.is_empty() || task.pop_if(|word| word == "-").is_some();
        arguments.task = task.join(" ");
        Ok(Some(arguments))
    }
}

fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
        .ok_or("write a number, such as 1.5")
}

fn milliseconds(text: &str) -> Result<u64, &'static str> {
    let units = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 3.6e6), ("", 1e3)];
    let scaled = units
        .iter()
        .find_map(|(unit, factor)| Some(amount(text.strip_suffix(unit)?).ok()? * factor));
    scaled
        .map(|milliseconds| milliseconds as u64)
        .ok_or("write seconds, or a time such as 90s, 10m or 2h")
}
