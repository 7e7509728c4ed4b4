//! Searching, through the provider that the person chose.

use dsh_abi::http::Fetch;
use dsh_abi::{Context, Result, ResultExt, Secret, bail, code};
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use std::time::Duration;
use url::Url;

const MAX_QUERIES: usize = 4;
const MAX_RESULTS: usize = 8;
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

pub fn register(Provider { provider: kind, url, api_key }: Provider, ctx: &Context) -> Result<()> {
    let usual = match kind {
        Kind::Brave => Some(("https://api.search.brave.com/res/v1/web/search", "BRAVE_API_KEY")),
        Kind::Tavily => Some(("https://api.tavily.com/search", "TAVILY_API_KEY")),
        Kind::Searxng => None,
    };
    let Some(url) = url.as_deref().or(usual.map(|it| it.0)).and_then(|url| Url::parse(url).ok())
    else {
        bail!(code::BAD_CONFIG => "`search` needs a `url` that starts with http:// or https://");
    };
    let usual_key = usual.filter(|_| api_key.is_none()).map(|it| it.1);
    usual_key.map(|name| ctx.declare_secret(name)).transpose()?;
    let engine =
        std::rc::Rc::new(Engine { kind, url, key: api_key.or(usual_key.map(Secret::named)) });
    let this = engine.clone();
    ctx.offer_only_if(&["web_search"], async move |_, ctx| Ok(this.key(&ctx).await.is_ok()));
    ctx.parallel_tool(
        "web_search",
        "Search the web, with up to 4 queries.",
        async move |Arguments { queries }, call| {
            if !(1..=MAX_QUERIES).contains(&queries.len()) {
                bail!("give from 1 to {MAX_QUERIES} queries");
            }
            let all = join_all(queries.iter().map(|query| engine.search(query, &call)));
            let Some(all) = call.timeout(TIME_LIMIT, all).await else {
                bail!("the search took over {TIME_LIMIT:?}")
            };
            if let Some(Err(error)) = all.first().filter(|_| all.iter().all(Result::is_err)) {
                return Err(error.clone());
            }
            let section = |(query, found): (_, Result<String>)| {
                format!("# {query}\n{}", found.unwrap_or_else(|error| error.message))
            };
            Ok(queries.iter().zip(all).map(section).collect::<Vec<_>>().join("\n"))
        },
    )
}

impl Engine {
    async fn key(&self, ctx: &Context) -> Result<String> {
        match &self.key {
            Some(key) => key.reveal(ctx).await,
            None => Ok(String::new()),
        }
    }

    async fn search(&self, query: &str, ctx: &Context) -> Result<String> {
        let mut url = self.url.clone();
        let key = self.key(ctx).await?;
        let mut fetch = Fetch::default();
        let mut header = |name: &str, value: &str| fetch.headers.push((name.into(), value.into()));
        header("accept", "application/json");
        let (list, excerpt) = match self.kind {
            Kind::Brave => {
                url.query_pairs_mut()
                    .append_pair("q", query)
                    .append_pair("count", &MAX_RESULTS.to_string());
                header("x-subscription-token", &key);
                ("/web/results", "description")
            }
            Kind::Tavily => {
                header("authorization", &format!("Bearer {key}"));
                header("content-type", "application/json");
                fetch.method = "POST".into();
                fetch.body =
                    vec![json!({ "query": query, "max_results": MAX_RESULTS }).to_string().into()];
                ("/results", "content")
            }
            Kind::Searxng => {
                url.query_pairs_mut().append_pair("q", query).append_pair("format", "json");
                ("/results", "content")
            }
        };
        let mut response = ctx.fetch(&Fetch { url: url.into(), ..fetch }).await?;
        let body = response.text(4 << 20).await?;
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
        let found: Value =
            serde_json::from_str(&body).context(|| "the search provider's answer is not JSON")?;
        let results =
            found.pointer(list).and_then(Value::as_array).into_iter().flatten().take(MAX_RESULTS);
        let entry = |result: &Value| {
            let [title, url, excerpt] =
                ["title", "url", excerpt].map(|key| result[key].as_str().unwrap_or_default());
            format!("- {title:.200}\n  {url}\n  {excerpt:.1000}\n")
        };
        Ok(Some(results.map(entry).collect::<String>())
            .filter(|text| !text.is_empty())
            .unwrap_or("No results.\n".into()))
    }
}
