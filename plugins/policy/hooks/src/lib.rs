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
        this.fresh.borrow_mut().extend(agent.parent.is_none().then_some(agent.id));
        Ok(())
    });
    let this = hooks.clone();
    ctx.listen(async move |PreExecute(call), ctx| {
        let ask = |reason| Ask { permission: format!("hook:{}", call.name), reason: Some(reason) };
        Ok(this.before(&call, &ctx).await?.ask.into_iter().map(ask).collect())
    });
    let this = hooks.clone();
    ctx.guard(async move |call, ctx| {
        let known = this
            .judged
            .borrow()
            .iter()
            .rfind(|(judged, _)| same(judged, &call))
            .map(|it| it.1.clone());
        let verdict = match known {
            Some(verdict) => verdict,
            None => this.before(&call, &ctx).await?,
        };
        Ok((!verdict.block.is_empty()).then(|| Deny { reason: verdict.block.join("; ") }))
    })?;
    let this = hooks.clone();
    ctx.intercept(async move |after: Received<PostExecute>, next| {
        let mut output = next.run(&after).await?;
        let response = json!({ "output": text_of(&output.content), "meta": output.meta });
        let verdict = this
            .at_tool("PostToolUse", &after.call, json!({ "tool_response": response }), &next)
            .await?;
        let added = verdict.block.into_iter().chain(verdict.context);
        output.content.extend(added.map(|text| Block::Text { text: format!("\n[hook] {text}") }));
        Ok(output)
    });
    let this = hooks.clone();
    ctx.intercept(async move |step, next| this.at_prompt(step, next).await);
    ctx.listen(async move |stopping, ctx| hooks.at_stop(stopping, &ctx).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

fn same(a: &Invoke, b: &Invoke) -> bool {
    (&a.agent, &a.call_id, &a.name, &a.arguments) == (&b.agent, &b.call_id, &b.name, &b.arguments)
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
    match tool {
        "subagent" | "subagent_fork" => "Agent",
        _ => known
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(&tool.replace('_', "")))
            .unwrap_or(tool),
    }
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
        let verdict = run::all(&hooks, input, &ctx.log(agent).state().await?, ctx).await?;
        if !verdict.halt.is_empty() {
            ctx.log(agent)
                .append(&Notice {
                    text: format!("a hook ends the turn: {}", verdict.halt.join("; ")),
                })
                .await?;
            ctx.root()
                .call(&Cancel { agent: agent.into(), by: Canceller { kind: "hook".into() } })
                .await?;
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

    async fn before(&self, call: &Invoke, ctx: &Context) -> Result<Verdict> {
        let verdict = self.at_tool("PreToolUse", call, json!({}), ctx).await?;
        for text in &verdict.context {
            let message = Message::from_plugin(ctx.plugin(), text);
            ctx.call(&SendMessage {
                agent: call.agent.clone(),
                message,
                queue: Queue::NextStep,
                wake: false,
            })
            .await?;
        }
        let mut judged = self.judged.borrow_mut();
        judged.push_back((call.clone(), verdict.clone()));
        let surplus = judged.len().saturating_sub(REMEMBERED_CALLS);
        judged.drain(..surplus);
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
            context = self
                .run("SessionStart", &[source], &step.agent, json!({ "source": source }), &next)
                .await?
                .context;
        }
        for prompt in prompts {
            let verdict = self
                .run("UserPromptSubmit", &[], &step.agent, json!({ "prompt": prompt }), &next)
                .await?;
            if !verdict.block.is_empty() {
                let text = format!("a hook refused the prompt: {}", verdict.block.join("; "));
                return next.log(&step.agent).append(&Notice { text }).await.map(|()| None.into());
            }
            context.extend(verdict.context);
        }
        step.messages
            .extend(context.into_iter().map(|text| Message::from_plugin(next.plugin(), text)));
        next.run(&step).await
    }

    async fn at_stop(
        &self,
        TurnStopping { agent, at }: TurnStopping,
        ctx: &Context,
    ) -> Result<Option<Message>> {
        let log = ctx.log(&agent);
        let count = log
            .latest::<Continued>()
            .await?
            .filter(|it| it.turn == at.turn)
            .map_or(0, |it| it.count);
        let moment = if log.state().await?.depth == 0 { "Stop" } else { "SubagentStop" };
        let verdict =
            self.run(moment, &[], &agent, json!({ "stop_hook_active": count > 0 }), ctx).await?;
        if verdict.block.is_empty() {
            return Ok(None);
        }
        if count == MAX_CONTINUATIONS {
            return log
                .append(&Notice { text: format!("a stop hook still objects after {count} tries") })
                .await
                .map(|()| None);
        }
        log.append(&Continued { turn: at.turn, count: count + 1 }).await?;
        Ok(Some(Message::from_plugin(
            ctx.plugin(),
            format!("A hook objects to stopping:\n{}", verdict.block.join("\n")),
        )))
    }
}
