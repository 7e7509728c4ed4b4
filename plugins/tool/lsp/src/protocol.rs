//! The parts of the Language Server Protocol that the tool uses.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Both numbers count from 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    /// In UTF-16 units.
    pub character: u32,
}

#[derive(Deserialize)]
pub struct Range {
    pub start: Position,
}

/// A `Location` or a `LocationLink`.
#[derive(Deserialize)]
pub struct Location {
    #[serde(alias = "targetUri")]
    pub uri: String,
    #[serde(alias = "targetSelectionRange")]
    pub range: Range,
}

#[derive(Deserialize)]
pub struct Hover {
    pub contents: HoverContents,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum HoverContents {
    Plain(String),
    Parts(Vec<HoverContents>),
    Marked {
        #[serde(default)]
        value: String,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TextDocumentItem<'a> {
    pub uri: &'a str,
    pub language_id: &'a str,
    pub version: u32,
    pub text: &'a str,
}

#[derive(Clone, Copy, Serialize)]
pub struct TextDocumentIdentifier<'a> {
    pub uri: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PositionParams<'a> {
    pub text_document: TextDocumentIdentifier<'a>,
    pub position: Position,
    /// Only for references.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<ReferenceContext>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReferenceContext {
    pub include_declaration: bool,
}

#[derive(Serialize)]
pub struct FileEvent {
    pub uri: String,
    /// One of the constants below.
    #[serde(rename = "type")]
    pub kind: u8,
}

impl FileEvent {
    pub const CREATED: u8 = 1;
    pub const CHANGED: u8 = 2;
    pub const DELETED: u8 = 3;
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ProgressParams {
    /// A number or a string that names the piece of work.
    pub token: Value,
    pub value: Progress,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// `begin`, `report` or `end`.
    pub kind: String,
}

/// An extension of rust-analyzer's.
#[derive(Default, Deserialize)]
pub struct ServerStatusParams {
    /// It has no work left.
    pub quiescent: bool,
}

#[derive(Default, Deserialize)]
pub struct ConfigurationParams {
    /// The settings that the server asks for.
    pub items: Vec<Value>,
}
