//! Starts a row under the best sandbox, which is found by trying them: what a sandbox enforces on
//! this machine shows only once a process has entered it.

use dsh_abi::host::{EffectId, Mount, Release};
use dsh_abi::sandbox::{Confine, Confined, Enforcement, Gap, Policy, StartSandboxed, TrySandboxes};
use dsh_abi::world::{Trial, UNAVAILABLE};
use dsh_abi::{Context, Error, Result};

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.provide(async |StartSandboxed { mount, policy }, call| match policy {
        Some(policy) => start_in_best(&mount, policy, &call).await,
        None => {
            let launch = Some(mount.launch.clone().unwrap_or_default());
            call.call(&Mount { launch, ..mount }).await?;
            Ok(Enforcement::default())
        }
    });
    ctx.provide(async |TrySandboxes { mount, policy }, call| try_each(&mount, policy, &call).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

/// How a sandbox would start the row, or why it cannot.
struct Offer {
    sandbox: String,
    confined: Result<Confined>,
}

struct Started {
    row: EffectId,
    enforcement: Enforcement,
}

async fn start_in_best(mount: &Mount, policy: Policy, ctx: &Context) -> Result<Enforcement> {
    let mut offers = offers(mount, policy, ctx).await?;
    let mut trials = Vec::new();
    for at in 0..offers.len() {
        let started = start(mount, &offers[at], ctx).await;
        trials.push(trial(&offers[at], &started, mount));
        let Ok(started) = started else { continue };
        let others_may_start = offers[at + 1..].iter().any(|offer| offer.confined.is_ok());
        let is_last_and_best = !others_may_start && best(&trials) == Some(at);
        if started.enforcement.gaps.is_empty() || is_last_and_best {
            return Ok(started.enforcement);
        }
        // Two rows in one scope cannot provide the same services.
        ctx.call(&Release { effect: started.row }).await?;
    }
    let Some(at) = best(&trials) else { return Err(none_works(&trials)) };
    Ok(start(mount, &offers.swap_remove(at), ctx).await?.enforcement)
}

async fn try_each(mount: &Mount, policy: Policy, ctx: &Context) -> Result<Vec<Trial>> {
    let mut trials = Vec::new();
    for offer in offers(mount, policy, ctx).await? {
        let started = start(mount, &offer, ctx).await;
        trials.push(trial(&offer, &started, mount));
        if let Ok(started) = started {
            ctx.call(&Release { effect: started.row }).await?;
        }
    }
    if let Some(at) = best(&trials) {
        trials[at].chosen = true;
    }
    Ok(trials)
}

/// In the order of the numbers that the sandboxes have registered with.
async fn offers(mount: &Mount, policy: Policy, ctx: &Context) -> Result<Vec<Offer>> {
    let mut sandboxes = ctx.members::<Confine>().await?;
    sandboxes.sort_by_key(|sandbox| sandbox.about.get().parse().unwrap_or(i64::MAX));
    let request = Confine { policy, launch: mount.launch.clone().unwrap_or_default() };
    let mut offers = Vec::new();
    for sandbox in sandboxes {
        let confined = ctx.call_member(&sandbox.name, &request).await;
        offers.push(Offer { sandbox: sandbox.name, confined });
    }
    Ok(offers)
}

async fn start(mount: &Mount, offer: &Offer, ctx: &Context) -> Result<Started> {
    let confined = offer.confined.as_ref().map_err(Error::clone)?;
    let launch = Some(confined.launch.clone());
    let mounted = ctx.call(&Mount { launch, ..mount.clone() }).await?;
    let mut gaps = confined.gaps.clone();
    for report in mounted.reports {
        gaps.extend(serde_json::from_value::<Vec<Gap>>(report).unwrap_or_default());
    }
    let enforcement = Enforcement { denials: confined.denials.clone(), gaps };
    Ok(Started { row: mounted.effect, enforcement })
}

fn trial(offer: &Offer, started: &Result<Started>, mount: &Mount) -> Trial {
    let mut trial =
        Trial { sandbox: offer.sandbox.clone(), failure: None, gaps: Vec::new(), chosen: false };
    match started {
        Ok(started) => trial.gaps = started.enforcement.gaps.clone(),
        Err(error) => {
            let cause = error.message.trim_start_matches(&format!("row `{}`: ", mount.id));
            trial.failure = Some(cause.into());
        }
    }
    trial
}

/// The first of those that started with the fewest gaps.
fn best(trials: &[Trial]) -> Option<usize> {
    let started = (0..trials.len()).filter(|at| trials[*at].failure.is_none());
    started.min_by_key(|at| trials[*at].gaps.len())
}

fn none_works(trials: &[Trial]) -> Error {
    let mut causes = Vec::new();
    for trial in trials {
        causes.push(format!("{}: {}", trial.sandbox, trial.failure.as_deref().unwrap_or_default()));
    }
    if causes.is_empty() {
        causes.push("no row provides one".into());
    }
    let message = format!(
        "the sandbox could not start, so nothing ran ({}). See `dsh-host doctor`, or work without \
         one with --sandbox danger-full-access",
        causes.join("; ")
    );
    Error::new(UNAVAILABLE, message)
}
