//! What happened the first time, and how far the replay has come.

use dsh_abi::budget::{CompactionRequested, Limits};
use dsh_abi::log::*;
use dsh_abi::message::{Block, Chunk, Finish, Message, Role, text_of};
use dsh_abi::models::{Reply, SideExchange};
use dsh_abi::session::SessionHeader;
use dsh_abi::tools::Output;
use dsh_abi::world::SandboxMode;
use dsh_abi::{Error, Result, ResultExt, bail};
use serde_json::Value;
use std::collections::VecDeque;
use std::path::Path;

/// What the person had chosen for the session by then.
#[derive(Clone, Default)]
pub struct Choices {
    pub read_only: bool,
    pub limits: Limits,
}

/// A message of the recording.
struct Recorded {
    at: Position,
    choices: Choices,
    message: Message,
    event: Record,
    finish: Finish,
}

#[derive(Default)]
pub struct Recording {
    messages: Vec<Recorded>,
    side_replies: VecDeque<Reply>,
    /// The turns that were cut short, and so may be here too.
    unfinished: Vec<u32>,
    /// The steps that began with a compaction that the person had asked for.
    compactions: Vec<Position>,
    /// How many messages have come again so far.
    matched: usize,
    /// The recorded turn that is being played.
    turn: u32,
    /// The report of the first one.
    pub difference: Option<String>,
}

impl Recording {
    /// The recorded workspace's path becomes the new one wherever it stands.
    pub fn read(path: &Path, workspace: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).context(|| path.display())?;

        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let mut recording = Self::default();
        let old = SessionHeader::parse(lines.next().unwrap_or_default())?.cwd;
        let moved = old.parent().map(|_| (escaped(&old), escaped(workspace)));
        let mut at = Position::default();
        let mut choices = Choices::default();
        let mut finish = Finish::Stop;
        let mut compaction_requested = false;
        for (line, seq) in lines.zip(0..) {
            let line = match &moved {
                Some((old, new)) => line.replace(old, new),
                None => line.into(),
            };
            let event = Record::parse(&line, seq)?;
            if let Some(start) = event.read::<StepStart>()? {
                at = start.at;
            }
            if let Some(limits) = event.read()? {
                choices.limits = limits;
            }
            if let Some(chosen) = event.read::<SandboxChosen>()? {
                choices.read_only = chosen.mode == SandboxMode::ReadOnly;
            }
            if let Some(AssistantChunk { chunk: Chunk::Finish { reason }, .. }) = event.read()? {
                finish = reason;
            }
            compaction_requested |= event.kind == CompactionRequested::TYPE;
            if event.kind == "compaction/start" && std::mem::take(&mut compaction_requested) {
                recording.compactions.push(at);
            }
            if let Some(exchange) = event.read::<SideExchange>()? {
                recording.side_replies.push_back(exchange.reply);
            }
            if let Some(start) = event.read::<TurnStart>()? {
                recording.unfinished.push(start.turn);
            }
            if let Ok(Some(TurnEnd { reason: EndReason::Completed, .. })) = event.read() {
                recording.unfinished.pop();
            }
            if let Some(message) = event.message()?
                && event.mask().is_none()
            {
                let finish =
                    if finish == Finish::MaxTokens { Finish::MaxTokens } else { Finish::Stop };
                recording.messages.push(Recorded {
                    at,
                    choices: choices.clone(),
                    message,
                    event,
                    finish,
                });
            }
        }
        Ok(recording)
    }

    /// What came from outside the loop: the words of the person, and the results of background work.
    fn typed(&self) -> impl Iterator<Item = &Recorded> {
        self.messages
            .iter()
            .filter(|recorded| ["user", "background"].contains(&&*recorded.message.source.kind))
    }

    /// The first thing that the person said in each turn.
    pub fn tasks(&self) -> Vec<(Message, Choices)> {
        let typed: Vec<_> = self.typed().collect();
        typed
            .chunk_by(|a, b| a.at.turn == b.at.turn)
            .map(|turn| (turn[0].message.clone(), turn[0].choices.clone()))
            .collect()
    }

    /// What else they said before this step.
    pub fn steering(&self, at: Position) -> Vec<Message> {
        let later = self.typed().filter(|recorded| recorded.at.turn == self.turn).skip(1);
        later
            .filter(|recorded| recorded.at.step == at.step)
            .map(|recorded| recorded.message.clone())
            .collect()
    }

    pub fn compacts(&self, at: Position) -> bool {
        self.compactions.iter().any(|it| it.turn == self.turn && it.step == at.step)
    }

    /// The message that should come next, if this turn has one left.
    fn expected(&self) -> Option<&Recorded> {
        self.messages.get(self.matched).filter(|recorded| recorded.at.turn == self.turn)
    }

    pub fn reply(&mut self, side: bool) -> Result<Reply> {
        if self.difference.is_none() {
            if side && let Some(reply) = self.side_replies.pop_front() {
                return Ok(reply);
            }
            match self.expected() {
                Some(Recorded { message, event, finish, .. })
                    if message.role == Role::Assistant && !side =>
                {
                    let usage = event.payload::<AssistantMessage>()?.usage;
                    return Ok(Reply { message: message.clone(), finish: finish.clone(), usage });
                }
                None if self.unfinished.contains(&self.turn) => {}
                _ if side => self.differ("a side request to the model"),
                _ => self.differ("a request to the model"),
            }
        }
        bail!("the recording has no reply for this request")
    }

    pub fn result(&self, call_id: &str) -> Option<Result<Output>> {
        let recorded = self.messages[self.matched..]
            .iter()
            .find(|recorded| recorded.message.answer().is_some_and(|(id, _)| id == call_id))?;
        let ToolResult { error, meta, .. } = recorded.event.payload().ok()?;
        let content = recorded.message.answer()?.1.to_vec();
        let Some(error) = error else { return Some(Ok(Output { content, meta })) };
        let text = text_of(&content);
        Some(Err(Error::new(&error.code, text.strip_prefix("Error: ").unwrap_or(&text))))
    }

    pub fn compare(&mut self, event: &Record) -> Result<()> {
        if event.kind == TurnStart::TYPE {
            self.turn = self.messages.get(self.matched).map_or(0, |recorded| recorded.at.turn);
        }
        if let Some(message) = event.message()?
            && event.mask().is_none()
            && self.difference.is_none()
        {
            match self.expected() {
                Some(recorded) if recorded.message.content == message.content => self.matched += 1,
                _ => self.differ(&render(&message)),
            }
        }
        Ok(())
    }

    fn differ(&mut self, replayed: &str) {
        let recorded = match self.expected() {
            Some(expected) => render(&expected.message),
            None => "the end of the turn".into(),
        };
        let nearest = self.messages.get(self.matched).or(self.messages.last());
        let Position { turn, step } = nearest.map(|it| it.at).unwrap_or_default();
        let same_lines = recorded.lines().zip(replayed.lines()).take_while(|(a, b)| a == b).count();
        let first_shown = same_lines.saturating_sub(1);
        let number = self.matched + 1;
        self.difference = Some(format!(
            "The first difference is at message {number}, in turn {turn}, step {step}.\n  recorded:{}\n  replayed:{}",
            excerpt(&recorded, first_shown),
            excerpt(replayed, first_shown)
        ));
    }

    pub fn verdict(&self) -> Result<String, String> {
        let matched = self.matched;
        let all = self.messages.len();
        if let Some(difference) = &self.difference {
            return Err(difference.clone());
        }
        if let Some(next) = self.messages.get(matched) {
            return Err(format!(
                "The recording is not used up: {matched} of {all} messages. Next would be:\n{:.2000}",
                render(&next.message)
            ));
        }
        let left = self.side_replies.len();
        if left > 0 {
            return Err(format!("The recording is not used up: {left} side requests are left."));
        }
        Ok(format!("All {all} messages are the same."))
    }
}

fn render(message: &Message) -> String {
    let block = |block: &Block| match block {
        Block::Text { text } | Block::Reasoning { text } => text.clone(),
        Block::ToolCall(call) => format!("call {} {}", call.name, call.arguments),
        Block::ToolResult { content, .. } => text_of(content),
        Block::Image(_) => "[image]".into(),
        Block::Unknown(_) => String::new(),
    };
    message.content.iter().map(block).collect::<Vec<_>>().join("\n")
}

/// As it stands inside a JSON string.
fn escaped(path: &Path) -> String {
    Value::from(path.to_string_lossy()).to_string().trim_matches('"').to_owned()
}

fn excerpt(text: &str, first_line: usize) -> String {
    text.lines().skip(first_line).take(8).map(|line| format!("\n    {line:.300}")).collect()
}
