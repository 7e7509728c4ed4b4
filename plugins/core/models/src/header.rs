//! All of a request but its messages. It seldom changes, so it is encoded and logged only then.

use dsh_abi::agents::Closed;
use dsh_abi::log::{ModelChosen, Record, RequestHeader};
use dsh_abi::models::{CallConfig, Configure, Header, ToolSpec};
use dsh_abi::session::State;
use dsh_abi::tools::Resolve;
use dsh_abi::{Context, Memo, RawJson, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

pub struct Headers {
    default: CallConfig,
    tools: Memo<Vec<ToolSpec>>,
    /// By agent.
    latest: RefCell<HashMap<String, Rc<LoggedHeader>>>,
}

pub struct LoggedHeader {
    pub config: CallConfig,
    system: String,
    tools: Rc<Vec<ToolSpec>>,
    /// The whole of it.
    pub json: Rc<RawJson>,
    /// That of the event that holds it.
    seq: Option<u64>,
}

impl Headers {
    pub fn start(default: CallConfig, ctx: &Context) -> Rc<Self> {
        let headers = Rc::new(Self { default, tools: Memo::default(), latest: RefCell::default() });
        let this = headers.clone();
        ctx.listen(async move |Closed { agent, .. }, _| {
            this.latest.borrow_mut().remove(&agent);
            Ok(())
        });
        headers
    }

    /// The header of the next request, which the log has by the time that this returns.
    pub async fn for_request(&self, state: State, ctx: &Context) -> Result<Rc<LoggedHeader>> {
        let agent = state.id.clone();
        let log = ctx.log(&agent);
        let logged_seq = state.seq_of::<RequestHeader>();
        let system = ctx.call(&state.assemble());
        let config = match log.latest_given::<ModelChosen>(&state).await? {
            Some(ModelChosen(config)) => config,
            None => self.default.clone(),
        };
        let config = ctx.call(&Configure { agent: agent.clone(), at: state.at, config }).await?;
        let resolve = Resolve {
            agent: agent.clone(),
            model: config.clone(),
            for_code: false,
            state: Some(state),
        };
        let tools = self.tools.of(ctx.call(&resolve), Ok).await?;
        let system = system.await?;
        if let Some(last) = self.latest.borrow().get(&agent)
            && last.seq.is_some()
            && last.seq == logged_seq
            && (&last.config, &last.system) == (&config, &system)
            && Rc::ptr_eq(&last.tools, &tools)
        {
            return Ok(last.clone());
        }

        let header =
            Header { config: config.clone(), system: system.clone(), tools: tools.to_vec() };
        let json = serde_json::value::to_raw_value(&header)?;
        let reason = match log.latest::<RequestHeader>().await? {
            None => Some("initial"),
            Some(last) if serde_json::to_string(&last.header)? != json.get() => Some("change"),
            Some(_) => None,
        };
        let mut seq = logged_seq;
        if let Some(reason) = reason {
            let event = Record::new(&RequestHeader { header, reason: reason.into() })?;
            seq = Some(log.write(vec![event], false).await? - 1);
        }
        let logged = Rc::new(LoggedHeader { config, system, tools, json: json.into(), seq });
        self.latest.borrow_mut().insert(agent, logged.clone());
        Ok(logged)
    }
}
