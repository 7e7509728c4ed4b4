//! Each agent's prompt, which is assembled once a turn, and again if its sections may have changed.

use dsh_abi::agents::Closed;
use dsh_abi::host::{Listed, Reloaded};
use dsh_abi::prompt::{Assemble, Placement, Section};
use dsh_abi::world::SandboxMode;
use dsh_abi::{Context, Memo, Result, code};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

#[derive(Default)]
struct Prompts {
    /// The names of a scope's sections, in their order in the prompt.
    sections: Memo<Vec<String>>,
    by_agent: RefCell<HashMap<String, Assembled>>,
}

struct Assembled {
    turn: u32,
    mode: SandboxMode,
    sections: Rc<Vec<String>>,
    text: String,
}

pub fn provide(ctx: &Context) {
    let prompts = Rc::new(Prompts::default());
    let this = prompts.clone();
    ctx.listen(async move |_: Reloaded, _| {
        this.by_agent.take();
        Ok(())
    });
    let this = prompts.clone();
    ctx.listen(async move |Closed { agent, .. }, _| {
        this.by_agent.borrow_mut().remove(&agent);
        Ok(())
    });
    ctx.provide(async move |about, call| prompts.get(about, &call).await);
}

impl Prompts {
    async fn get(&self, about: Assemble, ctx: &Context) -> Result<String> {
        let sections = self.sections.of(ctx.members::<Section>(), in_order).await?;
        if let Some(last) = self.by_agent.borrow().get(&about.agent)
            && (last.turn, last.mode) == (about.turn, about.mode)
            && Rc::ptr_eq(&last.sections, &sections)
        {
            return Ok(last.text.clone());
        }
        let text = assemble(&sections, &about, ctx).await?;
        let assembled =
            Assembled { turn: about.turn, mode: about.mode, sections, text: text.clone() };
        self.by_agent.borrow_mut().insert(about.agent, assembled);
        Ok(text)
    }
}

fn in_order(listed: Vec<Listed>) -> Result<Vec<String>> {
    let mut sections = Vec::new();
    for section in listed {
        let placement: Option<Placement> = serde_json::from_str(section.about.get())?;
        sections.push((placement.unwrap_or_default().order, section.name));
    }
    sections.sort();
    Ok(sections.into_iter().map(|(_, name)| name).collect())
}

async fn assemble(sections: &[String], about: &Assemble, ctx: &Context) -> Result<String> {
    let request = Section(about.clone());
    let calls: Vec<_> = sections.iter().map(|name| ctx.call_member(name, &request)).collect();
    let mut texts = Vec::new();
    for call in calls {
        match call.await {
            // A reload has removed it since it was listed.
            Err(error) if error.is(code::NO_SERVICE) && error.row.is_none() => {}
            text => texts.push(text?),
        }
    }
    texts.retain(|text| !text.is_empty());
    Ok(texts.join("\n\n"))
}
