//! Questions that the agent puts to the person, and its list of things to do.

use crate::event;
use crate::log::LogEvent;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Puts questions. The answer has the chosen labels, or the person's own words, for each.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ask {
    /// The agent.
    pub agent: String,
    /// The same for every interface, and after a reload.
    pub id: String,
    /// The questions.
    pub questions: Vec<Question>,
}

event!(Ask = "questions/ask" -> Option<Vec<Vec<String>>>);

impl LogEvent for Ask {
    const TYPE: &'static str = "questions/asked";
}

/// One question.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Question {
    /// A name for it.
    pub id: String,
    /// The question.
    pub question: String,
    /// A short title.
    pub header: Option<String>,
    /// Answers to choose from.
    #[serde(default)]
    pub options: Vec<Choice>,
    /// Whether several may be chosen.
    #[serde(default)]
    pub multi_select: bool,
}

/// An answer that is offered.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Choice {
    /// The answer.
    pub label: String,
    /// What it means.
    pub description: Option<String>,
}

impl Question {
    /// The labels that a list of numbers stands for, or else the words themselves.
    pub fn interpret(&self, typed: &str) -> Vec<String> {
        let label =
            |number: &str| self.options.get(number.trim().parse::<usize>().ok()?.checked_sub(1)?);
        let chosen: Option<Vec<_>> =
            typed.split(',').map(|it| Some(label(it)?.label.clone())).collect();
        chosen
            .filter(|all| self.multi_select || all.len() == 1)
            .unwrap_or_else(|| vec![typed.into()])
    }
}

/// The agent's whole list, from here on.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Todos {
    /// The whole list.
    pub todos: Vec<Todo>,
}

impl LogEvent for Todos {
    const TYPE: &'static str = "todo/write";
}

/// One thing to do.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Todo {
    /// What.
    #[schemars(description = "")]
    pub content: String,
    /// How far it is.
    #[schemars(description = "")]
    pub status: Progress,
}

/// How far a thing is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "they would make the model's schema longer")]
pub enum Progress {
    Pending,
    InProgress,
    Completed,
}
