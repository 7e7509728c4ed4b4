//! `ctl approve` and `ctl refuse`, for a host that has no other interface.

use dsh_abi::approval::{Answer, Asked, Outcome};
use dsh_abi::host::{Control, Main};
use dsh_abi::{Call, Context, Result, bail, code, transcript};
use futures_channel::oneshot;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

type Waiting = RefCell<VecDeque<(Asked, oneshot::Sender<Answer>)>>;

/// A reload puts the waiting questions to the successor again, so none of this is state.
pub fn register(ctx: &Context) -> Result<()> {
    let waiting = Rc::new(Waiting::default());
    let queue = waiting.clone();
    ctx.reattaching().listen(async move |asked: Asked, ctx| {
        if has_interface(&ctx).await? {
            return Ok(None);
        }
        let (answer, answered) = oneshot::channel();
        queue.borrow_mut().push_back((asked, answer));
        Ok(answered.await.ok())
    });
    let queue = waiting.clone();
    ctx.provide_member("approve", &(), async move |Control { args, .. }, call| {
        let outcome = match &*args.join(" ") {
            "" => Outcome::AllowedOnce,
            "--session" => Outcome::AllowedForSession,
            "--workspace" => Outcome::AllowedForWorkspace,
            _ => bail!(code::USAGE => "use: dsh-host ctl approve [--session | --workspace]"),
        };
        answer_oldest(&queue, Answer { outcome, reason: None }, call).await
    })?;
    ctx.provide_member("refuse", &(), async move |Control { args, .. }, call| {
        let reason = (!args.is_empty()).then(|| args.join(" "));
        answer_oldest(&waiting, Answer { outcome: Outcome::Rejected, reason }, call).await
    })?;
    Ok(())
}

pub async fn has_interface(ctx: &Context) -> Result<bool> {
    Ok(ctx.members::<Main>().await?.iter().any(|service| service.name.is_empty()))
}

async fn answer_oldest(waiting: &Waiting, answer: Answer, call: Call<Control>) -> Result<u8> {
    waiting.borrow_mut().retain(|(_, answer)| !answer.is_canceled());
    let Some((Asked { question, .. }, sender)) = waiting.borrow_mut().pop_front() else {
        bail!("no approval is waiting")
    };
    let verb = if answer.outcome == Outcome::Rejected { "refused" } else { "approved" };
    let _ = sender.send(answer);
    call.send(&transcript::plain(&format!(
        "{verb} `{}` for: {}",
        question.permission, question.action
    )))
    .await
    .map(|()| 0)
}
