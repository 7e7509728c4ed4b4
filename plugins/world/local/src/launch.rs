//! Starts a worker under the best sandbox, which is found by trying them.

use crate::protocol;
use dsh_abi::host::{Launch, Mount, OpenScope, Release};
use dsh_abi::sandbox::{Confine, Confined, Gap, Policy};
use dsh_abi::world::{Grant, SandboxMode, Trial, UNAVAILABLE};
use dsh_abi::{Context, Result, Scope, bail};
use std::collections::BTreeMap;

pub struct Started {
    pub scope: Scope,
    pub denials: Vec<String>,
    pub gaps: Vec<Gap>,
}

pub async fn best(
    grant: &Grant,
    policy: &Policy,
    env: BTreeMap<String, String>,
    ctx: &Context,
) -> Result<Started> {
    let launch = Launch { env: Some(env), ..Launch::default() };
    if grant.mode == SandboxMode::DangerFullAccess {
        return start(grant, Confined { launch, gaps: Vec::new(), denials: Vec::new() }, ctx).await;
    }
    let (best, trials) = compare(grant, policy, launch, false, ctx).await?;
    let Some(best) = best else {
        let causes: Vec<_> = trials
            .iter()
            .map(|it| format!("{}: {}", it.sandbox, it.failure.as_deref().unwrap_or_default()))
            .collect();
        let causes =
            if causes.is_empty() { "no row provides one".into() } else { causes.join("; ") };
        bail!(UNAVAILABLE =>
            "the sandbox could not start, so nothing ran ({causes}). See `dsh-host doctor`, or work without \
             one with --sandbox danger-full-access"
        );
    };
    Ok(best)
}

pub async fn try_all(grant: &Grant, policy: &Policy, ctx: &Context) -> Result<Vec<Trial>> {
    let (best, trials) = compare(grant, policy, Launch::default(), true, ctx).await?;
    end(best, ctx).await.map(|()| trials)
}

/// Keeps the worker with the fewest gaps. Unless `thorough`, it stops at one that has none.
async fn compare(
    grant: &Grant,
    policy: &Policy,
    launch: Launch,
    thorough: bool,
    ctx: &Context,
) -> Result<(Option<Started>, Vec<Trial>)> {
    let mut sandboxes = ctx.members::<Confine>().await?;
    sandboxes.sort_by_key(|sandbox| sandbox.about.get().parse().unwrap_or(i64::MAX));
    let request = Confine { policy: policy.clone(), launch };
    let offers: Vec<_> =
        sandboxes.into_iter().map(|it| (ctx.call_member(&it.name, &request), it.name)).collect();
    let (mut best, mut trials) = (None::<Started>, Vec::<Trial>::new());
    for (offer, sandbox) in offers {
        if !thorough && best.as_ref().is_some_and(|best| best.gaps.is_empty()) {
            break;
        }
        let mut trial = Trial { sandbox, failure: None, gaps: Vec::new(), chosen: false };
        match async { start(grant, offer.await?, ctx).await }.await {
            Ok(started) => {
                (trial.gaps, trial.chosen) = (
                    started.gaps.clone(),
                    best.as_ref().is_none_or(|best| started.gaps.len() < best.gaps.len()),
                );
                trials.iter_mut().for_each(|earlier| earlier.chosen &= !trial.chosen);
                end(if trial.chosen { best.replace(started) } else { Some(started) }, ctx).await?;
            }
            Err(error) => {
                trial.failure = Some(error.message.trim_start_matches("row `worker`: ").into())
            }
        }
        trials.push(trial);
    }
    Ok((best, trials))
}

async fn start(
    grant: &Grant,
    Confined { launch, mut gaps, denials }: Confined,
    ctx: &Context,
) -> Result<Started> {
    let scope =
        ctx.call(&OpenScope { label: format!("of a {} worker", grant.mode), kept: true }).await?;
    let mount = Mount {
        id: "worker".into(),
        config: serde_json::json!({ "workerFor": grant.workspace }),
        launch: Some(launch),
        confine: Some(vec![protocol::NAMES.into()]),
        kept: true,
        ..Mount::default()
    };
    let mounted = ctx.in_scope(scope).call(&mount).await;
    if mounted.is_err() {
        ctx.call(&Release { effect: scope.into() }).await?;
    }
    gaps.extend(
        mounted?
            .reports
            .into_iter()
            .flat_map(|report| serde_json::from_value::<Vec<Gap>>(report).unwrap_or_default()),
    );
    Ok(Started { scope, denials, gaps })
}

async fn end(worker: Option<Started>, ctx: &Context) -> Result<()> {
    match worker {
        Some(worker) => ctx.call(&Release { effect: worker.scope.into() }).await,
        None => Ok(()),
    }
}
