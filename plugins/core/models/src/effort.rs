//! Finds the effort that a model takes for the one that the person has asked for.

use dsh_abi::catalogue::ModelFacts;

/// Each level, with the number of tokens that stands for it.
const LEVELS: [(&str, u64); 6] = [
    ("minimal", 1024),
    ("low", 2048),
    ("medium", 8192),
    ("high", 16_384),
    ("xhigh", 24_576),
    ("max", 32_768),
];

/// Nothing leaves it to the provider.
pub fn nearest(asked: &str, facts: &ModelFacts) -> Option<String> {
    let Some(efforts) = &facts.efforts else { return Some(asked.into()) };
    let takes = |effort: &str| efforts.iter().any(|it| it == effort);
    let asked = if asked == "none" { "off" } else { asked };
    let level = LEVELS.iter().find(|(name, _)| *name == asked);
    let number = asked.parse::<u64>().ok();
    // A model with levels that do not switch its thinking on is given a number.
    let prefers_number = number.is_some() || (level.is_some() && facts.quirks.fixed_thinking);
    let tokens = number.or(level.map(|(_, tokens)| *tokens)).unwrap_or(0);
    let budget = facts.thinking_budget.map(|(least, most)| tokens.min(most).max(least).to_string());
    if prefers_number && budget.is_some() {
        return budget;
    }
    if takes(asked) {
        return Some(asked.into());
    }
    // Of two that are as near, the higher.
    let offered = LEVELS.iter().rev().filter(|(name, _)| takes(name));
    let place = |tokens: u64| LEVELS.iter().filter(|(_, least)| *least <= tokens).count();
    if let Some((name, _)) = offered.min_by_key(|(_, other)| place(*other).abs_diff(place(tokens)))
    {
        return Some(name.to_string());
    }
    budget.or_else(|| takes("on").then(|| "on".into()))
}

/// What the person should know, unless the effort that is sent means what they asked for.
pub fn notice(asked: &str, sent: Option<&str>, model: &str, facts: &ModelFacts) -> Option<String> {
    let stands_for_it = |sent: &str| {
        sent == asked
            || (asked, sent) == ("none", "off")
            || LEVELS.contains(&(asked, sent.parse().unwrap_or(0)))
    };
    match sent {
        Some(sent) if stands_for_it(sent) => None,
        Some(sent) => {
            let mut takes = facts.efforts.clone().unwrap_or_default();
            takes.extend(
                facts.thinking_budget.map(|(least, most)| format!("{least} to {most} tokens")),
            );
            Some(format!(
                "{model} has no effort `{asked}`, so it gets `{sent}`; it takes {}",
                takes.join(", ")
            ))
        }
        None => Some(format!("{model} takes no effort, so `{asked}` is not sent")),
    }
}
