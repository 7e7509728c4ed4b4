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
use std::collections::HashSet;

/// How many messages or tools are tried one by one.
const MAX_SUSPECTS: usize = 10;
const ABOUT_TOOLS: [&str; 5] =
    ["schema", "tools[", "tools.", "parameters", "function_declarations"];

struct Plan<'a> {
    changes: &'a Changes<'a>,
    trials: Vec<Trial>,
    /// Whether further trials also have strict turns and ids, which costs the model nothing.
    is_strict: bool,
}

/// Masks, and what they hide.
type Change = (Vec<Record>, String);

pub fn trials(changes: &Changes, header: &Header, refusal: &Error) -> Result<Vec<Trial>> {
    let mut plan = Plan { changes, trials: Vec::new(), is_strict: false };
    let said = refusal.message.to_lowercase();
    let is_too_large = refusal.is(code::CONTEXT_WINDOW_EXCEEDED)
        || refusal.facts.get("status").is_some_and(|it| it == 413);
    let may_be_form = refusal.is(code::INVALID_REQUEST) && !is_too_large;
    let is_about_tools = may_be_form && ABOUT_TOOLS.iter().any(|word| said.contains(word));
    let is_new_provider = changes
        .last_model()
        .is_some_and(|last| last.split('/').next() != Some(&header.config.provider));
    if is_about_tools {
        plan.leave_out_tools(&header.tools, &said);
    }
    // A request may have a second fault that its refusal does not name.
    plan.is_strict = !header.config.strict_history && changes.all().len() > 1;
    if may_be_form && plan.is_strict {
        let what =
            "the history is now sent with strict turns and call ids, and nothing is left out";
        plan.add(Trial { strict_history: true, ..Trial::default() }, what);
    }
    if refusal.is(code::MODERATED) {
        if is_new_provider {
            plan.leave_out_older_results()?;
        }
        plan.leave_out_newest()?;
        plan.make_room()?;
    } else {
        plan.make_room()?;
        plan.leave_out_newest()?;
    }
    if may_be_form && !is_about_tools {
        plan.leave_out_tools(&header.tools, &said);
    }
    plan.keep_only_the_persons_words()?;
    Ok(plan.trials)
}

/// `first`, and those of `others` that hide nothing which it hides.
fn combine(mut first: Vec<Record>, others: &[Record]) -> Vec<Record> {
    let hidden: HashSet<_> = first.iter().flat_map(|it| it.source_event_seqs.clone()).collect();
    let is_apart =
        |other: &&Record| !other.source_event_seqs.iter().any(|seq| hidden.contains(seq));
    first.extend(others.iter().filter(is_apart).cloned());
    first
}

fn has_images((_, message): &&Entry) -> bool {
    message.images().next().is_some()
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
        // Each message has a new id, so the records themselves always differ.
        let essence =
            |mask: &Record| (mask.mask(), mask.message().ok().flatten().map(|it| it.content));
        let is_same = |trial: &Trial| {
            trial.masks.len() == masks.len()
                && trial.masks.iter().map(essence).eq(masks.iter().map(essence))
        };
        if !masks.is_empty() && !self.trials.iter().any(is_same) {
            self.add(
                Trial { masks, strict_history: self.is_strict, ..Trial::default() },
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
        self.add_masks(self.without_past()?, "the earlier turns and steps, but for an outline");
        self.add_masks(self.shorter_newest()?, "parts of the latest tool results");
        self.add_masks(
            self.tightest()?,
            "the earlier turns and steps, and parts of the latest tool results",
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

    fn without_past(&self) -> Result<Vec<Record>> {
        self.changes.without_past(self.changes.older().len(), true)
    }

    fn shorter_newest(&self) -> Result<Vec<Record>> {
        let changes = self.changes;
        let mut pictured: Vec<_> = changes.newest().iter().filter(has_images).collect();
        pictured.pop();
        Ok(combine(changes.without_images(&pictured)?, &changes.cut_results(changes.newest())?))
    }

    /// The least that still has something of each new result.
    fn tightest(&self) -> Result<Vec<Record>> {
        Ok(combine(self.shorter_newest()?, &self.without_past()?))
    }

    /// The request may be too large as well, so room is made before more of these go.
    fn leave_out_newest(&mut self) -> Result<()> {
        let mut pictured: Vec<_> = self.changes.all().iter().filter(has_images).collect();
        pictured.pop();
        let companions = [
            (Vec::new(), ""),
            (self.changes.without_images(&pictured)?, ", nor the earlier images"),
            (self.tightest()?, ", and has only an outline of earlier steps"),
        ];
        for group in self.suspects()? {
            for (further, also) in &companions {
                for (masks, what) in group.iter().filter(|(masks, _)| !masks.is_empty()) {
                    self.add_masks(combine(masks.clone(), further), &format!("{what}{also}"));
                }
            }
        }
        Ok(())
    }

    /// What the provider has never taken, in groups of growing size. What the person has said in
    /// this turn stays.
    fn suspects(&self) -> Result<Vec<Vec<Change>>> {
        let changes = self.changes;
        let new: Vec<_> = changes.newest().iter().filter(|(_, it)| it.role == Role::User).collect();
        let pictured: Vec<_> = new.iter().copied().filter(has_images).collect();
        let (mut said, others): (Vec<&Entry>, Vec<&Entry>) =
            new.into_iter().partition(|(_, it)| it.is_persons());
        said.retain(|(seq, _)| changes.this_turn().iter().all(|(other, _)| other != seq));

        let mut singles = vec![(changes.without_images(&pictured)?, "the latest images".into())];
        for suspect in others.iter().take(MAX_SUSPECTS) {
            singles.push((changes.left_out(&[suspect])?, self.describe(suspect)));
        }
        let what = format!("{} of yours that had no answer", count(said.len(), "earlier message"));
        singles.push((changes.left_out(&said)?, what));
        let mut pairs = Vec::new();
        if others.len() == 3 {
            for pair in [[0, 1], [0, 2], [1, 2]] {
                let what = pair.map(|at| self.describe(others[at])).join(" and ");
                pairs.push((changes.left_out(&pair.map(|at| others[at]))?, what));
            }
        }
        let mut groups = vec![
            singles,
            pairs,
            vec![(changes.left_out(&others)?, "the latest tool results".into())],
        ];
        if changes.last_reply().is_some() {
            let calls = changes.newest()[0].1.tool_calls().count();
            let mut lists = Vec::new();
            for hidden in 0..calls.min(MAX_SUSPECTS) {
                let what = "its last step, but for a list of its other calls".into();
                lists.push((changes.last_step_as_list(|at| at != hidden)?, what));
            }
            lists.push((changes.last_step_as_list(|_| false)?, "its last step".into()));
            groups.push(lists);
        }
        Ok(groups)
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

    fn keep_only_the_persons_words(&mut self) -> Result<()> {
        let changes = self.changes;
        let pictured: Vec<_> = changes.all().iter().filter(has_images).collect();
        let images = changes.without_images(&pictured)?;
        self.trials.truncate(super::MAX_ATTEMPTS - 2);
        let masks = changes.without_steps(changes.all(), false)?;
        self.add_masks(combine(masks, &images), "anything but what you have written");
        let masks = changes.without_past(changes.all().len(), false)?;
        self.add_masks(combine(masks, &images), "anything but what you have written in this turn");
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
