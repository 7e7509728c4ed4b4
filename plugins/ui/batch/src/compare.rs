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
        let _ = self.0.kill().and(self.0.wait());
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
    let line = |variant: &Option<String>| {
        let own: Vec<_> = all.iter().filter(|it| it.variant == *variant).collect();
        let mean = |part: fn(&Outcome) -> Option<f64>| {
            own.iter()
                .map(|it| part(it))
                .sum::<Option<f64>>()
                .map(|sum| sum / own.len().max(1) as f64)
        };
        let known = |part| mean(part).unwrap_or_default();
        format!(
            "{:width$} {:>11} {:>5.0}% {:>7.1} {:>10.0} {:>9}\n",
            variant.as_deref().unwrap_or_default(),
            format!("{}/{}", own.iter().filter(|it| it.passed).count(), own.len()),
            known(|it| Some(if it.passed { 100.0 } else { 0.0 })),
            known(|it| Some(it.details.steps.into())),
            known(|it| Some(it.details.tokens as f64)),
            mean(|it| it.details.cost).map_or("?".into(), |cost| format!("${cost:.4}")),
        )
    };
    format!(
        "{:width$} {:>11} {:>6} {:>7} {:>10} {:>9}\n",
        "", "PASSED", "RATE", "STEPS", "TOKENS", "COST"
    ) + &variants.iter().map(line).collect::<String>()
}
