//! Speaks streaming Chat Completions to one provider. It only translates: `core-http` does the I/O.

mod config;
mod decode;
mod encode;
mod failure;
mod sse;

use config::Config;
use decode::Decoder;
use dsh_abi::http::{self, Fetch, Response};
use dsh_abi::log::Notice;
use dsh_abi::message::{Chunk, Usage};
use dsh_abi::models::{AboutProvider, Generate, Generated, code};
use dsh_abi::{Call, Context, Error, Result, secrets, session};
use encode::Histories;
use std::time::Duration;

const BYTES_PER_TOKEN: u64 = 4;
/// After the last event, how long the end of the response may take for the connection to be kept.
const LINGER: Duration = Duration::from_millis(100);

struct Adapter {
    provider: String,
    url: String,
    config: Config,
    histories: Histories,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<Fetch>();
    ctx.needs::<session::ReadHistory>();
    if let Some(name) = &config.api_key_env {
        ctx.needs::<secrets::Get>();
        ctx.declare_secret(name)?;
    }
    let provider = config.provider.clone().unwrap_or_else(|| ctx.row().into());
    let about = AboutProvider {
        context_window: config.context_window,
        required_key: config.api_key_env.clone().filter(|_| !config.api_key_optional),
    };
    let adapter = Adapter {
        provider: provider.clone(),
        url: config.url(),
        config,
        histories: Histories::default(),
    };
    ctx.provide_member(&provider, &about, async move |request, call| {
        adapter.generate(&request, &call).await.map_err(|error| adapter.explain(error, call.row()))
    })?;
    Ok(())
}

dsh_abi::plugin!(apply);

impl Adapter {
    async fn generate(&self, request: &Generate, call: &Call<Generate>) -> Result<Generated> {
        let key = self.key(call).await?;
        let body = self.histories.body(request, &self.provider, &self.config, call).await?;
        let sent = body.iter().map(|part| part.len() as u64).sum::<u64>() / BYTES_PER_TOKEN;
        let mut headers = vec![("content-type".into(), "application/json".into())];
        headers.extend(key.iter().map(|key| ("authorization".into(), format!("Bearer {key}"))));
        headers.extend(self.config.headers.clone());
        let (first_byte_ms, silence_ms) =
            (Some(self.config.first_byte_timeout_ms), Some(self.config.silence_timeout_ms));
        let fetch = Fetch {
            method: "POST".into(),
            url: self.url.clone(),
            headers,
            body,
            first_byte_ms,
            silence_ms,
        };

        // Providers quote the key that they refuse, and errors are logged.
        let hide_key = |error: Error| match key.as_ref().filter(|key| key.len() >= 8) {
            Some(key) => Error { message: error.message.replace(key, "***"), ..error },
            None => error,
        };
        let decoder = receive(call.fetch(&fetch).await?, call).await.map_err(hide_key)?;
        let estimate = Usage {
            input_tokens: sent,
            output_tokens: decoder.output_bytes.div_ceil(BYTES_PER_TOKEN),
            estimated: true,
            ..Usage::default()
        };
        let usage = decoder.usage.unwrap_or(estimate);
        let generated = decoder.finish()?;
        call.send(&Chunk::Usage { usage }).await?;
        self.warn_if_cut(request, sent, usage, call).await?;
        Ok(generated)
    }

    async fn key(&self, ctx: &Context) -> Result<Option<String>> {
        let Some(name) = &self.config.api_key_env else { return Ok(None) };
        let key = ctx.call(&secrets::Get { name: name.clone() }).await?;
        if key.is_none() && !self.config.api_key_optional {
            dsh_abi::bail!(code::MISSING_CREDENTIAL =>
                "{name} is not set. Export it, or run `dsh-host secret set {name}`, or pick another \
                 model with --model, such as a local ollama/MODEL. `dsh-host demo` needs no key"
            );
        }
        Ok(key)
    }

    /// Ollama drops the start of a prompt that is too long, and only its count gives that away.
    async fn warn_if_cut(
        &self,
        request: &Generate,
        sent: u64,
        usage: Usage,
        ctx: &Context,
    ) -> Result<()> {
        let read = usage.input_tokens + usage.cache_read_tokens;
        if read < 256 || read * 2 > sent {
            return Ok(());
        }
        let start = format!("provider `{}` may be cutting the prompt", self.provider);
        let log = ctx.log(&request.session);
        if request.at.step > 1
            && log.latest::<Notice>().await?.is_some_and(|last| last.text.starts_with(&start))
        {
            return Ok(());
        }
        let text = format!(
            "{start}: about {sent} tokens were sent, and it read {read}. Raise the server's context \
             size (Ollama: OLLAMA_CONTEXT_LENGTH or num_ctx; llama.cpp: --ctx-size)"
        );
        log.append(&Notice { text }).await
    }

    /// Adds who failed, and the way out.
    fn explain(&self, error: Error, row: &str) -> Error {
        let address = format!("`baseUrl` of row `{row}` ({})", self.config.shown_base_url());
        let way_out = match (&*error.code, &self.config.api_key_env) {
            (http::UNREACHABLE, _) => {
                format!(". Check that the server is running, and the {address}")
            }
            (http::TIMEOUT, _)
                if error.facts.get("limit").is_some_and(|limit| limit == "silence") =>
            {
                format!(". To wait longer, raise `silenceTimeoutMs` of row `{row}`")
            }
            (http::TIMEOUT, _) => {
                format!(". To wait longer, raise `firstByteTimeoutMs` of row `{row}`")
            }
            (code::AUTH, Some(name)) => format!(". Check the key in {name}"),
            (code::AUTH, None) => {
                format!(". Name the variable that holds your key in `apiKeyEnv` of row `{row}`")
            }
            (code::QUOTA, _) => {
                ". Add credit to the account, or pick another model with --model".into()
            }
            (code::CONTEXT_WINDOW_EXCEEDED, _) => {
                ". Shorten the task, or use a model or a server setting with a larger context"
                    .into()
            }
            (other, _) if other == code::MALFORMED_RESPONSE || other.starts_with("HTTP_") => {
                format!(". Check the model's name, and the {address}")
            }
            _ => String::new(),
        };
        let message = format!(
            "provider `{}`: {}{way_out}",
            self.provider,
            error.message.trim_end_matches('.')
        );
        Error { message, ..error }
    }
}

async fn receive(mut response: Response, call: &Call<Generate>) -> Result<Decoder> {
    if !(200..300).contains(&response.status) {
        return Err(failure::of_response(&mut response).await);
    }
    let (mut events, mut decoder) = (sse::Events::default(), Decoder::default());
    while !decoder.done {
        let data = match response.data().await {
            // Only the usage can be missing.
            Err(_) if decoder.is_complete() => None,
            data => data?,
        };
        let decoded = events.feed(data.as_deref(), |event| decoder.accept(event));
        for chunk in std::mem::take(&mut decoder.chunks) {
            call.send(&chunk).await?;
        }
        decoded?;
        if data.is_none() {
            return events
                .stray_text()
                .map_or(Ok(decoder), |text| Err(failure::of_plain_body(&text)));
        }
    }
    call.timeout(LINGER, response.text(1024)).await;
    Ok(decoder)
}
