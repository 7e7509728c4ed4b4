//! What servers say of their own models.

use super::providers::ServerKind;
use dsh_abi::budget::Price;
use dsh_abi::catalogue::{AskServer, ModelFacts, Tier};
use dsh_abi::{Context, Result};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const LEVELS: [&str; 6] = ["minimal", "low", "medium", "high", "xhigh", "max"];

pub struct Server<'a> {
    pub kind: ServerKind,
    /// What its adapter has registered as.
    pub member: &'a str,
    pub ctx: &'a Context,
}

impl Server<'_> {
    async fn ask(&self, path: &str, body: Option<Value>) -> Result<Value> {
        self.ctx.call_member(self.member, &AskServer { path: path.into(), body }).await
    }

    /// Fails if the server cannot be reached. One that says nothing gives no facts.
    pub async fn describe(&self, model: &str) -> Result<ModelFacts> {
        match self.kind {
            ServerKind::Anthropic => {
                Ok(anthropic(&self.ask(&format!("v1/models/{model}"), None).await?))
            }
            ServerKind::Ollama => self.ollama(model).await,
            ServerKind::LlamaCpp => Ok(llama_cpp(&self.ask("/props", None).await?)),
            _ => Ok(self.list().await?.remove(model).unwrap_or_default()),
        }
    }

    pub async fn list(&self) -> Result<BTreeMap<String, ModelFacts>> {
        let mut models = BTreeMap::new();
        if self.kind == ServerKind::LmStudio {
            for entry in items(&self.ask("/api/v1/models", None).await?["models"]) {
                if let Some(id) = entry["key"].as_str().filter(|_| entry["type"] == "llm") {
                    models.insert(id.into(), lm_studio(entry));
                }
            }
            return Ok(models);
        }
        for entry in items(&self.ask("models", None).await?["data"]) {
            let Some(id) = entry["id"].as_str() else { continue };
            let facts = match entry["owned_by"].as_str() {
                _ if self.kind == ServerKind::Ollama => self.ollama(id).await?,
                Some("llamacpp") => llama_cpp(&self.ask("/props", None).await?),
                _ => listed(entry),
            };
            models.insert(id.into(), facts);
        }
        Ok(models)
    }

    /// The window that a model was trained for is not the one that it is served with. That shows
    /// once it is loaded, or in its parameters.
    async fn ollama(&self, model: &str) -> Result<ModelFacts> {
        let shown = self.ask("/api/show", Some(json!({ "model": model }))).await?;
        let loaded = self.ask("/api/ps", None).await?;
        let is_it = |it: &&Value| {
            [model, &format!("{model}:latest")].contains(&it["name"].as_str().unwrap_or_default())
        };
        let served = items(&loaded["models"])
            .iter()
            .find(is_it)
            .and_then(|it| it["context_length"].as_u64());
        let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
        let set = parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok());
        let can = |what: &str| {
            shown["capabilities"].as_array().map(|all| all.iter().any(|it| it == what))
        };
        Ok(ModelFacts {
            context_window: served.or(set),
            images: can("vision"),
            tools: can("tools"),
            efforts: can("thinking").map(|thinks| {
                if thinks { words(&["off", "low", "medium", "high"]) } else { Vec::new() }
            }),
            ..ModelFacts::default()
        })
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

fn tokens(count: &Value) -> Option<u64> {
    count.as_u64().filter(|tokens| *tokens > 0)
}

fn anthropic(model: &Value) -> ModelFacts {
    let can = &model["capabilities"];
    let has = |capability: &Value| capability["supported"] == true;
    let mut facts = ModelFacts {
        context_window: tokens(&model["max_input_tokens"]),
        max_output: tokens(&model["max_tokens"]),
        images: can["image_input"]["supported"].as_bool(),
        ..ModelFacts::default()
    };
    let thinking = &can["thinking"]["types"];
    if thinking.is_object() {
        let mut efforts = words(&LEVELS);
        efforts.retain(|level| has(&can["effort"][level]));
        if has(&thinking["disabled"]) || has(&thinking["enabled"]) {
            efforts.insert(0, "off".into());
        }
        facts.efforts = Some(efforts);
        if has(&thinking["enabled"]) {
            facts.thinking_budget = Some((1024, facts.max_output.unwrap_or(32_000) / 2));
        }
        facts.quirks.fixed_thinking = !has(&thinking["adaptive"]);
    }
    facts
}

fn llama_cpp(properties: &Value) -> ModelFacts {
    let template = &properties["chat_template_caps"];
    ModelFacts {
        context_window: tokens(&properties["default_generation_settings"]["n_ctx"]),
        images: properties["modalities"]["vision"].as_bool(),
        tools: template["supports_tools"].as_bool().or(template["supports_tool_calls"].as_bool()),
        ..ModelFacts::default()
    }
}

fn lm_studio(model: &Value) -> ModelFacts {
    let loaded = tokens(&model["loaded_instances"][0]["config"]["context_length"]);
    ModelFacts {
        context_window: loaded.or(tokens(&model["max_context_length"])),
        images: model["capabilities"]["vision"].as_bool(),
        ..ModelFacts::default()
    }
}

/// An entry of the usual list, with what vLLM and OpenRouter add to it.
fn listed(model: &Value) -> ModelFacts {
    let has = |list: &Value, word: &str| list.as_array().map(|all| all.iter().any(|it| it == word));
    let mut facts = ModelFacts {
        context_window: tokens(&model["max_model_len"]).or(tokens(&model["context_length"])),
        max_output: tokens(&model["top_provider"]["max_completion_tokens"]),
        images: has(&model["architecture"]["input_modalities"], "image"),
        tools: has(&model["supported_parameters"], "tools"),
        price: price(&model["pricing"]),
        ..ModelFacts::default()
    };
    if let Some(levels) = model["reasoning"]["supported_efforts"].as_array() {
        let mut efforts = words(&LEVELS);
        efforts.retain(|level| levels.iter().any(|it| it == level));
        if model["reasoning"]["mandatory"] != true {
            efforts.insert(0, "off".into());
        }
        facts.efforts = Some(efforts);
    }
    for entry in items(&model["pricing"]["overrides"]) {
        if let Some(above) = entry["min_prompt_tokens"].as_u64()
            && let Some(price) = price(entry)
        {
            facts.tiers.push(Tier { above, price });
        }
    }
    facts
}

/// OpenRouter's prices are text, for one token, and negative if they vary.
fn price(pricing: &Value) -> Option<Price> {
    let per_million = |key: &str| {
        let dollars: f64 = pricing[key].as_str()?.parse().ok()?;
        (dollars >= 0.0).then_some((dollars * 1e12).round() / 1e6)
    };
    Some(Price {
        input: per_million("prompt")?,
        cached_input: per_million("input_cache_read"),
        cache_write: per_million("input_cache_write"),
        output: per_million("completion")?,
        ..Price::default()
    })
}
