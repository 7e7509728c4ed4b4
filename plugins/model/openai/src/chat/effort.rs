//! How each provider spells an effort. It is `off`, `on`, a level, or a number of tokens.

use crate::config::{EffortStyle, effort_word};
use dsh_abi::catalogue::ModelFacts;
use serde_json::{Value, json};

pub fn write(effort: &str, style: EffortStyle, facts: &ModelFacts, fields: &mut Value) {
    let word = effort_word(effort);
    let thinks = word != "none";
    let tokens = effort.parse::<u64>().ok();
    let is_level = thinks && word != "on";
    match style {
        EffortStyle::OpenAi if word == "on" => {}
        EffortStyle::OpenAi => fields["reasoning_effort"] = word.into(),
        EffortStyle::DeepSeek => {
            // A model that always thinks has no switch.
            if facts.efforts.as_ref().is_none_or(|all| all.iter().any(|it| it == "off")) {
                fields["thinking"] = json!({ "type": if thinks { "enabled" } else { "disabled" } });
            }
            if is_level {
                fields["reasoning_effort"] = word.into();
            }
        }
        EffortStyle::OpenRouter => {
            fields["reasoning"] = match tokens {
                Some(tokens) => json!({ "max_tokens": tokens }),
                None if word == "on" => json!({ "enabled": true }),
                None => json!({ "effort": word }),
            }
        }
        EffortStyle::Qwen => {
            fields["enable_thinking"] = thinks.into();
            if let Some(tokens) = tokens {
                fields["thinking_budget"] = tokens.into();
            } else if is_level {
                fields["reasoning_effort"] = word.into();
            }
        }
    }
}
