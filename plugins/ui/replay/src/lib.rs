//! Plays a recording as the person and as the model, and compares every message with it.

mod recording;

use dsh_abi::agents::{Open, PreStep, SendMessage, Status};
use dsh_abi::host::Main;
use dsh_abi::log::Queue;
use dsh_abi::message::{Block, Chunk};
use dsh_abi::models::{Generated, Request, Stream};
use dsh_abi::session::Appended;
use dsh_abi::tools::Dispatch;
use dsh_abi::{Call, Context, Handover, Next, Received, Result, bail, store, transcript};
use futures_channel::oneshot;
use recording::{Choices, Recording};
use schemars::JsonSchema;
use serde::Deserialize;
use std::cell::{Cell, RefCell};
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Config {
    /// A log, as plain JSON lines.
    recording: PathBuf,
    /// The folder to work in.
    workspace: PathBuf,
    /// Whether tools really run, in place of giving their recorded results.
    #[serde(default)]
    run_tools: bool,
}

struct Replay {
    config: Config,
    recording: RefCell<Recording>,
    /// Whether each request that has yet to reach the model is on the side, oldest first.
    sides: RefCell<Vec<bool>>,
    /// Wakes `main` when the turn has ended.
    idle: Cell<Option<oneshot::Sender<()>>>,
    has_begun: Cell<bool>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<Open>();
    let recording = Recording::read(&config.recording, &config.workspace)?.into();
    let (sides, idle, has_begun) = Default::default();
    let replay = Rc::clone(&ctx.stateful(Replay { config, recording, sides, idle, has_begun }));
    let this = replay.clone();
    ctx.listen(async move |Appended { events, .. }, _| {
        for event in &events {
            this.recording.borrow_mut().compare(event)?;
        }
        Ok(())
    });
    let this = replay.clone();
    ctx.listen(async move |status: Status, _| {
        if !status.running
            && let Some(idle) = this.idle.take()
        {
            let _ = idle.send(());
        }
        Ok(())
    });
    let this = replay.clone();
    ctx.intercept(async move |mut step: Received<PreStep>, next| {
        let steering = this.recording.borrow().steering(step.at);
        step.messages.extend(steering);
        if this.recording.borrow().compacts(step.at) {
            next.log(&step.agent).append(&dsh_abi::budget::CompactionRequested {}).await?;
        }
        next.run(&step).await
    });
    let this = replay.clone();
    ctx.intercept(async move |request: Received<Request>, next| {
        this.sides.borrow_mut().push(request.side.is_some());
        next.run(&request).await
    });
    let this = replay.clone();
    ctx.intercept(async move |_: Received<Stream>, next| this.answer(next).await);
    let this = replay.clone();
    ctx.intercept(async move |call: Received<Dispatch>, next| {
        if this.config.run_tools {
            return next.run(&call).await;
        }
        let recorded = this.recording.borrow().result(&call.0.call_id);
        match recorded {
            Some(result) => result.map(Into::into),
            None => next.run(&call).await,
        }
    });
    ctx.provide(async move |main, call| replay.main(main, call).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

/// A successor would hear the rest of the replay, and `main` would wait here for ever.
impl Handover for Replay {
    type Saved = ();

    async fn save(&self, _: &Context) -> Result<()> {
        if self.has_begun.get() {
            bail!("a replay that has begun cannot be handed over; run it again");
        }
        Ok(())
    }

    fn restore(&self, (): ()) -> Result<()> {
        Ok(())
    }
}

impl Replay {
    async fn main(&self, main: Main, call: Call<Main>) -> Result<u8> {
        self.has_begun.set(true);
        let agent =
            call.call(&Open { cwd: self.config.workspace.clone(), ..Open::default() }).await?.id;
        let tasks = self.recording.borrow().tasks();
        for (message, Choices { read_only, limits }) in tasks {
            if self.recording.borrow().difference.is_some() {
                break;
            }
            // A recording can narrow the sandbox, and never widen it.
            let mode =
                if read_only { dsh_abi::world::SandboxMode::ReadOnly } else { Default::default() };
            call.log(&agent).append(&dsh_abi::log::SandboxChosen { mode }).await?;
            call.log(&agent).append(&limits).await?;
            let (idle, ended) = oneshot::channel();
            self.idle.set(Some(idle));
            call.call(&SendMessage {
                agent: agent.clone(),
                message,
                queue: Queue::NextTurn,
                wake: true,
            })
            .await?;
            ended.await?;
        }
        call.call(&store::Delete { session: agent }).await?;
        let verdict = self.recording.borrow().verdict();
        let (Ok(text) | Err(text)) = &verdict;
        writeln!(&*main.stdout, "{}", transcript::plain(text))?;
        Ok(verdict.is_err().into())
    }

    async fn answer(&self, next: Next<Stream>) -> Result<Received<Generated>> {
        let side = self.sides.borrow_mut().remove(0);
        let reply = self.recording.borrow_mut().reply(side)?;
        for (index, block) in reply.message.content.into_iter().enumerate() {
            let chunk = match block {
                Block::Text { text } => Chunk::TextDelta { index, text },
                Block::Reasoning { text } => Chunk::ReasoningDelta { index, text },
                Block::ToolCall(call) => Chunk::ToolCallDelta {
                    index,
                    id: call.id,
                    name: Some(call.name),
                    arguments_delta: call.arguments,
                },
                _ => continue,
            };
            next.send(&chunk).await?;
        }
        if let Some(usage) = reply.usage {
            next.send(&Chunk::Usage { usage }).await?;
        }
        Ok(Generated { finish: reply.finish, ..Generated::default() }.into())
    }
}
