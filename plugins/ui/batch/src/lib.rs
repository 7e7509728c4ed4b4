//! `dsh-host batch`: many agents in one process, and a comparison of patches over the same tasks.

mod compare;
mod provider_failures;
mod results;
mod run;
mod tasks;

use dsh_abi::agents::{Advance, Open};
use dsh_abi::host::Main;
use dsh_abi::options::{self, Options};
use dsh_abi::{Call, Context, Result, bail, code};
use futures_util::{StreamExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use provider_failures::ProviderFailures;
use results::{Outcome, Results};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

const HELP: &str = "\
Run each task of a file in its own copy of a workspace, and print a line of JSON for each.
After an interruption, the same command goes on with the tasks that are left.

Usage: dsh-host batch [OPTIONS] TASKS.jsonl

Examples:
  echo '{\"id\": \"a\", \"task\": \"Fix the tests\", \"workspace\": \"app\", \"check\": \"make test\"}' > tasks.jsonl
  dsh-host batch tasks.jsonl --jobs 32 > results.jsonl
  dsh-host batch tasks.jsonl --compare react.yml --compare plan.yml

Options, of which the later ones are for each task:
  -j, --jobs N                How many run at once; the default is 8
      --results FILE          Also add the results to this file, and pass over the tasks in it
      --compare PATCH         Run all tasks once with each such layer, and print a table
      --workdir DIR           Where the copies go; the default is the temporary folder
";

#[derive(Default)]
struct Batch {
    options: Options,
    jobs: usize,
    results: Option<PathBuf>,
    compare: Vec<String>,
    workdir: Option<PathBuf>,
    /// Set by a comparison, for the process that runs one of its patches.
    variant: Option<String>,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Open>();
    ctx.needs::<Advance>();
    ctx.provide(main);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

/// Gives the settings and the file of tasks, or nothing after `--help`.
fn parse(args: &[String]) -> Result<Option<(Batch, PathBuf)>> {
    let mut batch = Batch { jobs: 8, ..Batch::default() };
    let parsed = Options::parse("batch", args, |name, value| {
        match name {
            "--jobs" | "-j" => batch.jobs = value()?.parse::<NonZeroUsize>()?.get(),
            "--results" => batch.results = Some(value()?.into()),
            "--compare" => batch.compare.push(value()?),
            "--workdir" => batch.workdir = Some(value()?.into()),
            "--variant" => batch.variant = Some(value()?),
            "--continue" | "-c" | "--resume" => {
                bail!("a batch goes on by itself when it is run again")
            }
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let Some((options, words)) = parsed else { return Ok(None) };
    let [file] = &words[..] else {
        bail!(code::USAGE => "name one file of tasks; see `dsh-host batch --help`")
    };
    batch.options = options;
    Ok(Some((batch, file.into())))
}

async fn main(main: Main, call: Call<Main>) -> Result<u8> {
    let Some((batch, file)) = parse(&main.args)? else {
        write!(&*main.stdout, "{HELP}{}", options::SETTINGS_HELP)?;
        return Ok(0);
    };
    let (tasks, text) = tasks::read(&file)?;
    let path = match &batch.results {
        Some(path) => path.clone(),
        None => results::journal(&text, &main, &call)?,
    };
    if batch.variant.is_none() && !batch.compare.is_empty() {
        compare::run_each(&batch.compare, &path, &main, &call).await?;
    } else {
        run_all(&batch, &tasks, &Results::open(&path)?, &main, &call).await?;
    }
    if batch.variant.is_some() {
        return Ok(0);
    }
    summarise(batch, &tasks, &path)
}

/// Prints the table, removes the journal, and gives the exit code.
fn summarise(batch: Batch, tasks: &[tasks::Task], path: &Path) -> Result<u8> {
    let mut all = Results::open(path)?.earlier;
    let variants = if batch.compare.is_empty() {
        vec![None]
    } else {
        batch.compare.into_iter().map(Some).collect()
    };
    let ids: BTreeSet<_> = tasks.iter().map(|task| &task.id).collect();
    all.retain(|it| ids.contains(&it.id) && variants.contains(&it.variant));
    eprint!("{}", compare::table(&variants, &all));
    if batch.results.is_none() {
        std::fs::remove_file(path)?;
    }
    Ok(u8::from(all.iter().any(|it| !it.passed)))
}

async fn run_all(
    batch: &Batch,
    tasks: &[tasks::Task],
    results: &Results,
    main: &Main,
    ctx: &Context,
) -> Result<()> {
    // Each agent has a few descriptors, and the usual limit is 1,024.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 16), most);
    let bar = ProgressBar::new(tasks.len() as u64)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {elapsed} {msg}")?);
    let failures = Cell::new(0);
    let mut left = Vec::new();
    let show = |outcome: &Outcome| -> Result<()> {
        failures.update(|count| count + usize::from(!outcome.passed));
        bar.set_message(format!("{} failed", failures.get()));
        bar.inc(1);
        let line = outcome.line()?;
        bar.suspend(|| (&*main.stdout).write_all(line.as_bytes()))?;
        Ok(())
    };
    let done: BTreeMap<_, _> = results
        .earlier
        .iter()
        .filter(|it| it.variant == batch.variant)
        .map(|it| (&it.id, it))
        .collect();
    for task in tasks {
        match done.get(&task.id) {
            Some(outcome) => show(outcome)?,
            None => left.push(task),
        }
    }
    if left.len() < tasks.len() {
        bar.suspend(|| {
            eprintln!("dsh-host: {} results are those of an earlier run", tasks.len() - left.len())
        });
    }
    let runner = run::Runner::new(batch, ctx)?;

    let provider_failures =
        RefCell::new(ProviderFailures::new(done.values().any(|it| it.was_answered())));
    let each = async |task| -> Result<()> {
        let ended = runner.run(task).await?;
        let outcomes = provider_failures.borrow_mut().add(ended)?;
        for outcome in &outcomes {
            results.add(outcome)?;
            show(outcome)?;
        }
        Ok(())
    };
    futures_util::stream::iter(left).map(Ok).try_for_each_concurrent(batch.jobs, each).await?;
    bar.finish_and_clear();
    provider_failures.into_inner().finish()
}
