//! Reads an event as far as the fold needs it.

use dsh_abi::Result;
use dsh_abi::approval::{Granted, Standing};
use dsh_abi::budget::{Billed, used_by};
use dsh_abi::log::*;
use dsh_abi::message::{Chunk, Message, Usage};
use dsh_abi::models::{CallConfig, SideExchange};
use dsh_abi::session::{Delegated, SubagentPurpose, Underway, WorkingDirectory};
use dsh_abi::world::SandboxMode;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// What an event means, once it is known to be valid.
pub enum Change<'a> {
    TurnStart(u32),
    TurnEnd,
    StepStart(StepStart),
    StepEnd,
    Chunk(Chunk),
    Message(Box<Message>, &'a RawValue, Option<Usage>),
    Spent(BTreeMap<String, Usage>),
    Granted(Granted),
    Standing(Standing),
    Called(String),
    Header(CallConfig, Vec<String>),
    Splice(InboxSpliced),
    Mode(SandboxMode),
    Model(CallConfig),
    Delegated(Delegated),
    Described(String),
    Underway(Underway),
    Moved(WorkingDirectory),
    Other,
}

impl<'a> Change<'a> {
    pub fn of(event: &'a Record) -> Result<Self> {
        let message = |WithMessage { message, usage }| {
            Ok(Self::Message(serde_json::from_str(message.get())?, message, usage))
        };
        match event.kind.as_str() {
            TurnStart::TYPE => Ok(Self::TurnStart(event.payload::<TurnStart>()?.turn)),
            TurnEnd::TYPE => Ok(Self::TurnEnd),
            StepStart::TYPE => event.payload().map(Self::StepStart),
            StepEnd::TYPE => Ok(Self::StepEnd),
            AssistantChunk::TYPE => Ok(Self::Chunk(event.payload::<WithChunk>()?.chunk)),
            UserMessage::TYPE => message(WithMessage { message: &event.data, usage: None }),
            AssistantMessage::TYPE | ToolResult::TYPE => message(event.payload()?),
            ToolCalled::TYPE => Ok(Self::Called(event.payload::<WithCall>()?.call_id)),
            RequestHeader::TYPE => {
                let header = event.payload::<RequestHeader>()?.header;
                Ok(Self::Header(
                    header.config,
                    header.tools.into_iter().map(|tool| tool.name).collect(),
                ))
            }
            InboxSpliced::TYPE => event.payload().map(Self::Splice),
            SandboxChosen::TYPE => Ok(Self::Mode(event.payload::<SandboxChosen>()?.mode)),
            SideExchange::TYPE | Billed::TYPE => used_by(event).map(Self::Spent),
            ModelChosen::TYPE => event.payload().map(Self::Model),
            Delegated::TYPE => event.payload().map(Self::Delegated),
            SubagentPurpose::TYPE => {
                Ok(Self::Described(event.payload::<SubagentPurpose>()?.description))
            }
            Underway::TYPE => event.payload().map(Self::Underway),
            WorkingDirectory::TYPE => event.payload().map(Self::Moved),
            Granted::TYPE => event.payload().map(Self::Granted),
            Standing::TYPE => event.payload().map(Self::Standing),
            _ => Ok(Self::Other),
        }
    }
}

// The whole payloads of these frequent events have flattened fields, which serde reads twice.

#[derive(Deserialize)]
struct WithMessage<'a> {
    #[serde(borrow)]
    message: &'a RawValue,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct WithChunk {
    chunk: Chunk,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WithCall {
    call_id: String,
}
