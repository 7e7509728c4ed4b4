//! What the person asks of an undo or a redo, as the words of a command, and the choices that follow.

use crate::plan::{Plan, Spared, Way, label};
use dsh_abi::commands::Reply;
use dsh_abi::{Result, bail, code};

const DOUBT: &str = "What is in doubt changed while a command ran, and may be your own work.";
pub const MAX_OFFERED: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum What {
    Preview,
    Choose,
    Files,
    Conversation,
    Both,
}

#[derive(Clone)]
pub struct Request {
    pub way: Way,
    pub what: What,
    spared: Spared,
    /// Write each file's other versions beside it.
    pub copies: bool,
    /// The fingerprint of the preview that this answers.
    pub seen: Option<String>,
}

impl Request {
    pub fn preview(way: Way) -> Self {
        Self { way, what: What::Preview, spared: Spared::default(), copies: false, seen: None }
    }

    pub fn as_preview(&self) -> Self {
        Self { spared: self.spared.clone(), ..Self::preview(self.way) }
    }

    pub fn parse(way: Way, words: &[String]) -> Option<Self> {
        let mut request = Self::preview(way);
        for (at, word) in words.iter().enumerate() {
            match &**word {
                "files" => request.what = What::Files,
                "choose" => request.what = What::Choose,
                "conversation" if way != Way::Forward => request.what = What::Conversation,
                "both" if way != Way::Forward => request.what = What::Both,
                "sure" => request.spared.doubtful = true,
                "copies" => request.copies = true,
                "keep" => {
                    request.spared.named = words[at + 1..].to_vec();
                    break;
                }
                _ => request.seen = Some(word.strip_prefix("seen:")?.into()),
            }
        }
        Some(request)
    }

    fn line(&self) -> String {
        let mut line = match self.way {
            Way::Back(turn) => format!("/rewind {turn}"),
            Way::Forward => "/redo".into(),
        };
        line += match self.what {
            What::Preview => "",
            What::Choose => " choose",
            What::Files => " files",
            What::Conversation => " conversation",
            What::Both => " both",
        };
        if self.spared.doubtful {
            line += " sure";
        }
        if self.copies {
            line += " copies";
        }
        if let Some(seen) = &self.seen {
            line += &format!(" seen:{seen}");
        }
        if !self.spared.named.is_empty() {
            line += &format!(" keep {}", self.spared.named.join(" "));
        }
        line
    }

    pub fn describe(&self, plan: &Plan) -> String {
        let mut text = plan.describe();
        if plan.listed_steps().any(|(_, item)| item.doubtful) {
            text += &format!("\n{DOUBT}");
        }
        text
    }

    /// `main` are the ways to go ahead, each with its label.
    pub fn choices(&self, plan: &Plan, main: &[(What, &str)]) -> Result<Vec<(String, String)>> {
        let ahead = Self { what: What::Files, seen: Some(plan.fingerprint()?), ..self.clone() };
        let steps = plan.listed_steps().count();
        let doubtful = plan.listed_steps().filter(|(_, item)| item.doubtful).count();
        let mut choices = Vec::new();
        if steps > 0 {
            for (what, label) in main {
                choices.push((*label, Self { what: *what, ..ahead.clone() }));
            }
        }
        if doubtful > 0 && doubtful < steps {
            let spared = Spared { doubtful: true, ..self.spared.clone() };
            let label = "Only the files that are not in doubt";
            choices.push((label, Self { spared, ..ahead.clone() }));
        }
        if plan.items.values().any(|item| item.others().next().is_some()) {
            let label = "The files, with their other versions beside them";
            choices.push((label, Self { copies: true, ..ahead.clone() }));
        } else if steps == 0 && !plan.items.is_empty() {
            choices.push(("Pass over it", ahead));
        }
        if steps > 1 {
            choices.push(("Keep a file…", Self { what: What::Choose, seen: None, ..self.clone() }));
        }
        Ok(choices.into_iter().map(|(label, request)| (label.into(), request.line())).collect())
    }

    pub fn choose(&self, plan: &Plan) -> Result<Reply> {
        let mut steps: Vec<_> = plan.listed_steps().collect();
        steps.sort_by_key(|(_, item)| !item.doubtful);
        let mut choices = Vec::new();
        for (path, item) in steps.into_iter().take(MAX_OFFERED) {
            let mut next = Self { what: What::Preview, ..self.clone() };
            next.spared.named.push(label(path));
            choices.push((item.name(path), next.line()));
        }
        let typed = Self::preview(self.way).line();
        let text = format!("Keep which as it is now? Or type: {typed} keep PATH…");
        Ok(Reply { text, choices, session: None })
    }

    pub fn plan(&self, session: &str, workspace: &crate::Workspace) -> Result<Plan> {
        let plan = Plan::new(session, self.way, &self.spared, workspace)?;
        for word in &self.spared.named {
            if !plan.items.keys().any(|path| Spared::names(word, path)) {
                bail!(code::USAGE => "`{word}` is not among the files; give a path as the preview lists it, or choose from its list");
            }
        }
        Ok(plan)
    }
}
