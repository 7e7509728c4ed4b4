//! What every page is told.

use crate::items::Item;
use dsh_abi::Result;
use dsh_abi::approval::Granted;
use dsh_abi::feed::Update;
use dsh_abi::log::*;
use serde_json::json;
use std::sync::Arc;
use tokio::sync::broadcast::Sender;

/// After one of these, a session looks different at a glance.
const OVERVIEW: [&str; 5] =
    [Granted::TYPE, InboxSpliced::TYPE, StepEnd::TYPE, SandboxChosen::TYPE, ModelChosen::TYPE];

pub fn pass_on(update: Update, pages: &Sender<Arc<str>>) -> Result<()> {
    if pages.receiver_count() == 0 {
        return Ok(());
    }
    let message = match update {
        Update::Event { session_id, event } => match Item::of(&event)? {
            Some(item) => {
                json!({ "type": "item", "sessionId": session_id, "item": item.rendered() })
            }
            None if OVERVIEW.contains(&&*event.kind) => {
                json!({ "type": "overview", "sessionId": session_id })
            }
            None => return Ok(()),
        },
        Update::Output { session_id, call_id, tail } => {
            json!({ "type": "output", "sessionId": session_id, "callId": call_id, "tail": tail })
        }
        Update::Status { session_id, error, .. } => {
            json!({ "type": "status", "sessionId": session_id, "error": error })
        }
        Update::SubagentStarted { .. } | Update::SubagentFinished { .. } => {
            json!({ "type": "status" })
        }
        Update::Approval { .. } | Update::Questions { .. } | Update::Settled { .. } => {
            json!({ "type": "requests" })
        }
        Update::Reloaded { reload } => json!({ "type": "reloaded", "reload": reload }),
    };
    let _ = pages.send(message.to_string().into());
    Ok(())
}
