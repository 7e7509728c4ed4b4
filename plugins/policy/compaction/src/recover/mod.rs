//! Gets a session past a request that its provider refuses.
//!
//! Providers word their refusals in too many ways to tell the cause from them. So changes are tried,
//! the least harmful first, and the first that the provider takes is logged. A refused attempt costs
//! nothing, and changes nothing.

mod changes;
mod plan;

use changes::Changes;
use dsh_abi::log::{LogEvent, Notice, RequestHeader};
use dsh_abi::models::{CallConfig, Reply, Request, code};
use dsh_abi::session::History;
use dsh_abi::{Context, Error, Next, Received, Result};

const MAX_ATTEMPTS: usize = 40;
/// A refusal that has one of these in it is about a setting, and not about the history.
const SETTINGS: [&str; 5] =
    ["effort", "budget_tokens", "temperature", "thinking.type", "stream_options"];
/// These are also named when the history leaves too little room for the output.
const OUTPUT_LIMITS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const SETTING_ADVICE: &str = "A setting seems to be the cause: go back to the effort `default`, or look at \
    `maxTokens` and `body` of the provider's config";
const LAST_ADVICE: &str = "The cause may be your last message, AGENTS.md, a skill's description, or the model's \
    name or settings. Say it in other words, change that, or pick another model";

/// Whether the provider objects to the request itself, and not to the key, the credit or the moment.
pub fn is_refusal(error: &Error) -> bool {
    [code::INVALID_REQUEST, code::CONTEXT_WINDOW_EXCEEDED, code::MODERATED].contains(&&*error.code)
}

pub async fn from(
    refusal: Error,
    mut request: Received<Request>,
    next: &Next<Request>,
) -> Result<Received<Reply>> {
    if !is_refusal(&refusal) {
        return Err(refusal);
    }
    let log = next.log(&request.agent);
    let state = log.state().await?;
    let Some(RequestHeader { header, .. }) = log.latest().await? else { return Err(refusal) };
    let history = History::whole(&log, u64::MAX).await?;
    let changes = Changes::new(&history, &state, next.plugin(), &refusal);
    let said = refusal.message.to_lowercase();
    let is_new_setting =
        changes.last_reply().is_none_or(|seq| state.seq_of::<RequestHeader>() > Some(seq));
    let names = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if refusal.is(code::INVALID_REQUEST) {
        let mut is_explained = names(&SETTINGS) || (is_new_setting && names(&OUTPUT_LIMITS));
        let model = format!("{}/{}", header.config.provider, header.config.model);
        if !is_explained && is_new_setting && changes.last_model() == Some(model) {
            is_explained =
                has_other_settings(&header.config, changes.last_reply(), &request.agent, next)
                    .await?;
        }
        if is_explained {
            return Err(advised(refusal, SETTING_ADVICE));
        }
    }

    let mut attempts = 0;
    for trial in plan::trials(&changes, &header, &refusal)? {
        attempts += 1;
        request.trial = Some(trial);
        match next.run(&request).await {
            Err(error) if is_refusal(&error) => {}
            ended => return ended,
        }
    }
    if attempts > 0 {
        let text =
            format!("{attempts} smaller requests were refused too, so the history stays as it was");
        log.append(&Notice { text }).await?;
    }
    if refusal.is(code::CONTEXT_WINDOW_EXCEEDED) {
        return Err(refusal);
    }
    Err(advised(refusal, LAST_ADVICE))
}

fn advised(refusal: Error, advice: &str) -> Error {
    Error { message: format!("{refusal}. {advice}"), ..refusal }
}

/// Whether the effort or the limit on output differs from those of the last request that was taken.
async fn has_other_settings(
    now: &CallConfig,
    last_reply: Option<u64>,
    agent: &str,
    ctx: &Context,
) -> Result<bool> {
    let (_, events) = ctx.read_log(agent).await?;
    let taken = events
        .iter()
        .rfind(|event| event.kind == RequestHeader::TYPE && Some(event.seq) < last_reply);
    let Some(taken) = taken else { return Ok(false) };
    let then = taken.payload::<RequestHeader>()?.header.config;
    Ok(then.reasoning_effort != now.reasoning_effort || then.max_tokens != now.max_tokens)
}
