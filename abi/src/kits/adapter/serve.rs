//! One attempt at a reply. It only translates: `core-http` does the I/O.

use super::history::{Histories, SignaturesRefused};
use super::request::{Openings, RawGenerate, Request};
use super::{Decoded, Decoder, Endpoint, Wire, failure, sse};
use crate::agents::Closed;
use crate::http::{self, Fetch, Response};
use crate::log::Notice;
use crate::message::{Chunk, Usage};
use crate::models::{AboutProvider, Generated, code};
use crate::wire::lossy_text;
use crate::{Bytes, Call, Context, Error, Result, secrets, session};
use std::rc::Rc;
use std::time::Duration;

const BYTES_PER_TOKEN: u64 = 4;
/// After the last event, how long the end of the response may take for the connection to be kept.
const LINGER: Duration = Duration::from_millis(100);

struct Adapter<W: Wire> {
    wire: W,
    provider: String,
    url: String,
    endpoint: Endpoint,
    about: AboutProvider,
    openings: Openings,
    histories: Histories<W::State>,
}

impl Context {
    /// Provides the models of an endpoint that speaks `wire`.
    pub fn model_adapter<W: Wire>(&self, endpoint: Endpoint, wire: W) -> Result<()> {
        self.needs::<Fetch>();
        self.needs::<session::ReadHistory>();
        if let Some(name) = &endpoint.api_key_env {
            self.needs::<secrets::Get>();
            self.declare_secret(name)?;
        }
        let provider = endpoint.provider.clone().unwrap_or_else(|| self.row().into());
        let about = AboutProvider {
            context_window: endpoint.context_window,
            required_key: endpoint.api_key_env.clone().filter(|_| !endpoint.api_key_optional),
            image_models: endpoint.image_models(),
        };
        let adapter = Rc::new(Adapter {
            wire,
            provider: provider.clone(),
            url: endpoint.url(W::PATH),
            endpoint,
            about: about.clone(),
            openings: Openings::default(),
            histories: Histories::default(),
        });
        let this = adapter.clone();
        self.listen(async move |Closed { agent, .. }, _| {
            this.histories.forget(&agent);
            Ok(())
        });
        self.provide_member(&provider, &about, async move |RawGenerate(request), call| {
            adapter
                .generate(&request, &call)
                .await
                .map_err(|error| adapter.explain(error, call.row()))
        })?;
        Ok(())
    }
}

impl<W: Wire> Adapter<W> {
    async fn generate(&self, request: &Request, call: &Call<RawGenerate>) -> Result<Generated> {
        let mut may_unsign = true;
        loop {
            match self.attempt(request, call).await {
                Err(error)
                    if failure::is_about_signatures(&error) && std::mem::take(&mut may_unsign) =>
                {
                    call.log(&request.session)
                        .append(&SignaturesRefused { before: request.before })
                        .await?;
                    self.histories.forget(&request.session);
                }
                ended => return ended,
            }
        }
    }

    async fn attempt(&self, request: &Request, call: &Call<RawGenerate>) -> Result<Generated> {
        let key = self.key(call).await?;
        let (body, sent) = self.body(request, call).await?;
        let mut headers = vec![("content-type".into(), "application/json".into())];
        headers.extend(self.wire.headers(key.as_deref()));
        let replaced =
            |name: &str| self.endpoint.headers.keys().any(|it| it.eq_ignore_ascii_case(name));
        headers.retain(|(name, _)| !replaced(name));
        headers.extend(self.endpoint.headers.clone());
        let fetch = Fetch {
            method: "POST".into(),
            url: self.url.clone(),
            headers,
            body,
            first_byte_ms: self.endpoint.first_byte_timeout_ms.or(Some(600_000)),
            silence_ms: self.endpoint.silence_timeout_ms.or(Some(300_000)),
            ..Fetch::default()
        };
        // Providers quote the key that they refuse, and errors are logged.
        let hide_key = |error: Error| match key.as_ref().filter(|key| key.len() >= 8) {
            Some(key) => Error { message: error.message.replace(key, "***"), ..error },
            None => error,
        };
        let mut decoder = W::Decoder::default();
        let reply =
            receive(call.fetch(&fetch).await?, &mut decoder, call).await.map_err(hide_key)?;
        let usage = reply.usage.unwrap_or(Usage {
            input_tokens: sent,
            output_tokens: reply.bytes.div_ceil(BYTES_PER_TOKEN),
            estimated: true,
            ..Usage::default()
        });
        let finish = reply.into_finish()?;
        call.send(&Chunk::Usage { usage }).await?;
        self.warn_if_cut(request, sent, usage, call).await?;
        Ok(Generated { finish, replay_state: decoder.replay_state() })
    }

    /// The request's body, and about how many tokens its text has.
    async fn body(&self, request: &Request, ctx: &Context) -> Result<(Vec<Bytes>, u64)> {
        let opening = self.openings.of(request, &self.wire, &self.endpoint)?;
        let takes_images = self.about.takes_images(&opening.config.model);
        let (mut body, image_bytes) =
            self.histories.encode(&self.wire, request, &opening.config, takes_images, ctx).await?;
        if opening.bytes.ends_with(b"[") && body[0].starts_with(b",") {
            body[0] = body[0].slice(1..body[0].len());
        }
        body.insert(0, opening.bytes.clone());
        let bytes = body.iter().map(|part| part.len()).sum::<usize>().saturating_sub(image_bytes);
        Ok((body, bytes as u64 / BYTES_PER_TOKEN))
    }

    async fn key(&self, ctx: &Context) -> Result<Option<String>> {
        let Some(name) = &self.endpoint.api_key_env else { return Ok(None) };
        let key = ctx.call(&secrets::Get { name: name.clone() }).await?;
        if key.is_none() && !self.endpoint.api_key_optional {
            crate::bail!(code::MISSING_CREDENTIAL =>
                "{name} is not set. Export it, or run `dsh-host secret set {name}`, or pick another \
                 model with --model, such as a local ollama/MODEL. `dsh-host demo` needs no key"
            );
        }
        Ok(key)
    }

    /// Ollama drops the start of a prompt that is too long, and only its count gives that away.
    async fn warn_if_cut(
        &self,
        request: &Request,
        sent: u64,
        usage: Usage,
        ctx: &Context,
    ) -> Result<()> {
        let read = usage.total() - usage.output_tokens;
        if read < 256 || read.saturating_mul(2) > sent {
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
        let address = format!("`baseUrl` of row `{row}` ({})", self.endpoint.shown_base_url());
        let way_out = match (&*error.code, &self.endpoint.api_key_env) {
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
            (code::AUTH, _) if error.facts.get("status").is_some_and(|status| status == 403) => {
                ". It refuses this request: for its content, or because the key may not use this model".into()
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

async fn receive(
    mut response: Response,
    decoder: &mut impl Decoder,
    call: &Call<RawGenerate>,
) -> Result<Decoded> {
    if !(200..300).contains(&response.status) {
        return Err(failure::of_response(&mut response).await);
    }
    let mut events = sse::Events::default();
    let mut reply = Decoded::default();
    while !reply.done {
        let data = match response.data().await {
            // Only the usage can be missing.
            Err(_) if reply.is_complete() => None,
            data => data?,
        };
        let decoded = events.feed(data.as_deref(), |event| {
            reply.done |= event == b"[DONE]";
            if reply.done {
                return Ok(());
            }
            decoder.accept(&lossy_text(event), &mut reply)
        });
        for chunk in std::mem::take(&mut reply.chunks) {
            call.send(&chunk).await?;
        }
        decoded.and_then(|()| reply.check_size())?;
        if data.is_none() {
            return events
                .stray_text()
                .map_or(Ok(reply), |text| Err(failure::of_plain_body(&text)));
        }
    }
    call.timeout(LINGER, response.text(1024)).await;
    Ok(reply)
}
