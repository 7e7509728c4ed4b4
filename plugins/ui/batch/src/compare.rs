//! The same tasks under several patches. A patch can change any row, so each gets a host of its own.

use crate::results::Outcome;
use dsh_abi::host::Main;
use dsh_abi::{Context, Result, bail, code};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

struct Host(Child);

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub async fn run_each(
    patches: &[String],
    results: &Path,
    main: &Main,
    ctx: &Context,
) -> Result<()> {
    if let Some(missing) = patches.iter().find(|patch| !Path::new(patch).is_file()) {
        bail!(code::USAGE => "the patch {missing} does not exist");
    }
    let words: Vec<_> = std::env::args().skip(1).collect();
    let for_host = &words[..words.len().saturating_sub(main.args.len())];
    for patch in patches {
        let mut dump = Command::new(std::env::current_exe()?);
        dump.args(for_host).args(["--patch", patch, "--dump-config"]).stdout(Stdio::null());
        if !succeeds(&mut dump, ctx).await? {
            bail!(code::USAGE => "the patch {patch} cannot be used, so nothing has run");
        }
    }
    for patch in patches {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(for_host)
            .args(["--patch", patch, "--variant", patch, "--results"])
            .arg(results)
            .args(&main.args);
        if !succeeds(command.stdout(main.stdout.try_clone()?), ctx).await? {
            bail!("the run with {patch} did not finish");
        }
    }
    Ok(())
}

async fn succeeds(command: &mut Command, ctx: &Context) -> Result<bool> {
    let mut host = Host(command.stdin(Stdio::null()).spawn()?);
    while host.0.try_wait()?.is_none() {
        ctx.sleep(Duration::from_millis(20)).await?;
    }
    Ok(host.0.wait()?.success())
}

/// Steps, tokens and cost are means over the tasks.
pub fn table(variants: &[Option<String>], all: &[Outcome]) -> String {
    let width = variants.iter().flatten().map(|name| name.chars().count()).max().unwrap_or(0);
    let mut table = format!(
        "{:width$} {:>11} {:>6} {:>7} {:>10} {:>9}\n",
        "", "PASSED", "RATE", "STEPS", "TOKENS", "COST"
    );
    for variant in variants {
        let outcomes: Vec<_> = all.iter().filter(|it| it.variant == *variant).collect();
        let name = variant.as_deref().unwrap_or_default();
        table += &format!("{name:width$} {}\n", figures(&outcomes));
    }
    table
}

fn figures(outcomes: &[&Outcome]) -> String {
    let count = outcomes.len().max(1) as f64;
    let mean = |part: fn(&Outcome) -> f64| outcomes.iter().map(|it| part(it)).sum::<f64>() / count;
    let passes = outcomes.iter().filter(|it| it.passed).count();
    let passed = format!("{passes}/{}", outcomes.len());
    let rate = mean(|it| if it.passed { 100.0 } else { 0.0 });
    let steps = mean(|it| it.details.steps.into());
    let tokens = mean(|it| it.details.tokens as f64);
    let total_cost: Option<f64> = outcomes.iter().map(|it| it.details.cost).sum();
    let cost = match total_cost {
        Some(total) => format!("${:.4}", total / count),
        None => "?".into(),
    };
    format!("{passed:>11} {rate:>5.0}% {steps:>7.1} {tokens:>10.0} {cost:>9}")
}
