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

struct Said {
    at: Position,
    choices: Choices,
    message: Message,
    event: Record,
    finish: Finish,
}

#[derive(Default)]
pub struct Recording {
    said: Vec<Said>,
    side_replies: VecDeque<Reply>,
    /// The turns that were cut short, and so may be here too.
    unfinished: Vec<u32>,
    /// The steps that began with a compaction that the person had asked for.
    compactions: Vec<Position>,
    matched: usize,
    /// The recorded turn that is being played.
    turn: u32,
    pub difference: Option<String>,
}

impl Recording {
    /// The recorded workspace's path becomes the new one wherever it stands.
    pub fn read(path: &Path, workspace: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).context(|| path.display())?;
        let escaped = |path: &Path| {
            Value::from(path.to_string_lossy()).to_string().trim_matches('"').to_owned()
        };
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let mut recording = Self::default();
        let old = SessionHeader::parse(lines.next().unwrap_or_default())?.cwd;
        let moved = old.parent().map(|_| (escaped(&old), escaped(workspace)));
        let mut at = Position::default();
        let mut choices = Choices::default();
        let mut finish = Finish::Stop;
        let mut compaction_requested = false;
        for (line, seq) in lines.zip(0..) {
            let line =
                moved.as_ref().map_or_else(|| line.into(), |(old, new)| line.replace(old, new));
            let event = Record::parse(&line, seq)?;
            at = event.read::<StepStart>()?.map_or(at, |start| start.at);
            choices.limits = event.read()?.unwrap_or(choices.limits);
            choices.read_only = event
                .read::<SandboxChosen>()?
                .map_or(choices.read_only, |chosen| chosen.mode == SandboxMode::ReadOnly);
            if let Some(AssistantChunk { chunk: Chunk::Finish { reason }, .. }) = event.read()? {
                finish = reason;
            }
            compaction_requested |= event.kind == CompactionRequested::TYPE;
            if event.kind == "compaction/start" && std::mem::take(&mut compaction_requested) {
                recording.compactions.push(at);
            }
            recording
                .side_replies
                .extend(event.read::<SideExchange>()?.map(|exchange| exchange.reply));
            recording.unfinished.extend(event.read::<TurnStart>()?.map(|start| start.turn));
            recording.unfinished.pop_if(|_| {
                event
                    .read::<TurnEnd>()
                    .is_ok_and(|end| end.is_some_and(|end| end.reason == EndReason::Completed))
            });
            if let Some(message) = event.message()?.filter(|_| event.mask().is_none()) {
                let finish =
                    if finish == Finish::MaxTokens { Finish::MaxTokens } else { Finish::Stop };
                recording.said.push(Said { at, choices: choices.clone(), message, event, finish });
            }
        }
        Ok(recording)
    }

    /// What came from outside the loop: the words of the person, and the results of background work.
    fn typed(&self) -> impl Iterator<Item = &Said> {
        self.said.iter().filter(|said| ["user", "background"].contains(&&*said.message.source.kind))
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
        let later = self.typed().filter(|said| said.at.turn == self.turn).skip(1);
        later.filter(|said| said.at.step == at.step).map(|said| said.message.clone()).collect()
    }

    pub fn compacts(&self, at: Position) -> bool {
        self.compactions.iter().any(|it| it.turn == self.turn && it.step == at.step)
    }

    pub fn reply(&mut self, side: bool) -> Result<Reply> {
        let next = self.said.get(self.matched).filter(|said| said.at.turn == self.turn);
        if self.difference.is_none() {
            if let Some(reply) = side.then(|| self.side_replies.pop_front()).flatten() {
                return Ok(reply);
            }
            match next {
                Some(Said { message, event, finish, .. })
                    if message.role == Role::Assistant && !side =>
                {
                    let usage = event.payload::<AssistantMessage>()?.usage;
                    return Ok(Reply { message: message.clone(), finish: finish.clone(), usage });
                }
                None if self.unfinished.contains(&self.turn) => {}
                _ => self.differ(if side {
                    "a side request to the model"
                } else {
                    "a request to the model"
                }),
            }
        }
        bail!("the recording has no reply for this request")
    }

    pub fn result(&self, call_id: &str) -> Option<Result<Output>> {
        let said = self.said[self.matched..]
            .iter()
            .find(|said| said.message.answer().is_some_and(|(id, _)| id == call_id))?;
        let ToolResult { error, meta, .. } = said.event.payload().ok()?;
        let content = said.message.answer()?.1.to_vec();
        Some(match error {
            Some(error) => Err(Error::new(
                &error.code,
                text_of(&content).strip_prefix("Error: ").unwrap_or(&text_of(&content)),
            )),
            None => Ok(Output { content, meta }),
        })
    }

    pub fn compare(&mut self, event: &Record) -> Result<()> {
        if event.kind == TurnStart::TYPE {
            self.turn = self.said.get(self.matched).map_or(0, |said| said.at.turn);
        }
        if let Some(message) =
            event.message()?.filter(|_| event.mask().is_none() && self.difference.is_none())
        {
            match self.said.get(self.matched).filter(|said| said.at.turn == self.turn) {
                Some(said) if said.message.content == message.content => self.matched += 1,
                _ => self.differ(&render(&message)),
            }
        }
        Ok(())
    }

    fn differ(&mut self, replayed: &str) {
        let next = self.said.get(self.matched);
        let recorded = next
            .filter(|said| said.at.turn == self.turn)
            .map_or("the end of the turn".into(), |said| render(&said.message));
        let Position { turn, step } =
            next.or(self.said.last()).map(|said| said.at).unwrap_or_default();
        let same = recorded
            .lines()
            .zip(replayed.lines())
            .take_while(|(a, b)| a == b)
            .count()
            .saturating_sub(1);
        let shown = |text: &str| {
            text.lines()
                .skip(same)
                .take(8)
                .map(|line| format!("\n    {line:.300}"))
                .collect::<String>()
        };
        let number = self.matched + 1;
        self.difference = Some(format!(
            "The first difference is at message {number}, in turn {turn}, step {step}.\n  recorded:{}\n  replayed:{}",
            shown(&recorded),
            shown(replayed)
        ));
    }

    pub fn verdict(&self) -> Result<String, String> {
        let matched = self.matched;
        let all = self.said.len();
        match (&self.difference, self.said.get(matched)) {
            (Some(difference), _) => Err(difference.clone()),
            (None, Some(next)) => Err(format!(
                "The recording is not used up: {matched} of {all} messages. Next would be:\n{:.2000}",
                render(&next.message)
            )),
            (None, None) if !self.side_replies.is_empty() => Err(format!(
                "The recording is not used up: {} side requests are left.",
                self.side_replies.len()
            )),
            (None, None) => Ok(format!("All {all} messages are the same.")),
        }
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
