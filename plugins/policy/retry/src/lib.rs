//! Repeats a model request that failed for a reason that may pass, within the same step.

use dsh_abi::log::Retry;
use dsh_abi::message::{Chunk, Finish};
use dsh_abi::models::{Generate, Generated, Stream, code};
use dsh_abi::{Context, Error, Next, Received, Result, Unread, http};
use schemars::JsonSchema;
use serde::Deserialize;
use std::time::Duration;

const PASSING: [&str; 6] = [
    code::EMPTY_RESPONSE,
    code::RATE_LIMIT,
    code::SERVER,
    code::STREAM_CLOSED,
    http::TIMEOUT,
    http::TRANSPORT,
];

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// How often one request is repeated.
    max_retries: u32,
    /// The first wait. Each is twice the one before.
    initial_delay_ms: u64,
    /// The longest wait of our own choosing.
    max_delay_ms: u64,
    /// If a provider asks for a longer wait than this, the turn ends instead.
    max_retry_after_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_retries: 5,
            initial_delay_ms: 500,
            max_delay_ms: 10_000,
            max_retry_after_ms: 60_000,
        }
    }
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.intercept(async move |request, next| persist(&config, request, next).await);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn persist(
    config: &Config,
    request: Received<Unread<Stream>>,
    next: Next<Unread<Stream>>,
) -> Result<Received<Generated>> {
    let mut retry = 0;
    loop {
        let failure = match next.run(&request).await {
            Ok(generated) => return Ok(generated),
            Err(failure) => failure,
        };
        retry += 1;
        let Generate { session, at, header, .. }: Generate = request.read()?;
        // An address that has not worked yet in this turn is more likely wrong than down.
        let restarting = failure.is(http::UNREACHABLE) && (at.step > 1 || retry > 1);
        let advised = failure.facts.get("retry").and_then(|advice| advice.as_bool());
        let may_pass = advised.unwrap_or(restarting || PASSING.contains(&&*failure.code));
        if retry > config.max_retries || !may_pass {
            return Err(failure);
        }
        let delay_ms = config.delay_ms(retry, &failure)?;
        next.send(&Chunk::Finish { reason: Finish::Error { failure: failure.clone() } }).await?;
        let event = Retry {
            at,
            provider: header.config.provider,
            retry,
            max_retries: config.max_retries,
            delay_ms,
            failure,
        };
        next.log(&session).append(&event).await?;
        next.sleep(Duration::from_millis(delay_ms)).await?;
    }
}

impl Config {
    fn delay_ms(&self, retry: u32, failure: &Error) -> Result<u64> {
        match failure.facts.get("providerRetryAfterMs").and_then(|asked| asked.as_u64()) {
            Some(asked) if asked <= self.max_retry_after_ms => Ok(asked),
            Some(asked) => {
                let message = format!(
                    "{failure}. The provider asks for a wait, so come back in {}",
                    roughly(asked / 1000)
                );
                Err(Error { message, ..failure.clone() })
            }
            None => {
                let doubled = self.initial_delay_ms.saturating_mul(1 << (retry - 1).min(32));
                Ok((doubled.min(self.max_delay_ms) as f64 * (0.9 + 0.2 * fastrand::f64())) as u64)
            }
        }
    }
}

fn roughly(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} seconds"),
        120..7200 => format!("{} minutes", seconds.div_ceil(60)),
        _ => format!("{} hours", seconds.div_ceil(3600)),
    }
}
