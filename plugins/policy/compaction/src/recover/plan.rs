//! Which changes to try, and in what order.
//!
//! Leaving out the newest result would get most requests through, also one that is merely too large.
//! But the next would be too large again, and the model would never see another result. So unless the
//! refusal is about content, room is made among the older messages first.

use super::changes::{Changes, Entry};
use crate::compact::bytes_of;
use dsh_abi::log::Record;
use dsh_abi::message::Role;
use dsh_abi::models::{Header, ToolSpec, Trial, code};
use dsh_abi::{Error, Result};

/// How many messages or tools are tried one by one.
const MAX_SUSPECTS: usize = 10;
const ABOUT_TOOLS: [&str; 5] =
    ["schema", "tools[", "tools.", "parameters", "function_declarations"];

struct Plan<'a> {
    changes: &'a Changes<'a>,
    trials: Vec<Trial>,
}

pub fn trials(changes: &Changes, header: &Header, refusal: &Error) -> Result<Vec<Trial>> {
    let mut plan = Plan { changes, trials: Vec::new() };
    let said = refusal.message.to_lowercase();
    let is_too_large = refusal.is(code::CONTEXT_WINDOW_EXCEEDED)
        || refusal.facts.get("status").is_some_and(|it| it == 413);
    let may_be_form = refusal.is(code::INVALID_REQUEST) && !is_too_large;
    let may_be_strict = may_be_form && !header.config.strict_history && changes.all().len() > 1;
    let is_about_tools = may_be_form && ABOUT_TOOLS.iter().any(|word| said.contains(word));
    if is_about_tools {
        plan.leave_out_tools(&header.tools, &said);
    }
    if may_be_strict {
        let what =
            "the history is now sent with strict turns and call ids, and nothing is left out";
        plan.add(Trial { strict_history: true, ..Trial::default() }, what);
    }
    let first_with_masks = plan.trials.len();
    if refusal.is(code::MODERATED) {
        plan.leave_out_newest()?;
        plan.leave_out_older_results()?;
        plan.make_room()?;
    } else {
        plan.make_room()?;
        plan.leave_out_newest()?;
    }
    // A provider that is new to the session may object to its form as well as to its size.
    let is_new_provider = changes
        .last_model()
        .is_some_and(|last| last.split('/').next() != Some(&header.config.provider));
    if may_be_strict && is_new_provider {
        let stricter = |trial: &Trial| Trial { strict_history: true, ..trial.clone() };
        let again: Vec<_> = plan.trials[first_with_masks..].iter().map(stricter).collect();
        plan.trials.extend(again);
    }
    if may_be_form && !is_about_tools {
        plan.leave_out_tools(&header.tools, &said);
    }
    plan.keep_only_the_persons_words(may_be_strict)?;
    Ok(plan.trials)
}

fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

impl Plan<'_> {
    fn add(&mut self, trial: Trial, what: &str) {
        let notice =
            format!("a request was refused, so {what}. The refusal: {}", self.changes.reason);
        self.trials.push(Trial { notice, ..trial });
    }

    fn add_masks(&mut self, masks: Vec<Record>, what: &str) {
        let same = |trial: &Trial| {
            let hidden = |masks: &[Record]| {
                masks.iter().map(|it| (it.mask(), it.data.get().len())).collect::<Vec<_>>()
            };
            hidden(&trial.masks) == hidden(&masks)
        };
        if !masks.is_empty() && !self.trials.iter().any(same) {
            self.add(
                Trial { masks, ..Trial::default() },
                &format!("the model no longer sees {what}"),
            );
        }
    }

    /// First a tool that the refusal names, and then those that came from a server.
    fn leave_out_tools(&mut self, tools: &[ToolSpec], said: &str) {
        let mut suspects = Vec::new();
        for (at, tool) in tools.iter().enumerate() {
            let name = tool.name.to_lowercase();
            let mentions = [
                format!("'{name}'"),
                format!("\"{name}\""),
                format!("`{name}`"),
                format!("tools[{at}]"),
                format!("tools.{at}."),
                format!("declarations[{at}]"),
            ];
            if mentions.iter().any(|mention| said.contains(mention))
                || (name.contains("__") && said.contains(&name))
            {
                suspects.push(vec![tool.name.clone()]);
            }
        }
        let from_servers: Vec<_> = tools
            .iter()
            .map(|tool| tool.name.clone())
            .filter(|name| name.starts_with("mcp__"))
            .collect();
        // With many of them, a whole share goes at a time.
        let share = from_servers.len().div_ceil(MAX_SUSPECTS).max(1);
        suspects.extend(from_servers.chunks(share).map(Vec::from));
        if from_servers.len() > 1 {
            suspects.push(from_servers);
        }
        for without_tools in suspects {
            if self.trials.iter().all(|trial| trial.without_tools != without_tools) {
                let what =
                    format!("this provider is no longer offered {:.300}", without_tools.join(", "));
                self.add(Trial { without_tools, ..Trial::default() }, &what);
            }
        }
    }

    fn make_room(&mut self) -> Result<()> {
        let changes = self.changes;
        let has_images = |(_, message): &&Entry| message.images().next().is_some();
        let pictured: Vec<_> = changes.all().iter().filter(has_images).collect();
        let older = changes.older().iter().filter(has_images).count();
        for number in
            [older.min(pictured.len().div_ceil(2)), older.max(pictured.len().saturating_sub(1))]
        {
            let what = format!("the images of {}", count(number, "earlier message"));
            self.add_masks(changes.without_images(&pictured[..number])?, &what);
        }
        let bytes =
            |entries: &[Entry]| entries.iter().map(|(_, message)| bytes_of(message)).sum::<usize>();
        let is_newest_largest = bytes(changes.newest()) > bytes(changes.older());
        if is_newest_largest {
            self.cut_largest()?;
        }
        let masks = changes.cut_results(changes.oldest_half())?;
        let what = format!("the middle of {}", count(masks.len(), "earlier tool result"));
        self.add_masks(masks, &what);
        let masks = changes.cut_results(changes.older())?;
        let what = format!("the middle of {}", count(masks.len(), "earlier tool result"));
        self.add_masks(masks, &what);
        self.add_masks(
            changes.without_steps(changes.oldest_half(), true)?,
            "the older half of the steps, but for an outline",
        );
        self.add_masks(
            changes.without_steps(changes.older(), true)?,
            "the steps before the last, but for an outline",
        );
        Ok(())
    }

    fn cut_largest(&mut self) -> Result<()> {
        let changes = self.changes;
        if let Some(largest) = changes.newest().iter().max_by_key(|(_, message)| bytes_of(message))
        {
            let what = format!("the middle of {}", self.describe(largest));
            self.add_masks(changes.cut_results(std::slice::from_ref(largest))?, &what);
        }
        self.add_masks(
            changes.cut_results(changes.newest())?,
            "the middle of the latest tool results",
        );
        Ok(())
    }

    /// Of what the provider has never taken. The person's last message is their task, and stays.
    fn leave_out_newest(&mut self) -> Result<()> {
        let changes = self.changes;
        let task =
            changes.all().iter().rfind(|(_, message)| message.is_persons()).map(|(seq, _)| *seq);
        let is_new = |(_, message): &&Entry| message.role == Role::User;
        let new: Vec<_> = changes.newest().iter().filter(is_new).collect();
        let pictured: Vec<_> =
            new.iter().copied().filter(|(_, it)| it.images().next().is_some()).collect();
        self.add_masks(changes.without_images(&pictured)?, "the latest images");
        let (said, others): (Vec<&Entry>, Vec<&Entry>) = new
            .into_iter()
            .filter(|(seq, _)| Some(*seq) != task)
            .partition(|(_, it)| it.is_persons());
        for suspect in others.iter().take(MAX_SUSPECTS) {
            self.add_masks(changes.left_out(&[suspect])?, &self.describe(suspect));
        }
        if others.len() == 3 {
            for pair in [[0, 1], [0, 2], [1, 2]] {
                let what = pair.map(|at| self.describe(others[at])).join(" and ");
                self.add_masks(changes.left_out(&pair.map(|at| others[at]))?, &what);
            }
        }
        self.add_masks(changes.left_out(&others)?, "the latest tool results");
        self.add_masks(
            changes.left_out(&said)?,
            &format!("{} of yours that had no answer", count(said.len(), "earlier message")),
        );
        if changes.last_reply().is_some() {
            self.add_masks(changes.without_steps(changes.newest(), false)?, "its last step");
        }
        Ok(())
    }

    /// Another provider may object to what the one before it took.
    fn leave_out_older_results(&mut self) -> Result<()> {
        let results: Vec<_> =
            self.changes.older().iter().filter(|(_, it)| it.answer().is_some()).collect();
        for share in results.chunks(results.len().div_ceil(MAX_SUSPECTS).max(1)).rev() {
            self.add_masks(
                self.changes.left_out(share)?,
                &count(share.len(), "earlier tool result"),
            );
        }
        Ok(())
    }

    fn keep_only_the_persons_words(&mut self, strict_history: bool) -> Result<()> {
        let changes = self.changes;
        let mut masks = changes.without_steps(changes.all(), false)?;
        let has_images =
            |(_, message): &&Entry| message.is_persons() && message.images().next().is_some();
        masks.extend(
            changes.without_images(&changes.all().iter().filter(has_images).collect::<Vec<_>>())?,
        );
        if !masks.is_empty() {
            self.trials.truncate(super::MAX_ATTEMPTS - 1);
            self.add(
                Trial { masks, strict_history, ..Trial::default() },
                "the model now sees only what you have written",
            );
        }
        Ok(())
    }

    fn describe(&self, (_, message): &Entry) -> String {
        let Some((id, _)) = message.answer() else { return "a message from a plugin".into() };
        let mut calls = self.changes.newest().iter().flat_map(|(_, message)| message.tool_calls());
        match calls.find(|call| call.id == id) {
            Some(call) => format!("the result of `{} {:.80}`", call.name, call.arguments),
            None => "a tool result".into(),
        }
    }
}
