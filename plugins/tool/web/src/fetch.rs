//! One page. Every redirect is judged like the first address.

use crate::{Config, markdown};
use dsh_abi::http::{Fetch, Hop, PRIVATE_ADDRESS, Response, follow_redirects, is_public};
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
const ACCEPT: &str = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5";
/// A content type with one of these in it is text.
const TEXT_TYPES: [&str; 6] = ["text/", "json", "xml", "javascript", "yaml", "toml"];

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    url: String,
}

pub async fn run(arguments: Arguments, config: &Config, call: &ToolContext) -> Result<String> {
    let url = Url::parse(arguments.url.trim()).context(|| {
        format!("`{}` is not an address such as https://example.com/", arguments.url)
    })?;
    let mut approved = Vec::new();
    follow_redirects(url, MAX_REDIRECTS, async |url| visit(url, &mut approved, config, call).await)
        .await
}

/// Judges one address, and asks for it. `approved` has the hosts that the person allowed for this call.
async fn visit(
    mut url: Url,
    approved: &mut Vec<String>,
    config: &Config,
    call: &ToolContext,
) -> Result<Hop<Url, String>> {
    let grant = Grant::of(call)?;
    url.set_fragment(None);
    let host = host_of(&url)?;
    let public_only = !fits(&config.allow_private, &host);
    if public_only && is_plainly_private(&url) {
        return Err(private_address(&format!("{host} is a private address"), &host, call));
    }
    let online = grant.network || grant.mode == SandboxMode::DangerFullAccess;
    if !online && !fits(&config.allow_hosts, &host) && !approved.contains(&host) {
        call.approve_as(format!("host:{host}"), format!("fetch {url}")).await?;
        approved.push(host.clone());
    }
    match call.timeout(TIME_LIMIT, get(&url, public_only, call)).await {
        None => bail!("{url} took over {TIME_LIMIT:?}"),
        Some(Err(error)) if error.is(PRIVATE_ADDRESS) => {
            Err(private_address(&error.message, &host, call))
        }
        Some(fetched) => fetched,
    }
}

fn host_of(url: &Url) -> Result<String> {
    let ("http" | "https", Some(host)) = (url.scheme(), url.host_str()) else {
        bail!("{url} is not an http or https address");
    };
    // The permission is a word in a list, and a host can have any such mark in its name.
    if host.contains(',') {
        bail!("`{host}` is not a host's name");
    }
    Ok(host.into())
}

fn fits(patterns: &[String], host: &str) -> bool {
    patterns.iter().any(|pattern| {
        let pattern = pattern.to_lowercase();
        match pattern.strip_prefix('*') {
            Some(ending) => host.ends_with(ending),
            None => host == pattern,
        }
    })
}

fn private_address(cause: &str, host: &str, ctx: &Context) -> Error {
    let way_out = format!("the user can list `{host}` in `allowPrivate` of row `{}`", ctx.row());
    Error::new(PRIVATE_ADDRESS, format_args!("{cause}; {way_out}"))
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

async fn get(url: &Url, public_only: bool, ctx: &Context) -> Result<Hop<Url, String>> {
    let request = Fetch {
        url: url.to_string(),
        headers: vec![
            ("accept".into(), ACCEPT.into()),
            ("accept-encoding".into(), "identity".into()),
        ],
        public_only,
        ..Fetch::default()
    };
    let mut response = ctx.fetch(&request).await?;
    if let Some(target) = response.redirect() {
        let target = url.join(target).context(|| "it redirects to an invalid address")?;
        return Ok(Hop::Redirect(target));
    }
    let text = read(&mut response, ctx).await;
    if !(200..300).contains(&response.status) {
        bail!("{url} answers with HTTP {}: {:.1000}", response.status, text.unwrap_or_default());
    }
    Ok(Hop::Done(format!("<url>{url}</url>\n{}", text?)))
}

async fn read(response: &mut Response, ctx: &Context) -> Result<String> {
    let content_type = response.header("content-type").unwrap_or("text/plain").to_lowercase();
    if !TEXT_TYPES.iter().any(|word| content_type.contains(word)) {
        bail!("it is {content_type}, and not text");
    }
    if let Some(compression) = response.header("content-encoding")
        && compression != "identity"
    {
        bail!("it came as {compression}, although it was asked for plain");
    }
    let bytes = response.bytes(MAX_BYTES).await?;
    let (text, ..) = encoding(&content_type, &bytes).decode(&bytes);
    let mut text = text.into_owned();
    if content_type.contains("html") {
        text = markdown::convert(text, ctx).await.context(|| "the page cannot be read")?;
    }
    if bytes.len() == MAX_BYTES {
        text += "\n[… the page is cut at 5 MB]";
    }
    Ok(text)
}

fn encoding(content_type: &str, body: &[u8]) -> &'static Encoding {
    if let Some(encoding) = charset(content_type) {
        return encoding;
    }
    // HTML may say it in a `meta` tag among its first 1,024 bytes.
    if content_type.contains("html") {
        let start = String::from_utf8_lossy(&body[..body.len().min(1024)]).to_lowercase();
        if let Some(encoding) = charset(&start) {
            return encoding.output_encoding();
        }
    }
    UTF_8
}

fn charset(text: &str) -> Option<&'static Encoding> {
    let (_, rest) = text.split_once("charset=")?;
    let mut words = rest.split(['"', '\'', ';', '>', '/', ' ']);
    Encoding::for_label(words.find(|word| !word.is_empty())?.as_bytes())
}
