//! What the person sees of the run.

use dsh_abi::agents::{Cancel, Status};
use dsh_abi::log::*;
use dsh_abi::session::Appended;
use dsh_abi::{Context, Descriptor, Result, code, transcript};
use serde::{Deserialize, Serialize};
use std::io::{self, ErrorKind, IsTerminal, Write};

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    stdout: Descriptor,
    json: bool,
    agent: Option<String>,
    /// The events of opening the session, which come before its id is known.
    #[serde(skip)]
    early: Vec<(String, Vec<Record>)>,
    /// The turn's last text from the model.
    answer: String,
    end: Option<EndReason>,
    /// Why standard output no longer takes anything.
    lost_output: Option<String>,
    pub exit_code: Option<u8>,
}

fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl Run {
    pub fn new(stdout: Descriptor, json: bool) -> Self {
        let (agent, early, answer, end, lost_output, exit_code) = Default::default();
        Self { stdout, json, agent, early, answer, end, lost_output, exit_code }
    }

    pub fn follow(&mut self, agent: &str, ctx: &Context) -> Result<()> {
        self.agent = Some(agent.into());
        let mut early = std::mem::take(&mut self.early).into_iter();
        early.try_for_each(|(session, events)| self.show(Appended { session, events }, ctx))
    }

    pub fn show(&mut self, Appended { session, events }: Appended, ctx: &Context) -> Result<()> {
        match &self.agent {
            Some(agent) if *agent == session => {}
            Some(_) => return Ok(()),
            None => return Ok(self.early.push((session, events))),
        }
        for event in &events {
            if let Some(line) = transcript::progress(event)? {
                say(&line);
            }
            if let Some(text) = event
                .read::<AssistantMessage>()?
                .map(|reply| reply.message.text())
                .filter(|it| !it.trim().is_empty())
            {
                self.answer = text;
            }
            if event.kind == TurnStart::TYPE {
                self.answer.clear();
            }
            self.end = event.read::<TurnEnd>()?.map(|end| end.reason).or(self.end.take());
            if self.json
                && self.lost_output.is_none()
                && !self.print(serde_json::to_string(event)?.replace(['\n', '\r'], " "))
            {
                let (cancel, root) = (
                    Cancel { agent: session.clone(), by: Canceller { kind: "user".into() } },
                    ctx.root(),
                );
                ctx.root().spawn("cancel the turn", async move { root.call(&cancel).await });
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, status: Status) -> Result<()> {
        if status.running || self.agent.as_ref() != Some(&status.agent) || self.exit_code.is_some()
        {
            return Ok(());
        }
        let end = status
            .fault
            .map(|error| EndReason::Error { error })
            .or(self.end.take())
            .unwrap_or(EndReason::Interrupted);
        // Only a whole answer is printed, so a retry never repeats text.
        if matches!(end, EndReason::Completed | EndReason::MaxTokens)
            && !self.json
            && !self.answer.is_empty()
        {
            let answer = std::mem::take(&mut self.answer);
            self.print(if self.stdout.is_terminal() { transcript::plain(&answer) } else { answer });
        }
        let mut exit_code = match &end {
            EndReason::Completed => 0,
            EndReason::Error { error } if error.is(code::USAGE) => 2,
            EndReason::Blocked => 3,
            EndReason::Aborted { .. } | EndReason::Interrupted => 130,
            EndReason::Error { .. } | EndReason::MaxTokens => 1,
        };
        if let Some(trouble) = transcript::trouble(&end) {
            say(&format!(
                "dsh-host: {trouble}\nTo go on from here: dsh-host headless --resume {}",
                status.agent
            ));
        }
        if let Some(cause) = self.lost_output.as_ref().filter(|cause| !cause.is_empty()) {
            say(&format!("dsh-host: cannot write to standard output: {cause}"));
            exit_code = 1;
        }
        self.exit_code = Some(exit_code);
        Ok(())
    }

    fn print(&mut self, mut text: String) -> bool {
        if !text.ends_with('\n') {
            text.push('\n');
        }
        if let Err(error) = (&*self.stdout).write_all(text.as_bytes()) {
            // A reader that has seen enough is no fault.
            self.lost_output = Some(if error.kind() == ErrorKind::BrokenPipe {
                String::new()
            } else {
                error.to_string()
            });
        }
        self.lost_output.is_none()
    }
}
