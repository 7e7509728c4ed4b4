//! `ctl answer`, for a host that has no other interface.

use crate::approvals::has_interface;
use dsh_abi::host::Control;
use dsh_abi::questions::{Ask, Attended};
use dsh_abi::{Context, Result, bail, code};
use futures_channel::oneshot;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

/// A reload puts the waiting questions to the successor again, so none of this is state.
pub fn register(ctx: &Context) -> Result<()> {
    ctx.listen(async |_: Attended, ctx| Ok((!has_interface(&ctx).await?).then_some(true)));
    let waiting = Rc::new(RefCell::new(VecDeque::new()));
    let queue = waiting.clone();
    ctx.reattaching().listen(async move |ask: Ask, ctx| {
        if has_interface(&ctx).await? {
            return Ok(None);
        }
        let (answer, answered) = oneshot::channel();
        queue.borrow_mut().push_back((ask.questions, answer));
        Ok(answered.await.ok())
    });
    ctx.provide_member("answer", &(), async move |Control { args, .. }, _| {
        let mut waiting = waiting.borrow_mut();
        waiting.retain(|(_, answer)| !answer.is_canceled());
        let Some(count) = waiting.front().map(|(questions, _)| questions.len()) else {
            bail!("no question is waiting")
        };
        let args = if count == 1 && args.len() > 1 { vec![args.join(" ")] } else { args };
        let Some((questions, answer)) = waiting.pop_front_if(|_| args.len() == count) else {
            bail!(code::USAGE => "give {count} answers, each a number or words in quotes");
        };
        let _ = answer.send(
            questions
                .iter()
                .zip(&args)
                .map(|(question, typed)| question.interpret(typed))
                .collect(),
        );
        Ok(0)
    })?;
    Ok(())
}
