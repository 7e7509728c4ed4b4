//! `dsh-host doctor`: what this machine enforces, which providers have keys, and what to do.

use dsh_abi::host::Main;
use dsh_abi::models::{AboutProvider, Generate};
use dsh_abi::world::{Diagnose, Restriction, Trial, Withheld};
use dsh_abi::{Call, Context, Result, bail, code, secrets, transcript};
use std::fmt::Write as _;
use std::io::Write;

const HELP: &str = "\
Try each sandbox in the current folder, and look for each provider's key. Nothing is sent anywhere.

Usage: dsh-host doctor

Example:
  cd my-project && dsh-host doctor
";
const FULL: &str =
    "writes, hidden files, git hooks, the network, sockets and signals are all confined";

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Diagnose>();
    ctx.provide(main);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn main(main: Main, call: Call<Main>) -> Result<u8> {
    match &*main.args.join(" ") {
        "" => {}
        "-h" | "--help" => {
            (&*main.stdout).write_all(HELP.as_bytes())?;
            return Ok(0);
        }
        _ => bail!(code::USAGE => "`doctor` takes no arguments"),
    }
    let grant = Restriction { workspace: Some(main.cwd.clone()), ..Restriction::default() };
    let trials = call.restricted(&grant)?.call(&Diagnose {}).await?;
    let mut report = format!(
        "Home       {}\nWorkspace  {}\n\nSandboxes\n",
        call.home().display(),
        main.cwd.display()
    );
    for trial in &trials {
        describe_sandbox(trial, &mut report)?;
    }
    let works = trials.iter().any(|trial| trial.chosen);
    if !works {
        report += "  None works, so no command will run. Mend one of the causes above, or use --sandbox danger-full-access.\n";
    }
    describe_withheld(&mut report, &call).await?;
    describe_providers(&mut report, &call).await?;
    (&*main.stdout).write_all(transcript::plain(&report).as_bytes())?;
    Ok(u8::from(!works))
}

async fn describe_withheld(report: &mut String, ctx: &Context) -> std::fmt::Result {
    let withheld = Vec::from_iter(ctx.call(&Withheld {}).await.unwrap_or_default());
    if withheld.is_empty() {
        return Ok(());
    }
    let advice = "`passEnv` in row `world` lets one through";
    writeln!(report, "\nVariables that commands do not get ({advice})\n  {}", withheld.join(", "))
}

async fn describe_providers(report: &mut String, ctx: &Context) -> Result<()> {
    report.push_str("\nBundled providers\n");
    for provider in ctx.members::<Generate>().await? {
        let about: Option<AboutProvider> = serde_json::from_str(provider.about.get())?;
        let state = match about.and_then(|about| about.required_key) {
            None => "needs no key".into(),
            Some(name) if ctx.call(&secrets::IsSet { name: name.clone() }).await? => {
                format!("has its key, {name}")
            }
            Some(name) => format!("has no key: export {name}, or run `dsh-host secret set {name}`"),
        };
        writeln!(report, "  {:10} {state}", provider.name)?;
    }
    report.push_str("  `dsh-host models` shows the others, and the models that you can use.\n");
    Ok(())
}

fn describe_sandbox(trial: &Trial, report: &mut String) -> std::fmt::Result {
    let Trial { sandbox, failure, gaps, chosen } = trial;
    let used = if *chosen { " (in use)" } else { "" };
    match failure {
        Some(cause) => writeln!(report, "  {sandbox:10} unavailable: {cause}"),
        None if gaps.is_empty() => writeln!(report, "  {sandbox:10} full{used}: {FULL}"),
        None => {
            writeln!(report, "  {sandbox:10} partial{used}")?;
            for gap in gaps {
                writeln!(report, "{:13}gap: {}\n{:13}fix: {}", "", gap.what, "", gap.remedy)?;
            }
            Ok(())
        }
    }
}
