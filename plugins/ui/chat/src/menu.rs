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
    /// The request's id.
    Approval(String),
    /// The request's id, its questions, and the answers so far.
    Questions(String, Vec<Question>, Vec<Vec<String>>),
    /// The command for each label.
    Commands(Vec<String>),
    /// For a provider: the name of its key.
    Key(String, String),
    /// Each with the key that it lacks.
    Providers(Vec<(String, Option<String>)>),
}

/// What the person did in a menu.
pub enum Pick {
    Choice(usize),
    Words(String),
    Dismissed,
}

pub struct Picked {
    /// What the transcript should say of it.
    pub said: Option<String>,
    pub next: Next,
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
        let need = format!("? {} needs `{}`", asked.tool_name, asked.permission);
        let heading = with_detail(&need, asked.reason.as_deref());
        let mut preface = vec![paint(YELLOW, &safe(&heading))];
        let is_command = asked.action.starts_with('$');
        for line in safe(&asked.action).lines() {
            let style = match line.chars().next() {
                Some('+') if !is_command => GREEN,
                Some('-') if !is_command => RED,
                _ => "",
            };
            preface.push(format!("    {}", paint(style, line)));
        }
        let title = format!("Allow `{}`?", asked.permission);
        let labels = OUTCOMES.iter().map(|(_, label)| label.to_string()).collect();
        Self { preface, ..Self::new(&title, labels, Purpose::Approval(id)) }
    }

    pub fn questions(id: String, questions: Vec<Question>, answers: Vec<Vec<String>>) -> Self {
        let mut title = String::new();
        let mut labels = Vec::new();
        if let Some(asked) = questions.get(answers.len()).or(questions.last()) {
            title = asked.question.clone();
            for choice in &asked.options {
                labels.push(with_detail(&choice.label, choice.description.as_deref()));
            }
        }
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
        let Purpose::Questions(_, questions, answers) = &self.purpose else { return false };
        questions.get(answers.len()).is_some_and(|question| question.multi_select)
    }

    /// The choice that a digit stands for, where one digit is a whole answer.
    pub fn numbered(&self, digit: char) -> Option<usize> {
        let at = (digit.to_digit(10)? as usize).checked_sub(1)?;
        if self.labels.len() > SHOWN_CHOICES || self.takes_several() {
            return None;
        }
        (at < self.labels.len()).then_some(at)
    }

    pub fn selection(&self) -> Option<usize> {
        (!self.labels.is_empty()).then_some(self.chosen)
    }

    pub fn step(&mut self, down: bool) {
        let count = self.labels.len().max(1);
        self.chosen = (self.chosen + if down { 1 } else { count - 1 }) % count;
    }

    pub fn pick(self, pick: Pick) -> Picked {
        match (self.purpose, pick) {
            (Purpose::Approval(id), pick) => decide(id, pick),
            (Purpose::Questions(id, ..), Pick::Dismissed) => {
                Picked { said: None, next: respond(id, None, None) }
            }
            (Purpose::Questions(id, questions, answers), Pick::Words(words)) => {
                answer(&self.title, id, questions, answers, &words)
            }
            (Purpose::Questions(id, questions, answers), Pick::Choice(at)) => {
                answer(&self.title, id, questions, answers, &(at + 1).to_string())
            }
            (Purpose::Commands(mut commands), Pick::Choice(at)) => {
                Picked { said: None, next: Next::Act(Action::Command(commands.swap_remove(at))) }
            }
            (Purpose::Providers(mut providers), Pick::Choice(at)) => {
                let (provider, missing_key) = providers.swap_remove(at);
                choose_provider(provider, missing_key)
            }
            (Purpose::Key(provider, name), Pick::Words(value)) => {
                Picked { said: None, next: Next::Act(Action::StoreKey { provider, name, value }) }
            }
            _ => Picked { said: None, next: Next::Nothing },
        }
    }

    pub fn rows(&self, columns: usize) -> Vec<String> {
        let mut rows = if self.title.is_empty() {
            Vec::new()
        } else {
            wrap(&paint(BOLD, &self.title), columns, "", "")
        };
        let mut labels = Vec::new();
        for (label, number) in self.labels.iter().zip(1..) {
            labels.push(format!("{number}. {}", one_line(label)));
        }
        rows.extend(list(labels, self.chosen));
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
    let mut rows = Vec::new();
    for (at, label) in labels.iter().enumerate().skip(start).take(SHOWN_CHOICES) {
        if at == chosen {
            rows.push(paint(CYAN, &format!("❯ {label}")));
        } else {
            rows.push(format!("  {label}"));
        }
    }
    let below = labels.len().saturating_sub(start + SHOWN_CHOICES);
    if below > 0 {
        rows.push(paint(DIM, &format!("  … {below} more")));
    }
    rows
}

fn decide(id: String, pick: Pick) -> Picked {
    let refusal = OUTCOMES.len() - 1;
    let (at, reason) = match pick {
        Pick::Choice(at) => (at, None),
        Pick::Words(reason) => (refusal, Some(reason)),
        Pick::Dismissed => (refusal, None),
    };
    let (outcome, label) = OUTCOMES[at];
    let said = with_detail(label, reason.as_deref());
    Picked { said: Some(said), next: respond(id, Some(Answer { outcome, reason }), None) }
}

/// Answers the first open question, and asks the next if there is one.
fn answer(
    title: &str,
    id: String,
    questions: Vec<Question>,
    mut answers: Vec<Vec<String>>,
    typed: &str,
) -> Picked {
    if let Some(question) = questions.get(answers.len()) {
        answers.push(question.interpret(typed));
    }
    let said = answers.last().map(|answer| format!("{title} {}", answer.join(", ")));
    let next = if answers.len() < questions.len() {
        Next::Ask(Menu::questions(id, questions, answers))
    } else {
        respond(id, None, Some(answers))
    };
    Picked { said, next }
}

fn choose_provider(provider: String, missing_key: Option<String>) -> Picked {
    let Some(key) = missing_key else {
        return Picked {
            said: Some("Add the name of its model.".into()),
            next: Next::Draft(format!("/model {provider}/")),
        };
    };
    let title = format!(
        "Paste your {key}. It is stored in the harness's home, where only you can read it."
    );
    let menu = Menu::new(&title, Vec::new(), Purpose::Key(provider, key));
    Picked { said: None, next: Next::Ask(menu) }
}

fn respond(id: String, approval: Option<Answer>, answers: Option<Vec<Vec<String>>>) -> Next {
    Next::Act(Action::Respond(Respond { id, approval, answers }))
}

fn with_detail(text: &str, detail: Option<&str>) -> String {
    match detail {
        Some(detail) => format!("{text}: {detail}"),
        None => text.into(),
    }
}
