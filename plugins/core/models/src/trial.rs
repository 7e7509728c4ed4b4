//! A request with changes that are logged as the session's own only if the provider takes it.

use dsh_abi::log::{LogEvent, Notice, Record, RequestHeader, visible};
use dsh_abi::message::Message;
use dsh_abi::models::{Generate, Header, Trial};
use dsh_abi::session::{History, Log};
use dsh_abi::{RawJson, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// What trials have shown that this session's providers need, by provider.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Lessons(BTreeMap<String, Lesson>);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lesson {
    without_tools: BTreeSet<String>,
    strict_history: bool,
}

impl LogEvent for Lessons {
    const TYPE: &'static str = "llm/provider-needs";
}

impl Lessons {
    pub fn apply(&self, header: &mut Header) {
        if let Some(lesson) = self.0.get(&header.config.provider) {
            header.config.strict_history |= lesson.strict_history;
            header.tools.retain(|tool| !lesson.without_tools.contains(&tool.name));
        }
    }

    fn learn(&mut self, provider: &str, trial: &Trial) {
        let lesson = self.0.entry(provider.into()).or_default();
        lesson.strict_history |= trial.strict_history;
        lesson.without_tools.extend(trial.without_tools.iter().cloned());
    }
}

/// Changes `request` as the trial says, and gives the events that make those changes last.
pub async fn prepare(
    trial: &Trial,
    request: &mut Generate<Rc<RawJson>>,
    log: &Log,
) -> Result<Vec<Record>> {
    let mut messages: Vec<_> = History::whole(log, request.before)
        .await?
        .into_iter()
        .map(|(seq, message)| (seq, None, message))
        .collect();
    for mask in &trial.masks {
        messages.extend(mask.message()?.map(|message| (u64::MAX, mask.mask(), message)));
    }
    request.extra =
        visible(messages).into_iter().map(|(_, message)| message).collect::<Vec<Message>>();
    request.before = 0;

    let mut events = trial.masks.clone();
    if trial.strict_history || !trial.without_tools.is_empty() {
        let mut header: Header = serde_json::from_str(request.header.get())?;
        let mut lessons = log.latest::<Lessons>().await?.unwrap_or_default();
        lessons.learn(&header.config.provider, trial);
        lessons.apply(&mut header);
        request.header = serde_json::value::to_raw_value(&header)?.into();
        events.push(Record::new(&lessons)?);
        events.push(Record::new(&RequestHeader { header, reason: "change".into() })?);
    }
    events.push(Record::new(&Notice { text: trial.notice.clone() })?);
    log.write(vec![Record::new(trial)?], true).await?;
    Ok(events)
}
