//! The command line.

use dsh_abi::Result;
use dsh_abi::options::{self, Options};

pub fn help() -> String {
    format!(
        "\
Do one task in the current folder, and print the answer.

Usage: dsh-host headless [OPTIONS] [TASK] [-]

Without TASK, the task is read from standard input. A `-` after TASK adds that input to it.

Options:
      --json                  Print each log event as a line of JSON, in place of the answer
  -i, --image FILE            Add a picture to the task; may be repeated
      --linger TIME           After the answer, wait this long for jobs; the default is 10s
{}
Examples:
  dsh-host headless 'Make the tests pass'
  dsh-host headless --continue 'Now add a changelog entry'
  git diff | dsh-host headless --sandbox read-only 'Review this' -
",
        options::HELP
    )
}

pub struct Arguments {
    pub options: Options,
    pub json: bool,
    pub images: Vec<std::path::PathBuf>,
    /// How long to wait for jobs after the answer.
    pub linger_ms: u64,
    pub task: String,
    /// Standard input is the task, or the rest of it.
    pub reads_input: bool,
}

impl Arguments {
    /// `None` if the person asks for help.
    pub fn parse(words: &[String]) -> Result<Option<Self>> {
        let mut json = false;
        let mut images = Vec::new();
        let mut linger_ms = 10_000;
        let parsed = Options::parse("headless", words, |name, value| {
            match name {
                "--json" => json = true,
                "--image" | "-i" => images.push(value()?.into()),
                "--linger" => linger_ms = options::milliseconds(&value()?)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        let Some((options, mut task)) = parsed else { return Ok(None) };
        let ends_in_dash = task.pop_if(|last| last == "-").is_some();
        let reads_input = ends_in_dash || task.is_empty();
        Ok(Some(Self { options, json, images, linger_ms, task: task.join(" "), reads_input }))
    }
}
