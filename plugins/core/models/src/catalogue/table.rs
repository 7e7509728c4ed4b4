//! The models of the public source, a line each: `PROVIDER/MODEL`, a tab, and facts as JSON. Only the
//! line that is asked for is parsed.

use serde_json::{Map, Value};
use std::borrow::Cow;
use std::path::{Path, PathBuf};

const BUNDLED: &str = include_str!("models.tsv");
/// The providers that make models, whose facts hold for the same model behind a gateway.
const MAKERS: [&str; 9] =
    ["anthropic", "openai", "deepseek", "gemini", "mistral", "xai", "moonshot", "zai", "qwen"];
/// Bedrock puts these before the id of a model that is served from several regions.
const REGIONS: [&str; 9] =
    ["us.", "eu.", "au.", "jp.", "in.", "ca.", "apac.", "us-gov.", "global."];

pub struct Table(Cow<'static, str>);

pub fn refreshed_path(home: &Path) -> PathBuf {
    home.join("models.tsv")
}

impl Table {
    /// The newer of the bundled one and the home's. The first line of each ends with its date.
    pub fn load(home: &Path) -> Self {
        let date = |text: &str| text.lines().next()?.rsplit(' ').next().map(String::from);
        match std::fs::read_to_string(refreshed_path(home)) {
            Ok(text) if text.starts_with('#') && date(&text) >= date(BUNDLED) => Self(text.into()),
            _ => Self(BUNDLED.into()),
        }
    }

    pub fn find(&self, provider: &str, model: &str) -> Option<Map<String, Value>> {
        self.line(provider, model).or_else(|| self.line(provider, plain_id(model)))
    }

    /// What a model can do wherever it is served. Its price and its efforts depend on the server.
    pub fn find_anywhere(&self, model: &str) -> Option<Map<String, Value>> {
        let model = model.rsplit('/').next()?;
        let mut facts = MAKERS.iter().find_map(|maker| self.find(maker, model))?;
        facts.retain(|key, _| ["contextWindow", "maxOutput", "images"].contains(&&**key));
        Some(facts)
    }

    fn line(&self, provider: &str, model: &str) -> Option<Map<String, Value>> {
        let start = format!("\n{provider}/{model}\t");
        let at = memchr::memmem::find(self.0.as_bytes(), start.as_bytes())?;
        serde_json::from_str(self.0[at + start.len()..].lines().next()?).ok()
    }

    /// The ids of a provider's models, without those that are on their way out.
    pub fn models_of<'a>(&'a self, provider: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| {
            let (model, facts) =
                line.strip_prefix(provider)?.strip_prefix('/')?.split_once('\t')?;
            (!facts.contains("\"deprecated\":true")).then_some(model)
        })
    }
}

/// An id without its region, its version and its date.
pub fn plain_id(model: &str) -> &str {
    let mut id = REGIONS.iter().find_map(|region| model.strip_prefix(region)).unwrap_or(model);
    if let Some((start, version)) = id.rsplit_once('-')
        && version.contains(':')
        && version.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())
    {
        id = start;
    }
    for pattern in ["-20000000", "-2000-00-00"] {
        let Some((start, end)) = id.split_at_checked(id.len().saturating_sub(pattern.len())) else {
            continue;
        };
        let fits = |(c, wanted): (char, char)| c == wanted || (wanted == '0' && c.is_ascii_digit());
        if !start.is_empty() && end.chars().zip(pattern.chars()).all(fits) {
            return start;
        }
    }
    id
}
