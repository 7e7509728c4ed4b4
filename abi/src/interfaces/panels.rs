//! What a plugin adds to the web interface. Both are Markdown, so a plugin cannot run code in the page.

use crate::service;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Gives a page of its own. The member is its title. It is asked again whenever something happens.
#[derive(Serialize, Deserialize)]
pub struct Panel {
    /// The session that the person last looked at.
    pub session: Option<String>,
}

service!(Panel = "web/panel/" -> String);

/// Gives what stands for a call's result. The member is the tool's name.
#[derive(Serialize, Deserialize)]
pub struct Card {
    /// The call's arguments.
    pub arguments: Value,
    /// What the model got.
    pub text: String,
}

service!(Card = "web/card/" -> String);
