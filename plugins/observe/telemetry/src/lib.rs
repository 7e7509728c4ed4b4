//! Turns the log into OpenTelemetry spans, and posts them as OTLP JSON. No prompt, argument or
//! result is sent.

mod spans;

use dsh_abi::http::Fetch;
use dsh_abi::session::Appended;
use dsh_abi::{Context, Handover, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use spans::Spans;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

const EXPORT_WITHIN: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Config {
    /// The collector's OTLP/HTTP address, before `/v1/traces`.
    endpoint: String,
    /// Request headers, whose values are secrets.
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// The resource's `service.name`. The default is `dsh-host`.
    service_name: Option<String>,
}

struct Exporter {
    config: Config,
    spans: RefCell<Spans>,
    /// An export is scheduled.
    due: Cell<bool>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<Fetch>();
    if !config.headers.is_empty() {
        ctx.needs::<dsh_abi::secrets::Get>();
    }
    let exporter =
        ctx.stateful(Exporter { config, spans: RefCell::default(), due: Cell::new(false) });
    let this = Rc::clone(&exporter);
    let root = ctx.clone();
    ctx.on_undo("export the last spans", async move {
        if !root.handed_over() {
            this.export(&root).await;
        }
        Ok(())
    });
    exporter.listen(async |this, Appended { session, events }, ctx| {
        for event in &events {
            this.spans.borrow_mut().add(&session, event)?;
        }
        if !this.spans.borrow().finished.is_empty() && !this.due.replace(true) {
            let root = ctx.root();
            ctx.root().spawn("export spans", async move {
                root.sleep(EXPORT_WITHIN).await?;
                this.due.set(false);
                if !root.handed_over() {
                    this.export(&root).await;
                }
                Ok(())
            });
        }
        Ok(())
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

impl Exporter {
    /// A collector that is down costs its spans, and nothing else.
    async fn export(&self, ctx: &Context) {
        let spans = std::mem::take(&mut self.spans.borrow_mut().finished);
        if spans.is_empty() {
            return;
        }
        match ctx.timeout(PATIENCE, self.post(spans, ctx)).await {
            Some(Ok(200..300)) => {}
            Some(Ok(status)) => {
                tracing::warn!("the collector answered {status}; check `endpoint` and `headers`")
            }
            Some(Err(error)) => tracing::warn!("spans were not exported: {error}"),
            None => tracing::warn!("the collector did not answer within {PATIENCE:?}"),
        }
    }

    async fn post(&self, spans: Vec<Value>, ctx: &Context) -> Result<u16> {
        let service = self.config.service_name.as_deref().unwrap_or("dsh-host");
        let scope = json!({"name": "dsh-host", "version": env!("CARGO_PKG_VERSION")});
        let resource = json!({"attributes": spans::attributes(json!({ "service.name": service }))});
        let body = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]}]});
        let mut headers = vec![("content-type".into(), "application/json".into())];
        for (name, secret) in &self.config.headers {
            headers.push((name.clone(), secret.reveal(ctx).await?));
        }
        let base = self.config.endpoint.trim_end_matches('/').trim_end_matches("/v1/traces");
        let request = Fetch {
            method: "POST".into(),
            url: format!("{base}/v1/traces"),
            headers,
            body: vec![body.to_string().into()],
            ..Fetch::default()
        };
        let mut response = ctx.fetch(&request).await?;
        response.text(4096).await?;
        Ok(response.status)
    }
}

impl Handover for Exporter {
    type Saved = Spans;

    async fn save(&self, _: &Context) -> Result<Spans> {
        Ok(self.spans.borrow().clone())
    }

    fn restore(&self, saved: Spans) -> Result<()> {
        self.spans.replace(saved);
        Ok(())
    }
}
