//! One attempt at a reply. It only translates: `core-http` does the I/O.

use super::history::{Histories, SignaturesRefused};
use super::request::{Openings, RawGenerate, Request};
use super::suit::Recipient;
use super::{Decoded, Decoder, Endpoint, Wire, advice, failure, sse};
use crate::agents::Closed;
use crate::catalogue::AskServer;
use crate::http::{Fetch, Response};
use crate::log::Notice;
use crate::message::{Chunk, Usage};
use crate::models::{AboutProvider, Generated, code};
use crate::wire::lossy_text;
use crate::{Bytes, Call, Context, Error, Result, secrets, session};
use serde_json::Value;
use std::rc::Rc;
use std::time::Duration;

const MAX_ANSWER_BYTES: usize = 32 << 20;
/// A server that says nothing of its models should not hold up the first request for long.
const ASKING_MS: u64 = 3000;
const BYTES_PER_TOKEN: u64 = 4;
/// After the last event, how long the end of the response may take for the connection to be kept.
const LINGER: Duration = Duration::from_millis(100);

struct Adapter<W: Wire> {
    wire: W,
    provider: String,
    url: String,
    endpoint: Endpoint,
    openings: Openings<W>,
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
            image_models: endpoint.image_models.clone().unwrap_or_default(),
            address: Some(endpoint.shown_base_url().into()),
        };
        let adapter = Rc::new(Adapter {
            wire,
            provider: provider.split('#').next().unwrap_or_default().into(),
            url: endpoint.url(W::PATH),
            endpoint,
            openings: Openings::new(),
            histories: Histories::default(),
        });
        let this = adapter.clone();
        self.listen(async move |Closed { agent, .. }, _| {
            this.histories.forget(&agent);
            Ok(())
        });
        let this = adapter.clone();
        self.provide_member(&provider, &(), async move |asked, call| {
            this.ask_server(asked, &call).await
        })?;
        self.provide_member(&provider, &about, async move |RawGenerate(request), call| {
            adapter
                .generate(&request, &call)
                .await
                .map_err(|error| adapter.advise(error, call.row()))
        })?;
        Ok(())
    }
}

impl<W: Wire> Adapter<W> {
    async fn generate(&self, request: &Request, call: &Call<RawGenerate>) -> Result<Generated> {
        match self.attempt(request, true, call).await {
            Err(error) if error.facts.contains_key("signatures") => {
                let log = call.log(&request.session);
                log.append(&SignaturesRefused { before: log.state().await?.length }).await?;
                self.histories.forget(&request.session);
                self.attempt(request, false, call).await
            }
            ended => ended,
        }
    }

    async fn attempt(
        &self,
        request: &Request,
        may_sign: bool,
        call: &Call<RawGenerate>,
    ) -> Result<Generated> {
        let key = self.key(call).await?;
        let (body, sent) = self.body(request, may_sign, call).await?;
        let fetch = Fetch {
            method: "POST".into(),
            url: self.url.clone(),
            headers: self.headers(key.as_deref()),
            body,
            first_byte_ms: self.endpoint.first_byte_timeout_ms.or(Some(600_000)),
            silence_ms: self.endpoint.silence_timeout_ms.or(Some(300_000)),
            ..Fetch::default()
        };
        let mut decoder = W::Decoder::default();
        let mut reply = Decoded::default();
        let received = receive(call.fetch(&fetch).await?, &mut decoder, &mut reply, call).await;
        let counted = reply.usage;
        let usage = counted.unwrap_or(Usage {
            input_tokens: sent,
            output_tokens: reply.bytes.div_ceil(BYTES_PER_TOKEN),
            estimated: true,
            ..Usage::default()
        });
        let ended = received.and_then(|()| reply.into_finish());
        // A reply that was stopped is billed too.
        if ended.is_ok() || counted.is_some() {
            call.send(&Chunk::Usage { usage }).await?;
        }
        match ended {
            Ok(finish) => {
                self.warn_if_cut(request, sent, usage, call).await?;
                Ok(Generated { finish, replay_state: decoder.replay_state() })
            }
            Err(error) => Err(without_key(failure::explain(error, call).await, key.as_deref())),
        }
    }

    async fn ask_server(
        &self,
        AskServer { path, body }: AskServer,
        ctx: &Context,
    ) -> Result<Value> {
        let url = if path.starts_with('/') {
            self.endpoint.url_beside_api(&path)
        } else {
            self.endpoint.url(&path)
        };
        let mut fetch = Fetch {
            url,
            headers: self.headers(self.key(ctx).await?.as_deref()),
            first_byte_ms: Some(ASKING_MS),
            silence_ms: Some(ASKING_MS),
            ..Fetch::default()
        };
        if let Some(body) = body {
            fetch.method = "POST".into();
            fetch.body = vec![body.to_string().into()];
        }
        let mut response = ctx.fetch(&fetch).await?;
        let answer = response.bytes(MAX_ANSWER_BYTES).await?;
        if response.status != 200 {
            return Ok(Value::Null);
        }
        Ok(serde_json::from_slice(&answer).unwrap_or_default())
    }

    fn headers(&self, key: Option<&str>) -> Vec<(String, String)> {
        let mut headers = vec![("content-type".into(), "application/json".into())];
        match (&self.endpoint.api_key_header, key) {
            (Some(name), Some(key)) => {
                headers.extend(self.wire.headers(None));
                let scheme =
                    if name.eq_ignore_ascii_case("authorization") { "Bearer " } else { "" };
                headers.push((name.clone(), format!("{scheme}{key}")));
            }
            _ => headers.extend(self.wire.headers(key)),
        }
        let own = &self.endpoint.headers;
        headers.retain(|(name, _)| !own.keys().any(|it| it.eq_ignore_ascii_case(name)));
        headers.extend(own.clone());
        headers
    }

    /// The request's body, and about how many tokens its text has.
    async fn body(
        &self,
        request: &Request,
        may_sign: bool,
        ctx: &Context,
    ) -> Result<(Vec<Bytes>, u64)> {
        let opening = self.openings.of(request, &self.wire, &self.endpoint)?;
        let wire = opening.wire.as_ref().unwrap_or(&self.wire);
        let recipient = Recipient::new(&opening.config, &opening.facts);
        let (mut body, image_bytes) =
            self.histories.encode(wire, request, &recipient, may_sign, ctx).await?;
        if opening.bytes.ends_with(b"[") && body[0].starts_with(b",") {
            body[0] = body[0].slice(1..body[0].len());
        }
        body.insert(0, opening.bytes.clone());
        if let Some(field) = &opening.facts.quirks.cache_key_field
            && !self.endpoint.body.contains_key(field)
        {
            // Sessions share an opening, so this goes in front of its fields. A key has up to 64 letters.
            let key: String = request.session.chars().take(64).collect();
            body[0] = body[0].slice(1..body[0].len());
            body.insert(0, format!("{{{}:{},", Value::from(&**field), Value::from(key)).into());
        }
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
    fn advise(&self, error: Error, row: &str) -> Error {
        let mut message =
            format!("provider `{}`: {}", self.provider, error.message.trim_end_matches('.'));
        if let Some(way_out) = advice::way_out(&error, &self.endpoint, row) {
            message += &format!(". {way_out}");
        }
        Error { message, ..error }
    }
}

/// Providers quote the key that they refuse, and errors are logged.
fn without_key(mut error: Error, key: Option<&str>) -> Error {
    if let Some(key) = key.filter(|key| key.len() >= 8) {
        error.message = error.message.replace(key, secrets::MASK);
    }
    error
}

async fn receive(
    mut response: Response,
    decoder: &mut impl Decoder,
    reply: &mut Decoded,
    call: &Call<RawGenerate>,
) -> Result<()> {
    if !(200..300).contains(&response.status) {
        return Err(failure::of_response(&mut response).await);
    }
    let mut events = sse::Events::default();
    while !reply.done {
        let data = match response.data().await {
            // Only the usage can be missing.
            Err(_) if reply.is_complete() => None,
            data => data?,
        };
        let decoded = events.feed(data.as_deref(), |event| {
            reply.done |= event == b"[DONE]";
            // Gateways keep a connection alive with these.
            if reply.done || event.starts_with(b":") || event == b"null" {
                return Ok(());
            }
            decoder.accept(&lossy_text(event), reply)
        });
        for chunk in std::mem::take(&mut reply.chunks) {
            call.send(&chunk).await?;
        }
        decoded.and_then(|()| reply.check_size())?;
        if data.is_none() {
            return events.stray_text().map_or(Ok(()), |text| Err(failure::of_plain_body(&text)));
        }
    }
    call.timeout(LINGER, response.text(1024)).await;
    Ok(())
}
