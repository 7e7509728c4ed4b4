//! What the person is asked to choose: an approval, an answer, or the next step of a command.

use crate::actions::Action;
use crate::paint::*;
use dsh_abi::approval::{self, Answer, Decision};
use dsh_abi::feed::Respond;
use dsh_abi::questions::Question;
use serde::{Deserialize, Serialize};

const SHOWN_CHOICES: usize = 9;

#[derive(Clone, Serialize, Deserialize)]
pub struct Menu {
    /// It goes into the scrollback when the menu comes up, so that all of it can be read.
    pub preface: Vec<String>,
    title: String,
    labels: Vec<String>,
    chosen: usize,
    purpose: Purpose,
}

#[derive(Clone, Serialize, Deserialize)]
enum Purpose {
    Approval(String),
    /// With the answers so far.
    Questions(String, Vec<Question>, Vec<Vec<String>>),
    Commands(Vec<String>),
    /// For a provider: the name of its key.
    Key(String, String),
    Providers(Vec<(String, Option<String>)>),
}

/// What the person did in a menu.
pub enum Pick {
    Choice(usize),
    Words(String),
    Dismissed,
}

pub enum Next {
    Act(Action),
    Ask(Menu),
    /// Starts a draft for them.
    Draft(String),
    Nothing,
}

const OUTCOMES: [(Decision, &str); 4] = [
    (Decision::AllowedOnce, "Yes, once"),
    (Decision::AllowedForSession, "Yes, for this session"),
    (Decision::AllowedForWorkspace, "Yes, always in this folder"),
    (Decision::Rejected, "No"),
];

impl Menu {
    fn new(title: &str, labels: Vec<String>, purpose: Purpose) -> Self {
        Self { preface: Vec::new(), title: safe(title), labels, chosen: 0, purpose }
    }

    pub fn approval(id: String, asked: approval::Question) -> Self {
        let style = |line: &str| match line.chars().next() {
            Some('+') if !asked.action.starts_with('$') => GREEN,
            Some('-') if !asked.action.starts_with('$') => RED,
            _ => "",
        };
        let reason = asked.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let heading = paint(
            YELLOW,
            &safe(&format!("? {} needs `{}`{reason}", asked.tool_name, asked.permission)),
        );
        let action = safe(&asked.action);
        let preface = [heading]
            .into_iter()
            .chain(action.lines().map(|line| format!("    {}", paint(style(line), line))))
            .collect();
        Self {
            preface,
            ..Self::new(
                &format!("Allow `{}`?", asked.permission),
                OUTCOMES.map(|it| it.1.into()).into(),
                Purpose::Approval(id),
            )
        }
    }

    pub fn questions(id: String, questions: Vec<Question>, answers: Vec<Vec<String>>) -> Self {
        let asked = &questions[answers.len().min(questions.len().saturating_sub(1))..];
        let label = |it: &dsh_abi::questions::Choice| {
            format!(
                "{}{}",
                it.label,
                it.description.as_ref().map(|about| format!(": {about}")).unwrap_or_default()
            )
        };
        let (title, labels) = asked
            .first()
            .map(|it| (it.question.clone(), it.options.iter().map(label).collect()))
            .unwrap_or_default();
        Self::new(&title, labels, Purpose::Questions(id, questions, answers))
    }

    pub fn commands(choices: Vec<(String, String)>) -> Self {
        let (labels, commands) = choices.into_iter().unzip();
        Self::new("", labels, Purpose::Commands(commands))
    }

    /// Each with the key that it lacks.
    pub fn providers(providers: Vec<(String, Option<String>)>) -> Self {
        let label = |(name, key): &(String, Option<String>)| match key {
            Some(key) => format!("{name:12}enter a key, or export {key}"),
            None => format!("{name:12}needs no further key"),
        };
        let title =
            "The model has no key yet. Which provider will you use? (`dsh-host demo` needs none.)";
        Self::new(title, providers.iter().map(label).collect(), Purpose::Providers(providers))
    }

    pub fn request(&self) -> Option<&str> {
        match &self.purpose {
            Purpose::Approval(id) | Purpose::Questions(id, ..) => Some(id),
            _ => None,
        }
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.purpose, Purpose::Key(..))
    }

    /// Whether what is typed answers it.
    pub fn takes_words(&self) -> bool {
        self.request().is_some() || self.is_secret()
    }

    fn takes_several(&self) -> bool {
        matches!(&self.purpose, Purpose::Questions(_, all, answers) if all.get(answers.len()).is_some_and(|it| it.multi_select))
    }

    /// The choice that a digit stands for, where one digit is a whole answer.
    pub fn numbered(&self, digit: char) -> Option<usize> {
        let at = (digit.to_digit(10)? as usize).checked_sub(1)?;
        (at < self.labels.len() && self.labels.len() <= SHOWN_CHOICES && !self.takes_several())
            .then_some(at)
    }

    pub fn selection(&self) -> Option<usize> {
        (!self.labels.is_empty()).then_some(self.chosen)
    }

    pub fn step(&mut self, down: bool) {
        let count = self.labels.len().max(1);
        self.chosen = (self.chosen + if down { 1 } else { count - 1 }) % count;
    }

    /// Gives what the transcript should say of it, and what follows.
    pub fn pick(self, pick: Pick) -> (Option<String>, Next) {
        let respond =
            |id, approval, answers| Next::Act(Action::Respond(Respond { id, approval, answers }));
        match (self.purpose, pick) {
            (Purpose::Approval(id), pick) => {
                let (at, reason) = match pick {
                    Pick::Choice(at) => (at, None),
                    Pick::Words(reason) => (OUTCOMES.len() - 1, Some(reason)),
                    Pick::Dismissed => (OUTCOMES.len() - 1, None),
                };
                let said = format!(
                    "{}{}",
                    OUTCOMES[at].1,
                    reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default()
                );
                (Some(said), respond(id, Some(Answer { outcome: OUTCOMES[at].0, reason }), None))
            }
            (Purpose::Questions(id, ..), Pick::Dismissed) => (None, respond(id, None, None)),
            (Purpose::Questions(id, questions, mut answers), pick) => {
                let typed = match pick {
                    Pick::Words(words) => words,
                    Pick::Choice(at) => (at + 1).to_string(),
                    Pick::Dismissed => String::new(),
                };
                answers.extend(
                    questions.get(answers.len()).map(|question| question.interpret(&typed)),
                );
                let said =
                    answers.last().map(|answer| format!("{} {}", self.title, answer.join(", ")));
                (
                    said,
                    if answers.len() < questions.len() {
                        Next::Ask(Self::questions(id, questions, answers))
                    } else {
                        respond(id, None, Some(answers))
                    },
                )
            }
            (Purpose::Commands(mut commands), Pick::Choice(at)) => {
                (None, Next::Act(Action::Command(commands.swap_remove(at))))
            }
            (Purpose::Providers(mut providers), Pick::Choice(at)) => {
                match providers.swap_remove(at) {
                    (provider, Some(key)) => {
                        let title = format!(
                            "Paste your {key}. It is stored in the harness's home, where only you can read it."
                        );
                        (
                            None,
                            Next::Ask(Self::new(&title, Vec::new(), Purpose::Key(provider, key))),
                        )
                    }
                    (provider, None) => (
                        Some("Add the name of its model.".into()),
                        Next::Draft(format!("/model {provider}/")),
                    ),
                }
            }
            (Purpose::Key(provider, name), Pick::Words(value)) => {
                (None, Next::Act(Action::StoreKey { provider, name, value }))
            }
            _ => (None, Next::Nothing),
        }
    }

    pub fn rows(&self, columns: usize) -> Vec<String> {
        let mut rows = if self.title.is_empty() {
            Vec::new()
        } else {
            wrap(&paint(BOLD, &self.title), columns, "", "")
        };
        let labels = self
            .labels
            .iter()
            .zip(1..)
            .map(|(label, number)| format!("{number}. {}", safe(label).replace('\n', " ")));
        rows.extend(list(labels.collect(), self.chosen));
        rows
    }

    pub fn hint(&self) -> &'static str {
        match self.purpose {
            Purpose::Approval(_) => {
                "↑↓ or a number, then enter · words refuse, and say why · esc stops the turn"
            }
            Purpose::Questions(..) if self.takes_several() => {
                "type numbers, such as 1,3, or words · esc stops the turn"
            }
            Purpose::Questions(..) => "choose, or type an answer · esc stops the turn",
            Purpose::Key(..) => "enter stores it · esc goes on without",
            _ => "↑↓ and enter choose · esc closes",
        }
    }
}

/// The rows around the chosen one.
pub fn list(labels: Vec<String>, chosen: usize) -> Vec<String> {
    let start = (chosen + 1).saturating_sub(SHOWN_CHOICES);
    let row = |(at, label): (usize, &String)| {
        if at == chosen { paint(CYAN, &format!("❯ {label}")) } else { format!("  {label}") }
    };
    let more = labels
        .len()
        .checked_sub(start + SHOWN_CHOICES + 1)
        .map(|count| paint(DIM, &format!("  … {} more", count + 1)));
    labels.iter().enumerate().skip(start).take(SHOWN_CHOICES).map(row).chain(more).collect()
}
