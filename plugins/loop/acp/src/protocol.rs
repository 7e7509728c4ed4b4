//! What the product sends, as far as the loop reads it. Other fields are passed over.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InitializeResponse {
    /// A number, though drafts of the protocol had a string.
    #[serde(default)]
    pub protocol_version: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSessionResponse {
    pub session_id: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PromptResponse {
    pub stop_reason: String,
}

#[derive(Deserialize)]
pub struct SessionNotification {
    pub update: SessionUpdate,
}

#[derive(Deserialize)]
#[serde(tag = "sessionUpdate", rename_all = "snake_case")]
pub enum SessionUpdate {
    AgentMessageChunk { content: Content },
    ToolCall(ToolCall),
    ToolCallUpdate(ToolCall),
}

#[derive(Deserialize)]
pub struct Content {
    /// Empty for a picture and the like.
    #[serde(default)]
    pub text: String,
}

/// Each message about a call has only the fields that are new.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolCall {
    pub tool_call_id: String,
    pub title: Option<String>,
    pub kind: Option<String>,
    /// The tool's arguments.
    pub raw_input: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PermissionRequest {
    pub tool_call: ToolCall,
    pub options: Vec<PermissionOption>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PermissionOption {
    pub option_id: String,
    /// Such as `allow_once` or `reject_once`.
    pub kind: String,
}
