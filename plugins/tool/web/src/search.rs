//! Searching, through the provider that the person chose.

use dsh_abi::http::Fetch;
use dsh_abi::{Context, Result, ResultExt, Secret, bail, code};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::rc::Rc;
use std::time::Duration;
use url::Url;

const MAX_QUERIES: usize = 4;
const MAX_RESULTS: usize = 8;
const MAX_ANSWER_BYTES: usize = 4 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    /// Whose protocol it speaks.
    provider: Kind,
    /// Its address. Only SearXNG needs one, such as `http://localhost:8888/search`.
    url: Option<String>,
    /// Its key. The default is BRAVE_API_KEY or TAVILY_API_KEY.
    api_key: Option<Secret>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Brave,
    Tavily,
    Searxng,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    queries: Vec<String>,
}

struct Engine {
    kind: Kind,
    url: Url,
    key: Option<Secret>,
}

pub fn register(provider: Provider, ctx: &Context) -> Result<()> {
    let engine = Rc::new(Engine::new(provider, ctx)?);
    let this = engine.clone();
    ctx.offer_only_if(&["web_search"], async move |_, ctx| Ok(this.key(&ctx).await.is_ok()));
    let description = "Search the web, with up to 4 queries.";
    ctx.parallel_tool("web_search", description, async move |Arguments { queries }, call| {
        engine.search_all(&queries, &call).await
    })
}

impl Kind {
    fn default_url(self) -> Option<&'static str> {
        match self {
            Self::Brave => Some("https://api.search.brave.com/res/v1/web/search"),
            Self::Tavily => Some("https://api.tavily.com/search"),
            Self::Searxng => None,
        }
    }

    fn default_key_name(self) -> Option<&'static str> {
        match self {
            Self::Brave => Some("BRAVE_API_KEY"),
            Self::Tavily => Some("TAVILY_API_KEY"),
            Self::Searxng => None,
        }
    }

    /// The results in a provider's answer, as text for the model.
    fn list_results(self, answer: &Value) -> String {
        let (results, excerpt_key) = match self {
            Self::Brave => (&answer["web"]["results"], "description"),
            Self::Tavily | Self::Searxng => (&answer["results"], "content"),
        };
        let mut text = String::new();
        for result in results.as_array().into_iter().flatten().take(MAX_RESULTS) {
            let title = result["title"].as_str().unwrap_or_default();
            let url = result["url"].as_str().unwrap_or_default();
            let excerpt = result[excerpt_key].as_str().unwrap_or_default();
            text += &format!("- {title:.200}\n  {url}\n  {excerpt:.1000}\n");
        }
        if text.is_empty() {
            return "No results.\n".into();
        }
        text
    }
}

impl Engine {
    fn new(provider: Provider, ctx: &Context) -> Result<Self> {
        let kind = provider.provider;
        let url = provider.url.as_deref().or(kind.default_url());
        let Some(Ok(url)) = url.map(Url::parse) else {
            bail!(code::BAD_CONFIG => "`search` needs a `url` that starts with http:// or https://");
        };
        let mut key = provider.api_key;
        if key.is_none()
            && let Some(name) = kind.default_key_name()
        {
            ctx.declare_secret(name)?;
            key = Some(Secret::named(name));
        }
        Ok(Self { kind, url, key })
    }

    async fn key(&self, ctx: &Context) -> Result<String> {
        match &self.key {
            Some(key) => key.reveal(ctx).await,
            None => Ok(String::new()),
        }
    }

    /// Fails only if every query does.
    async fn search_all(&self, queries: &[String], ctx: &Context) -> Result<String> {
        if !(1..=MAX_QUERIES).contains(&queries.len()) {
            bail!("give from 1 to {MAX_QUERIES} queries");
        }
        let searches = join_all(queries.iter().map(|query| self.search(query, ctx)));
        let Some(mut answers) = ctx.timeout(TIME_LIMIT, searches).await else {
            bail!("the search took over {TIME_LIMIT:?}")
        };
        if answers.iter().all(Result::is_err) {
            return answers.remove(0);
        }
        let mut sections = Vec::new();
        for (query, answer) in queries.iter().zip(answers) {
            let text = answer.unwrap_or_else(|error| error.message);
            sections.push(format!("# {query}\n{text}"));
        }
        Ok(sections.join("\n"))
    }

    async fn search(&self, query: &str, ctx: &Context) -> Result<String> {
        let key = self.key(ctx).await?;
        let mut response = ctx.fetch(&self.request(query, key)).await?;
        let body = response.text(MAX_ANSWER_BYTES).await?;
        if response.status == 403 && matches!(self.kind, Kind::Searxng) {
            bail!(
                "SearXNG answers with HTTP 403; add `json` to `search.formats` in its settings.yml"
            );
        }
        if response.status != 200 {
            bail!(
                "the search provider of row `{}` answers with HTTP {}: {body:.400}",
                ctx.row(),
                response.status
            );
        }
        let answer: Value =
            serde_json::from_str(&body).context(|| "the search provider's answer is not JSON")?;
        Ok(self.kind.list_results(&answer))
    }

    fn request(&self, query: &str, key: String) -> Fetch {
        let mut url = self.url.clone();
        let mut fetch = Fetch::default();
        fetch.headers.push(("accept".into(), "application/json".into()));
        match self.kind {
            Kind::Brave => {
                url.query_pairs_mut()
                    .append_pair("q", query)
                    .append_pair("count", &MAX_RESULTS.to_string());
                fetch.headers.push(("x-subscription-token".into(), key));
            }
            Kind::Tavily => {
                let body = json!({ "query": query, "max_results": MAX_RESULTS });
                fetch.method = "POST".into();
                fetch.headers.push(("authorization".into(), format!("Bearer {key}")));
                fetch.headers.push(("content-type".into(), "application/json".into()));
                fetch.body = vec![body.to_string().into()];
            }
            Kind::Searxng => {
                url.query_pairs_mut().append_pair("q", query).append_pair("format", "json");
            }
        }
        Fetch { url: url.into(), ..fetch }
    }
}
