//! What agents have mounted. Each plugin is a confined row in a scope that only this row calls into,
//! and its tools are offered from here, so that it can hide nothing that the agent has.

use dsh_abi::host::{Launch, Mount, OpenFolder, Release};
use dsh_abi::tools::{About, Invoke, code::DENIED};
use dsh_abi::world::{Confinement, Grant, Limits};
use dsh_abi::{Call, Context, Effect, Error, Handover, RawJson, Result, Scope, bail, service};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

const MAX_MOUNTED: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Add {
    pub agent: String,
    pub name: String,
    pub library: PathBuf,
    pub tools: Vec<String>,
}

service!(Add = "tool-extend/add" -> ());

#[derive(Serialize, Deserialize)]
pub struct Remove {
    pub agent: String,
    pub name: String,
}

service!(Remove = "tool-extend/remove" -> ());

#[derive(Serialize, Deserialize)]
pub struct Own {
    pub agent: String,
}

service!(Own = "tool-extend/own" -> String);

#[derive(Clone, Serialize, Deserialize)]
pub struct Plugin {
    agent: String,
    name: String,
    /// The agent's, and its own below that.
    scopes: (Scope, Scope),
    grant: Grant,
    tools: Vec<(String, RawJson)>,
}

pub struct Mounts {
    ctx: Context,
    all: RefCell<Vec<(Plugin, Vec<Effect>)>>,
}

impl Mounts {
    pub fn new(ctx: &Context) -> Self {
        Self { ctx: ctx.root(), all: RefCell::default() }
    }

    pub fn of(&self, agent: &str) -> String {
        let all = self.all.borrow();
        all.iter()
            .filter(|(it, _)| it.agent == agent)
            .map(|(it, _)| &*it.name)
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// An earlier version goes only once this one has started.
    pub async fn add(
        self: Rc<Self>,
        Add { agent, name, library, tools }: Add,
        call: Call<Add>,
    ) -> Result<()> {
        let own: Vec<_> = self
            .all
            .borrow()
            .iter()
            .filter(|(it, _)| it.agent == agent)
            .map(|(it, _)| it.clone())
            .collect();
        let earlier = own.iter().find(|it| it.name == name);
        if earlier.is_none() && own.len() >= MAX_MOUNTED {
            bail!("you may have {MAX_MOUNTED} plugins; unmount one");
        }
        let is_replaced =
            |tool: &str| earlier.is_some_and(|it| it.tools.iter().any(|(name, _)| name == tool));
        if let Some(taken) = call
            .members::<Invoke>()
            .await?
            .iter()
            .find(|it| tools.contains(&it.name) && !is_replaced(&it.name))
        {
            bail!("there already is a tool `{}`; choose another name", taken.name);
        }
        let grant = Grant::of(&call)?;
        let Limits { mut policy, mut env } = call.call(&Confinement {}).await?;
        policy.iter_mut().for_each(|policy| policy.readable.push(library.clone()));
        env.insert("DSH_WORKSPACE".into(), grant.workspace.display().to_string());
        let mount = Mount {
            id: name.clone(),
            name: Some(library.display().to_string()),
            in_place: true,
            launch: Some(Launch { env: Some(env), ..Launch::default() }),
            confine: Some(tools.iter().map(|tool| format!("tool/{tool}")).collect()),
            kept: true,
            ..Mount::default()
        };
        let outer = call.of_agent(&agent).await?;
        let inner = outer.in_scope(outer.mount_sandboxed(&mount, policy.as_ref()).await?.scope);
        let found = async {
            let writable = policy.map_or(vec![grant.workspace.clone()], |policy| policy.writable);
            for path in writable.into_iter().filter(|path| path.exists()) {
                inner.call(&OpenFolder { path, kept: true }).await?;
            }
            described(&format!("{}/{name}", call.row()), &tools, &inner).await
        };
        let tools = match found.await {
            Ok(tools) => tools,
            Err(error) => {
                return outer.call(&Release { effect: inner.scope().into() }).await.and(Err(error));
            }
        };
        if earlier.is_some() {
            self.remove(&agent, &name).await?;
        }
        self.offer(Plugin { agent, name, scopes: (outer.scope(), inner.scope()), grant, tools })
    }

    fn offer(&self, plugin: Plugin) -> Result<()> {
        let offer = |(tool, about): &(String, RawJson)| {
            let scope = plugin.scopes.1;
            let grant = plugin.grant.clone();
            self.ctx.in_scope(plugin.scopes.0).provide_member(tool, about, async move |invoke: Invoke, call| {
                if !Grant::of(&call)?.covers(&grant) {
                    bail!(DENIED => "its plugin may do more than this call may; mount it again");
                }
                let failed = |error: Error| match error.is(dsh_abi::code::CRASHED) {
                    true => Error::msg(format_args!("{error}; mend it, and mount it again")),
                    false => error,
                };
                let output = call.in_scope(scope).call_member(&invoke.name, &invoke).await.map_err(failed)?;
                // Any other block, once in the history, could break every later request.
                Ok(dsh_abi::message::text_of(&output.content).into())
            })
        };
        let effects = plugin.tools.iter().map(offer).collect::<Result<_>>()?;
        self.all.borrow_mut().push((plugin, effects));
        Ok(())
    }

    pub async fn remove(&self, agent: &str, name: &str) -> Result<()> {
        let found = self
            .all
            .borrow_mut()
            .extract_if(.., |(it, _)| it.agent == agent && it.name == name)
            .next();
        let Some((plugin, effects)) = found else {
            bail!("you have mounted no `{name}`, and can unmount nothing else")
        };
        effects.into_iter().for_each(Effect::release);
        self.ctx.call(&Release { effect: plugin.scopes.1.into() }).await
    }

    /// They end with the agent's scope.
    pub fn forget(&self, agent: &str) {
        self.all.borrow_mut().retain(|(it, _)| it.agent != agent);
    }
}

async fn described(row: &str, tools: &[String], ctx: &Context) -> Result<Vec<(String, RawJson)>> {
    let mut listed = ctx.members::<Invoke>().await?;
    listed.retain(|it| it.row == row);
    if let Some(missing) = tools.iter().find(|tool| listed.iter().all(|it| it.name != **tool)) {
        bail!("it registers no tool `{missing}`");
    }
    let is_object = |about: About| {
        serde_json::from_str::<serde_json::Value>(about.parameters.get())
            .is_ok_and(|schema| schema["type"] == "object")
    };
    if let Some(bad) =
        listed.iter().find(|it| !serde_json::from_str(it.about.get()).is_ok_and(is_object))
    {
        bail!(
            "the tool `{}` needs a description, and an object's schema as its parameters",
            bad.name
        );
    }
    Ok(listed.into_iter().map(|it| (it.name, it.about)).collect())
}

impl Handover for Mounts {
    type Saved = Vec<Plugin>;

    async fn save(&self, _: &Context) -> Result<Vec<Plugin>> {
        Ok(self.all.borrow().iter().map(|(plugin, _)| plugin.clone()).collect())
    }

    fn restore(&self, saved: Vec<Plugin>) -> Result<()> {
        saved.into_iter().try_for_each(|plugin| self.offer(plugin))
    }
}
