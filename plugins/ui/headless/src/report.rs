//! What the person sees of the run.

use crate::output::Output;
use dsh_abi::agents::Status;
use dsh_abi::approval::{Decided, Decision};
use dsh_abi::host::Reloaded;
use dsh_abi::log::*;
use dsh_abi::session::Appended;
use dsh_abi::{Result, code, transcript};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub output: Output,
    json: bool,
    pub linger_ms: u64,
    /// The latest turn has completed.
    pub answered: bool,
    pub agent: Option<String>,
    /// The events of opening the session, which come before its id is known.
    #[serde(skip)]
    early: Vec<(String, Vec<Record>)>,
    /// The turn's last text from the model.
    answer: String,
    end: Option<EndReason>,
    /// The permissions that were asked for, with nobody to answer.
    unanswered: BTreeSet<String>,
    exit_code: Option<u8>,
}

impl Run {
    pub fn new(output: Output, json: bool, linger_ms: u64) -> Self {
        Self {
            output,
            json,
            linger_ms,
            answered: false,
            agent: None,
            early: Vec::new(),
            answer: String::new(),
            end: None,
            unanswered: BTreeSet::new(),
            exit_code: None,
        }
    }

    pub fn follow(&mut self, agent: &str) -> Result<()> {
        self.agent = Some(agent.into());
        for (session, events) in std::mem::take(&mut self.early) {
            self.show(Appended { session, events })?;
        }
        Ok(())
    }

    pub fn show(&mut self, Appended { session, events }: Appended) -> Result<()> {
        let Some(agent) = &self.agent else {
            self.early.push((session, events));
            return Ok(());
        };
        let is_own = *agent == session;
        for event in &events {
            if is_own {
                self.show_own(event)?;
            } else {
                self.show_child(&session, event)?;
            }
        }
        Ok(())
    }

    fn show_own(&mut self, event: &Record) -> Result<()> {
        if let Some(line) = transcript::progress(event)? {
            self.output.say(line);
        }
        if let Some(reply) = event.read::<AssistantMessage>()? {
            let text = reply.message.text();
            if !text.trim().is_empty() {
                self.answer = text;
            }
        }
        self.note_refusal(event)?;
        if event.kind == TurnStart::TYPE {
            self.print_answer();
            self.answered = false;
        }
        if let Some(end) = event.read::<TurnEnd>()? {
            self.end = Some(end.reason);
        }
        if self.json {
            self.output.print(event.to_line()?);
        }
        Ok(())
    }

    fn show_child(&mut self, session: &str, event: &Record) -> Result<()> {
        if let Some(lines) = transcript::progress(event)?
            && event.kind != Reloaded::TYPE
        {
            for line in lines.lines() {
                self.output.say(format!("  {session:.4}| {line}"));
            }
        }
        self.note_refusal(event)
    }

    fn note_refusal(&mut self, event: &Record) -> Result<()> {
        if let Some(decided) = event.read::<Decided>()?
            && decided.outcome == Decision::Unavailable
        {
            self.unanswered.insert(decided.permission);
        }
        Ok(())
    }

    pub fn say(&mut self, line: String) -> Result<()> {
        self.output.say(line);
        Ok(())
    }

    /// Only a whole answer is printed, so a retry never repeats text.
    fn print_answer(&mut self) {
        let answer = std::mem::take(&mut self.answer);
        let is_whole = matches!(self.end, Some(EndReason::Completed | EndReason::MaxTokens));
        if !is_whole || self.json || answer.is_empty() {
            return;
        }
        let text = if self.output.is_terminal() { transcript::plain(&answer) } else { answer };
        self.output.print(text);
    }

    pub fn finish(&mut self, status: Status) -> Result<()> {
        if status.running || self.agent.as_ref() != Some(&status.agent) {
            return Ok(());
        }
        if let Some(error) = status.fault {
            self.end = Some(EndReason::Error { error });
        }
        self.print_answer();
        self.answered = self.end == Some(EndReason::Completed);
        if !self.answered {
            self.close();
        }
        Ok(())
    }

    /// Ends a run that has its answer, with these jobs still running.
    pub fn conclude(&mut self, left: &str) -> Result<()> {
        if self.answered && !left.is_empty() {
            self.output.say(format!("* ending {left}"));
        }
        self.give_up()
    }

    /// Waits for no further turn.
    pub fn give_up(&mut self) -> Result<()> {
        if std::mem::take(&mut self.answered) {
            self.close();
        }
        Ok(())
    }

    fn close(&mut self) {
        if self.exit_code.is_some() {
            return;
        }
        let Some(agent) = &self.agent else { return };
        let resume = format!("dsh-host headless --resume {agent}");
        let end = self.end.take().unwrap_or(EndReason::Interrupted);
        let exit_code = match &end {
            EndReason::Completed if self.unanswered.is_empty() => 0,
            EndReason::Completed => 3,
            EndReason::Error { error } if error.is(code::USAGE) => 2,
            EndReason::Blocked => 3,
            EndReason::Aborted { .. } | EndReason::Interrupted => 130,
            EndReason::Error { .. } | EndReason::MaxTokens => 1,
        };
        if let Some(trouble) = transcript::trouble(&end) {
            self.output.say(format!("dsh-host: {trouble}\nTo go on from here: {resume}"));
        }
        if !self.unanswered.is_empty() {
            let quoted =
                |permission: &String| format!(" --allow '{}'", permission.replace('\'', "'\\''"));
            let flags = transcript::plain(&self.unanswered.iter().map(quoted).collect::<String>());

            self.output.say(format!(
                "dsh-host: nobody could give an approval, so it was refused. To permit it: {resume}{flags}"
            ));
        }
        self.exit_code = Some(exit_code);
    }

    /// Known once the turn has ended and all has been written.
    pub fn exit_code(&self) -> Option<u8> {
        let code = self.exit_code?;
        if self.output.blocked_on().is_some() {
            return None;
        }
        Some(if self.output.failed { 1 } else { code })
    }
}
