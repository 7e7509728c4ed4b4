//! The end of what running calls have printed, so that the model learns what the person saw of one
//! that is cancelled.

use crate::masking;
use dsh_abi::agents::Closed;
use dsh_abi::message::text_of;
use dsh_abi::tools::{Progress, Unfinished};
use dsh_abi::{Context, Result};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

/// By agent, and by call.
#[derive(Default)]
pub struct Tails(RefCell<HashMap<String, BTreeMap<String, String>>>);

impl Tails {
    pub fn start(ctx: &Context) -> Rc<Self> {
        let tails = Rc::new(Self::default());
        let this = tails.clone();
        ctx.listen(async move |Progress { agent, call_id, tail }, _| {
            this.0.borrow_mut().entry(agent).or_default().insert(call_id, tail);
            Ok(())
        });
        let this = tails.clone();
        ctx.listen(async move |Closed { agent, .. }, _| {
            this.0.borrow_mut().remove(&agent);
            Ok(())
        });
        let this = tails.clone();
        ctx.provide(async move |Unfinished { agent }, call| this.take(&agent, &call).await);
        tails
    }

    pub fn forget(&self, agent: &str, call_id: &str) {
        if let Some(calls) = self.0.borrow_mut().get_mut(agent) {
            calls.remove(call_id);
        }
    }

    async fn take(&self, agent: &str, ctx: &Context) -> Result<BTreeMap<String, String>> {
        let mut tails = self.0.borrow_mut().remove(agent).unwrap_or_default();
        for tail in tails.values_mut() {
            let world = ctx.restricted(&ctx.log(agent).state().await?.grant())?;
            let mut output = Ok(std::mem::take(tail).into());
            masking::apply(&mut output, &world, ctx).await?;
            *tail = text_of(&output?.content);
        }
        Ok(tails)
    }
}
