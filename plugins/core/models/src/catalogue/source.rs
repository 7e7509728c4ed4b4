//! Makes the table of models from its public source, models.dev.

use super::providers;
use super::table::{plain_id, refreshed_path};
use dsh_abi::budget::Price;
use dsh_abi::catalogue::{ModelFacts, Tier};
use dsh_abi::http::Fetch;
use dsh_abi::{Context, Result, ResultExt, bail};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const CREDIT: &str =
    "# From models.dev, Copyright (c) 2025 models.dev, under the MIT licence. As of";
const MAX_BYTES: usize = 128 << 20;
const SMALLEST_BUDGET: u64 = 1024;

#[derive(Deserialize)]
struct SourceProvider<'a> {
    #[serde(borrow)]
    models: BTreeMap<String, &'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Model {
    tool_call: bool,
    reasoning: bool,
    reasoning_options: Option<Vec<ReasoningOption>>,
    modalities: Modalities,
    limit: Limit,
    cost: Option<Cost>,
    status: String,
    last_updated: String,
    provider: Option<Served>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ReasoningOption {
    Toggle,
    Effort {
        values: Vec<Option<String>>,
    },
    BudgetTokens {
        min: Option<i64>,
        max: Option<u64>,
    },
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Modalities {
    input: Vec<String>,
    output: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Limit {
    context: u64,
    input: Option<u64>,
    output: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cost {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    tiers: Vec<Cost>,
    /// In one of the `tiers`: what it applies to.
    tier: Value,
}

/// How a model is served, if not as the others of its provider.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Served {
    npm: String,
    shape: String,
}

pub async fn refresh(url: &str, ctx: &Context) -> Result<usize> {
    let download = async {
        let mut response = ctx.fetch(&Fetch { url: url.into(), ..Fetch::default() }).await?;
        if response.status != 200 {
            bail!("it answered with HTTP {}", response.status);
        }
        response.bytes(MAX_BYTES).await
    };
    let kept = || format!("the catalogue stays as it was, since {url} cannot be used");
    let source = download.await.context(kept)?;
    let table = ctx.blocking(move || table_of(&source)).await.context(kept)?;
    dsh_abi::save_privately(&refreshed_path(ctx.home()), table.as_bytes())?;
    Ok(table.lines().count() - 1)
}

fn table_of(source: &[u8]) -> Result<String> {
    let all: BTreeMap<String, &RawValue> = serde_json::from_slice(source)?;
    let mut lines = BTreeMap::new();
    let mut date = String::new();
    for provider in providers::all().filter(|provider| !provider.is_local()) {
        let Some(json) = all.get(provider.source()) else { continue };
        let SourceProvider { models } = serde_json::from_str(json.get())?;
        for (id, json) in models {
            // One odd model should not cost all the others.
            let Ok(model) = serde_json::from_str::<Model>(json.get()) else { continue };
            if !model.tool_call
                || model.modalities.output != ["text"]
                || id.contains(char::is_control)
            {
                continue;
            }
            date = date.max(model.last_updated.replace(char::is_whitespace, ""));
            // The source has the ids of Bedrock's own wire, and those of ours are plain.
            let listed = if provider.name == "bedrock" { plain_id(&id) } else { &id };
            let name = format!("{}/{listed}", provider.name);
            if !lines.contains_key(&name) || id.starts_with("global.") {
                lines.insert(name, entry_of(&id, &model));
            }
        }
    }
    if lines.is_empty() {
        bail!("it lists no model that can call tools");
    }
    let mut table = format!("{CREDIT} {date}\n");
    for (name, facts) in lines {
        table += &format!("{name}\t{facts}\n");
    }
    Ok(table)
}

fn entry_of(id: &str, model: &Model) -> Value {
    let Limit { context, input, output } = model.limit;
    let mut facts = ModelFacts {
        context_window: Some(input.unwrap_or(context)).filter(|tokens| *tokens > 0),
        // Where the two are equal, no limit of its own is known.
        max_output: Some(output).filter(|tokens| (1..context).contains(tokens)),
        images: Some(model.modalities.input.iter().any(|kind| kind == "image")),
        ..ModelFacts::default()
    };
    add_efforts(id, model, &mut facts);
    if let Some(cost) = &model.cost {
        facts.price = Some(price_of(cost));
        for tier in cost.tiers.iter().filter(|it| it.tier["type"] == "context") {
            let above = tier.tier["size"].as_u64().unwrap_or(u64::MAX);
            facts.tiers.push(Tier { above, price: price_of(tier) });
        }
    }
    let mut entry = json!(facts);
    if model.status == "deprecated" {
        entry["deprecated"] = true.into();
    }
    if let Some(Served { npm, shape }) = &model.provider
        && (shape == "completions" || npm.ends_with("openai-compatible"))
    {
        entry["route"] = json!({ "wire": "chat" });
    }
    entry
}

fn add_efforts(id: &str, model: &Model, facts: &mut ModelFacts) {
    if model.reasoning && model.reasoning_options.is_none() {
        return;
    }
    let mut efforts = Vec::new();
    // The source lacks the switch of the Claude 4 models.
    let mut has_switch = id.contains("claude") && (id.contains("-4-") || id.contains("-4."));
    for option in model.reasoning_options.iter().flatten() {
        match option {
            ReasoningOption::Toggle => has_switch = true,
            ReasoningOption::Effort { values } => {
                has_switch |= values.iter().flatten().any(|it| it == "none");
                efforts.extend(
                    values.iter().flatten().filter(|it| *it != "none" && *it != "default").cloned(),
                );
            }
            ReasoningOption::BudgetTokens { min, max } => {
                let least =
                    min.and_then(|min| u64::try_from(min).ok()).unwrap_or(0).max(SMALLEST_BUDGET);
                facts.thinking_budget =
                    Some((least, max.unwrap_or(model.limit.output / 2).max(least)));
            }
            ReasoningOption::Other => {}
        }
    }
    if has_switch && model.reasoning {
        if efforts.is_empty() {
            efforts.push("on".into());
        }
        efforts.insert(0, "off".into());
    }
    facts.efforts = Some(efforts);
}

fn price_of(cost: &Cost) -> Price {
    Price {
        input: cost.input,
        cached_input: cost.cache_read,
        cache_write: cost.cache_write,
        output: cost.output,
        ..Price::default()
    }
}
