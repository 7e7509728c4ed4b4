//! All of a request but its messages. It seldom changes, so it is encoded and logged only then.

use crate::catalogue::{Catalogue, Model};
use crate::trial::Lessons;
use crate::{effort, schemas};
use dsh_abi::agents::Closed;
use dsh_abi::log::{ModelChosen, Notice, Record, RequestHeader};
use dsh_abi::models::{CallConfig, Configure, Header, ToolSpec};
use dsh_abi::session::State;
use dsh_abi::tools::Resolve;
use dsh_abi::{Context, Memo, RawJson, Result, bail, code};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

pub struct Headers {
    default: CallConfig,
    catalogue: Rc<Catalogue>,
    tools: Memo<Vec<ToolSpec>>,
    /// By agent.
    latest: RefCell<HashMap<String, Rc<LoggedHeader>>>,
}

/// What a header is made from.
struct Inputs {
    /// As it was asked for.
    config: CallConfig,
    model: Rc<Model>,
    system: String,
    tools: Rc<Vec<ToolSpec>>,
    /// The `seq` of the session's [`Lessons`].
    lessons: Option<u64>,
}

pub struct LoggedHeader {
    inputs: Inputs,
    pub json: Rc<RawJson>,
    /// That of the event that holds it.
    seq: Option<u64>,
}

impl LoggedHeader {
    pub fn config(&self) -> &CallConfig {
        &self.inputs.config
    }

    pub fn model(&self) -> &Model {
        &self.inputs.model
    }
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        self.config == other.config
            && Rc::ptr_eq(&self.model, &other.model)
            && self.system == other.system
            && Rc::ptr_eq(&self.tools, &other.tools)
            && self.lessons == other.lessons
    }
}

impl Headers {
    pub fn start(default: CallConfig, catalogue: Rc<Catalogue>, ctx: &Context) -> Rc<Self> {
        let headers = Rc::new(Self {
            default,
            catalogue,
            tools: Memo::default(),
            latest: RefCell::default(),
        });
        let this = headers.clone();
        ctx.listen(async move |Closed { agent, .. }, _| {
            this.latest.borrow_mut().remove(&agent);
            Ok(())
        });
        headers
    }

    /// The header of the next request, which the log has by the time that this returns.
    pub async fn for_request(&self, state: State, ctx: &Context) -> Result<Rc<LoggedHeader>> {
        let inputs = self.inputs(&state, ctx).await?;
        let mut seq = state.seq_of::<RequestHeader>();
        if let Some(last) = self.latest.borrow().get(&state.id)
            && seq.is_some()
            && last.seq == seq
            && last.inputs == inputs
        {
            return Ok(last.clone());
        }

        let log = ctx.log(&state.id);
        let mut header = inputs.header(ctx)?;
        log.latest_given::<Lessons>(&state).await?.unwrap_or_default().apply(&mut header);
        let json = serde_json::value::to_raw_value(&header)?;
        let last = log.latest_given::<RequestHeader>(&state).await?.map(|event| event.header);
        if serde_json::to_string(&last)? != json.get() {
            let mut events = Vec::new();
            if last.as_ref().is_none_or(|last| last.config != header.config)
                && let Some(text) = inputs.notice(&header.config)
            {
                events.push(Record::new(&Notice { text })?);
            }
            let reason = if last.is_none() { "initial" } else { "change" };
            events.push(Record::new(&RequestHeader { header, reason: reason.into() })?);
            seq = Some(log.write(events, false).await? - 1);
        }
        let logged = Rc::new(LoggedHeader { inputs, json: json.into(), seq });
        self.latest.borrow_mut().insert(state.id, logged.clone());
        Ok(logged)
    }

    async fn inputs(&self, state: &State, ctx: &Context) -> Result<Inputs> {
        let agent = state.id.clone();
        let system = ctx.call(&state.assemble());
        let config = match ctx.log(&agent).latest_given::<ModelChosen>(state).await? {
            Some(ModelChosen(config)) => config,
            None => self.default.clone(),
        };
        let config = ctx.call(&Configure { agent: agent.clone(), at: state.at, config }).await?;
        let model = self.catalogue.model(&config.provider, &config.model, ctx).await?;
        let resolve =
            Resolve { agent, model: config.clone(), for_code: false, state: Some(state.clone()) };
        let tools = self.tools.of(ctx.call(&resolve), schemas::make_portable).await?;
        Ok(Inputs {
            config,
            model,
            system: system.await?,
            tools,
            lessons: state.seq_of::<Lessons>(),
        })
    }
}

impl Inputs {
    fn header(&self, ctx: &Context) -> Result<Header> {
        let Model { facts, tools_are_configured, .. } = &*self.model;
        let mut header = Header {
            config: self.config.clone(),
            system: self.system.clone(),
            tools: self.tools.to_vec(),
        };
        if let Some(asked) = &self.config.reasoning_effort {
            header.config.reasoning_effort = effort::nearest(asked, facts);
        }
        if facts.tools == Some(false) && !header.tools.is_empty() {
            if !tools_are_configured {
                let CallConfig { provider, model, .. } = &self.config;
                bail!(code::USAGE =>
                    "{provider}/{model} cannot call tools, its server says, so it could do no work. Pick a model whose \
                     chat template has tools (llama-server needs --jinja), or to only talk, give it `tools: false` \
                     under `models` of row `{}`",
                    ctx.row()
                );
            }
            header.tools.clear();
        }
        Ok(header)
    }

    fn notice(&self, sent: &CallConfig) -> Option<String> {
        let asked = self.config.reasoning_effort.as_ref()?;
        effort::notice(asked, sent.reasoning_effort.as_deref(), &sent.model, &self.model.facts)
    }
}
