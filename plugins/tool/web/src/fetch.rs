//! One page. Every redirect is judged like the first address.

use crate::{Config, markdown};
use dsh_abi::http::{Fetch, PRIVATE_ADDRESS, Response, is_public};
use dsh_abi::tools::ToolContext;
use dsh_abi::world::{Grant, SandboxMode};
use dsh_abi::{Context, Error, Result, ResultExt, bail};
use encoding_rs::{Encoding, UTF_8};
use schemars::JsonSchema;
use serde::Deserialize;
use std::time::Duration;
use url::{Host, Url};

const MAX_REDIRECTS: usize = 5;
const MAX_BYTES: usize = 5_000_000;
const TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    url: String,
}

fn fits(patterns: &[String], host: &str) -> bool {
    patterns.iter().map(|it| it.to_lowercase()).any(|pattern| match pattern.strip_prefix('*') {
        Some(ending) => host.ends_with(ending),
        None => host == pattern,
    })
}

pub async fn run(
    Arguments { url }: Arguments,
    config: &Config,
    call: &ToolContext,
) -> Result<String> {
    let mut url = Url::parse(url.trim())
        .context(|| format!("`{url}` is not an address such as https://example.com/"))?;
    let grant = Grant::of(call)?;
    let mut approved = Vec::new();
    let online = grant.network || grant.mode == SandboxMode::DangerFullAccess;
    for _ in 0..=MAX_REDIRECTS {
        url.set_fragment(None);
        let ("http" | "https", Some(host)) = (url.scheme(), url.host_str().map(String::from))
        else {
            bail!("{url} is not an http or https address");
        };
        // The permission is a word in a list, and a host can have any such mark in its name.
        if host.contains(',') {
            bail!("`{host}` is not a host's name");
        }
        let public_only = !fits(&config.allow_private, &host);
        let refuse = |cause: String| {
            let way_out =
                format!("the user can list `{host}` in `allowPrivate` of row `{}`", call.row());
            Error::new(PRIVATE_ADDRESS, format_args!("{cause}; {way_out}"))
        };
        if public_only && is_plainly_private(&url) {
            return Err(refuse(format!("{host} is a private address")));
        }
        if !online && !fits(&config.allow_hosts, &host) && !approved.contains(&host) {
            call.approve_as(format!("host:{host}"), format!("fetch {url}")).await?;
            approved.push(host.clone());
        }
        let Some(fetched) = call.timeout(TIME_LIMIT, get(&url, public_only, call)).await else {
            bail!("{url} took over {TIME_LIMIT:?}");
        };
        match fetched {
            Ok(Fetched::Page(text)) => return Ok(format!("<url>{url}</url>\n{text}")),
            Ok(Fetched::Moved(target)) => {
                url = url.join(&target).context(|| "it redirects to an invalid address")?
            }
            Err(error) if error.is(PRIVATE_ADDRESS) => return Err(refuse(error.message)),
            Err(error) => return Err(error),
        }
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

/// Any other name is looked up only once it is approved, since the lookup itself carries text out.
fn is_plainly_private(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => !is_public(address.into()),
        Some(Host::Ipv6(address)) => !is_public(address.into()),
        Some(Host::Domain(name)) => {
            let last = name.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
            ["localhost", "local", "internal", "localdomain"].contains(&last)
        }
        None => false,
    }
}

enum Fetched {
    Page(String),
    Moved(String),
}

async fn get(url: &Url, public_only: bool, ctx: &Context) -> Result<Fetched> {
    let accept = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5";
    let headers =
        vec![("accept".into(), accept.into()), ("accept-encoding".into(), "identity".into())];
    let mut response = ctx
        .fetch(&Fetch { url: url.to_string(), headers, public_only, ..Fetch::default() })
        .await?;
    match (response.status, response.header("location")) {
        (301..=303 | 307 | 308, Some(target)) => Ok(Fetched::Moved(target.into())),
        (200..=299, _) => read(&mut response, ctx).await.map(Fetched::Page),
        (status, _) => {
            let said = read(&mut response, ctx).await.unwrap_or_default();
            Err(Error::msg(format_args!("{url} answers with HTTP {status}: {said:.1000}")))
        }
    }
}

async fn read(response: &mut Response, ctx: &Context) -> Result<String> {
    let kind = response.header("content-type").unwrap_or("text/plain").to_lowercase();
    if !["text/", "json", "xml", "javascript", "yaml", "toml"]
        .iter()
        .any(|word| kind.contains(word))
    {
        bail!("it is {kind}, and not text");
    }
    if let Some(packing) = response.header("content-encoding").filter(|it| *it != "identity") {
        bail!("it came as {packing}, although it was asked for plain");
    }
    let bytes = response.bytes(MAX_BYTES).await?;
    // HTML may say it in a `meta` tag among its first 1,024 bytes.
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(1024)]).to_lowercase();
    let text = charset(&kind)
        .or_else(|| {
            charset(&start).filter(|_| kind.contains("html")).map(Encoding::output_encoding)
        })
        .unwrap_or(UTF_8)
        .decode(&bytes)
        .0
        .into_owned();
    let text = if kind.contains("html") {
        markdown::convert(text, ctx).await.context(|| "the page cannot be read")?
    } else {
        text
    };
    Ok(if bytes.len() == MAX_BYTES { text + "\n[… the page is cut at 5 MB]" } else { text })
}

fn charset(text: &str) -> Option<&'static Encoding> {
    let mut words = text.split_once("charset=")?.1.split(['"', '\'', ';', '>', '/', ' ']);
    Encoding::for_label(words.find(|word| !word.is_empty())?.as_bytes())
}
