//! The one resolver. An agent's list is worked out once a turn, and again if the tools change.

use dsh_abi::agents::Closed;
use dsh_abi::host::{Listed, Reloaded};
use dsh_abi::models::{CallConfig, ToolSpec};
use dsh_abi::tools::{About, Escalation, Invoke, Resolve, Withhold};
use dsh_abi::world::SandboxMode;
use dsh_abi::{Context, Memo, RawJson, Result, ResultExt, Service};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

type Tools = Vec<(String, About)>;

/// `Resolve`, with an answer that is already JSON.
#[derive(Serialize, Deserialize)]
struct Prepared(Resolve);

impl Service for Prepared {
    const NAME: &'static str = Resolve::NAME;
    type Item = ();
    type Reply = RawJson;
}

struct Resolved {
    tools: Rc<Tools>,
    /// The turn, the mode and the model that it is for.
    conditions: (u32, SandboxMode, CallConfig),
    specs: RawJson,
}

#[derive(Default)]
pub struct Registry {
    listed: Memo<Tools>,
    /// By agent, and by whether it is for code.
    resolved: RefCell<HashMap<(String, bool), Resolved>>,
}

impl Registry {
    pub fn start(ctx: &Context) -> Rc<Self> {
        let registry = Rc::new(Self::default());
        let this = registry.clone();
        ctx.provide(async move |Prepared(resolve), call| this.resolve(resolve, &call).await);
        let this = registry.clone();
        ctx.listen(async move |_: Reloaded, _| {
            this.resolved.take();
            Ok(())
        });
        let this = registry.clone();
        ctx.listen(async move |Closed { agent, .. }, _| {
            this.resolved.borrow_mut().retain(|(owner, _), _| *owner != agent);
            Ok(())
        });
        registry
    }

    pub async fn tools(&self, ctx: &Context) -> Result<Rc<Tools>> {
        let describe = |tool: Listed| {
            let about = serde_json::from_str(tool.about.get());
            let about = about.context(|| {
                format!("row `{}` describes the tool `{}` wrongly", tool.row, tool.name)
            })?;
            Ok((tool.name, about))
        };
        self.listed
            .of(ctx.members::<Invoke>(), |listed| listed.into_iter().map(describe).collect())
            .await
    }

    async fn resolve(
        &self,
        Resolve { agent, model, for_code, state }: Resolve,
        ctx: &Context,
    ) -> Result<RawJson> {
        let state = match state {
            Some(state) => state,
            None => ctx.log(&agent).state().await?,
        };
        let tools = self.tools(ctx).await?;
        let conditions = (state.at.turn, state.mode, model.clone());
        let key = (agent, for_code);
        let holds = |it: &&Resolved| Rc::ptr_eq(&it.tools, &tools) && it.conditions == conditions;
        if let Some(resolved) = self.resolved.borrow().get(&key).filter(holds) {
            return Ok(resolved.specs.clone());
        }
        let names = tools.iter().map(|(name, _)| name.clone()).collect();
        let asked = Withhold { about: state.assemble(), depth: state.depth, model, tools: names };
        let withheld = ctx.parallel(&asked).await?.concat();
        let may_escalate =
            state.mode != SandboxMode::DangerFullAccess && state.depth == 0 && !for_code;
        let offered = tools.iter().filter(|(name, _)| !withheld.contains(name));
        let specs = offered
            .map(|(name, about)| spec(name, about, may_escalate))
            .collect::<Result<Vec<_>>>()?;
        let specs = serde_json::value::to_raw_value(&specs)?;
        self.resolved
            .borrow_mut()
            .insert(key, Resolved { tools, conditions, specs: specs.clone() });
        Ok(specs)
    }
}

/// With nothing to ask for, or no right to ask, the model is not offered the arguments for it.
fn spec(name: &str, about: &About, may_escalate: bool) -> Result<ToolSpec> {
    let mut parameters = about.parameters.clone();
    if !may_escalate && parameters.get().contains(Escalation::FIELDS[0]) {
        let mut schema: Value = serde_json::from_str(parameters.get())?;
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            properties.retain(|key, _| !Escalation::FIELDS.contains(&&**key));
        }
        parameters = serde_json::value::to_raw_value(&schema)?;
    }
    Ok(ToolSpec { name: name.into(), description: about.description.clone(), parameters })
}
