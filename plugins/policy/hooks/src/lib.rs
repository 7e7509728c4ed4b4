//! Runs the person's scripts around tool calls, at a prompt and at a stop. They can deny, have the
//! person asked, and add context. Nothing that they say allows anything.

mod config;
mod run;

use config::{Config, Hook};
use dsh_abi::agents::{Cancel, Opened, PreStep, SendMessage, TurnStopping};
use dsh_abi::log::{Canceller, LogEvent, Notice, Queue};
use dsh_abi::message::{Block, Message, text_of};
use dsh_abi::tools::{Ask, Deny, Invoke, PostExecute, PreExecute};
use dsh_abi::{Context, Next, Received, Result, world};
use run::Verdict;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

/// A hook that is never satisfied must not use up the turn's budget.
const MAX_CONTINUATIONS: u32 = 8;
const REMEMBERED_CALLS: usize = 64;

/// A stop hook has kept a turn going.
#[derive(Serialize, Deserialize)]
struct Continued {
    turn: u32,
    count: u32,
}

impl LogEvent for Continued {
    const TYPE: &'static str = "hook/continued";
}

struct Hooks {
    all: Vec<Hook>,
    /// The pipeline asks about a call up to three times, and a script should see it once.
    judged: RefCell<VecDeque<(Invoke, Verdict)>>,
    /// The agents that have had no prompt since they were opened.
    fresh: RefCell<Vec<String>>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<world::Exec>();
    let hooks = Rc::new(Hooks {
        all: config.compile()?,
        judged: RefCell::default(),
        fresh: RefCell::default(),
    });
    ctx.declare_readable(&hooks.all.iter().flat_map(Hook::named_files).collect::<Vec<_>>())?;
    let this = hooks.clone();
    ctx.listen(async move |Opened(agent), _| {
        if agent.parent.is_none() {
            this.fresh.borrow_mut().push(agent.id);
        }
        Ok(())
    });
    let this = hooks.clone();
    ctx.listen(async move |PreExecute(call), ctx| {
        let ask = |reason| Ask { permission: format!("hook:{}", call.name), reason: Some(reason) };
        let verdict = this.before_tool(&call, &ctx).await?;
        Ok(verdict.ask.into_iter().map(ask).collect())
    });
    let this = hooks.clone();
    ctx.guard(async move |call, ctx| {
        let verdict = match this.remembered(&call) {
            Some(verdict) => verdict,
            None => this.before_tool(&call, &ctx).await?,
        };
        if verdict.block.is_empty() {
            return Ok(None);
        }
        Ok(Some(Deny { reason: verdict.block.join("; ") }))
    })?;
    let this = hooks.clone();
    ctx.intercept(async move |after: Received<PostExecute>, next| {
        let mut output = next.run(&after).await?;
        let response = json!({ "output": text_of(&output.content), "meta": output.meta });
        let input = json!({ "tool_response": response });
        let verdict = this.at_tool("PostToolUse", &after.call, input, &next).await?;
        for text in verdict.block.into_iter().chain(verdict.context) {
            output.content.push(Block::Text { text: format!("\n[hook] {text}") });
        }
        Ok(output)
    });
    let this = hooks.clone();
    ctx.intercept(async move |step, next| this.at_prompt(step, next).await);
    ctx.listen(async move |stopping, ctx| hooks.at_stop(stopping, &ctx).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

fn is_same_call(a: &Invoke, b: &Invoke) -> bool {
    a.agent == b.agent && a.call_id == b.call_id && a.name == b.name && a.arguments == b.arguments
}

/// What scripts for the common format expect a tool to be called.
fn common_name(tool: &str) -> &str {
    let known = [
        "Bash",
        "Read",
        "Write",
        "Edit",
        "Glob",
        "Grep",
        "WebFetch",
        "WebSearch",
        "TodoWrite",
        "Skill",
        "AskUserQuestion",
    ];
    if matches!(tool, "subagent" | "subagent_fork") {
        return "Agent";
    }
    let joined = tool.replace('_', "");
    known.into_iter().find(|name| name.eq_ignore_ascii_case(&joined)).unwrap_or(tool)
}

impl Hooks {
    /// `names` are what a matcher may fit. With none, matchers do not count.
    async fn run(
        &self,
        moment: &str,
        names: &[&str],
        agent: &str,
        input: Value,
        ctx: &Context,
    ) -> Result<Verdict> {
        let fits = |hook: &&Hook| {
            hook.moment == moment && (names.is_empty() || names.iter().any(|name| hook.fits(name)))
        };
        let hooks: Vec<_> = self.all.iter().filter(fits).collect();
        if hooks.is_empty() {
            return Ok(Verdict::default());
        }
        let log = ctx.log(agent);
        let verdict = run::all(&hooks, input, &log.state().await?, ctx).await?;
        if !verdict.halt.is_empty() {
            let text = format!("a hook ends the turn: {}", verdict.halt.join("; "));
            log.append(&Notice { text }).await?;
            let cancel = Cancel { agent: agent.into(), by: Canceller { kind: "hook".into() } };
            ctx.root().call(&cancel).await?;
        }
        Ok(verdict)
    }

    async fn at_tool(
        &self,
        moment: &str,
        call: &Invoke,
        mut input: Value,
        ctx: &Context,
    ) -> Result<Verdict> {
        let mut common = common_name(&call.name);
        let mut arguments = call.arguments.clone();
        // What is typed in a terminal is a command too, and must not get past a hook for the shell.
        if call.name == "terminal_send" {
            common = "Bash";
            arguments["command"] = call.arguments["text"].clone();
        }
        input["tool_name"] = json!(common);
        input["tool_input"] = arguments;
        input["tool_use_id"] = json!(call.call_id);
        input["dsh_tool_name"] = json!(call.name);
        self.run(moment, &[&call.name, common], &call.agent, input, ctx).await
    }

    fn remembered(&self, call: &Invoke) -> Option<Verdict> {
        let judged = self.judged.borrow();
        let (_, verdict) = judged.iter().rfind(|(other, _)| is_same_call(other, call))?;
        Some(verdict.clone())
    }

    async fn before_tool(&self, call: &Invoke, ctx: &Context) -> Result<Verdict> {
        let verdict = self.at_tool("PreToolUse", call, json!({}), ctx).await?;
        for text in &verdict.context {
            let send = SendMessage {
                agent: call.agent.clone(),
                message: Message::from_plugin(ctx.plugin(), text),
                queue: Queue::NextStep,
                wake: false,
            };
            ctx.call(&send).await?;
        }
        let mut judged = self.judged.borrow_mut();
        judged.push_back((call.clone(), verdict.clone()));
        if judged.len() > REMEMBERED_CALLS {
            judged.pop_front();
        }
        Ok(verdict)
    }

    async fn at_prompt(
        &self,
        mut step: Received<PreStep>,
        next: Next<PreStep>,
    ) -> Result<Received<Option<Vec<Message>>>> {
        let prompts: Vec<_> =
            step.messages.iter().filter(|it| it.source.kind == "user").map(Message::text).collect();
        if prompts.is_empty() || next.log(&step.agent).state().await?.depth > 0 {
            return next.run(&step).await;
        }
        let mut context = Vec::new();
        let opened = self.fresh.borrow_mut().extract_if(.., |id| *id == step.agent).count() > 0;
        if opened || (step.at.turn, step.at.step) == (1, 1) {
            let source = if step.at.turn == 1 { "startup" } else { "resume" };
            let input = json!({ "source": source });
            context = self.run("SessionStart", &[source], &step.agent, input, &next).await?.context;
        }
        for prompt in prompts {
            let input = json!({ "prompt": prompt });
            let verdict = self.run("UserPromptSubmit", &[], &step.agent, input, &next).await?;
            if !verdict.block.is_empty() {
                let text = format!("a hook refused the prompt: {}", verdict.block.join("; "));
                next.log(&step.agent).append(&Notice { text }).await?;
                return Ok(None.into());
            }
            context.extend(verdict.context);
        }
        for text in context {
            step.messages.push(Message::from_plugin(next.plugin(), text));
        }
        next.run(&step).await
    }

    async fn at_stop(
        &self,
        TurnStopping { agent, at }: TurnStopping,
        ctx: &Context,
    ) -> Result<Option<Message>> {
        let log = ctx.log(&agent);
        let count = match log.latest::<Continued>().await? {
            Some(continued) if continued.turn == at.turn => continued.count,
            _ => 0,
        };
        let moment = if log.state().await?.depth == 0 { "Stop" } else { "SubagentStop" };
        let verdict =
            self.run(moment, &[], &agent, json!({ "stop_hook_active": count > 0 }), ctx).await?;
        if verdict.block.is_empty() {
            return Ok(None);
        }
        if count == MAX_CONTINUATIONS {
            let text = format!("a stop hook still objects after {count} tries");
            log.append(&Notice { text }).await?;
            return Ok(None);
        }
        log.append(&Continued { turn: at.turn, count: count + 1 }).await?;
        let text = format!("A hook objects to stopping:\n{}", verdict.block.join("\n"));
        Ok(Some(Message::from_plugin(ctx.plugin(), text)))
    }
}
