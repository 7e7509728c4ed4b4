//! What pages ask, answered on the host's thread.

use crate::{Site, inspector, items, markdown, rows, sessions};
use dsh_abi::feed::Respond;
use dsh_abi::host::{Configuration, Inspect, Reload};
use dsh_abi::panels::{Card, Panel};
use dsh_abi::rpc::params;
use dsh_abi::{Context, Result, bail, secrets};
use futures_util::StreamExt;
use futures_util::lock::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::rc::Rc;
use tokio::sync::{mpsc, oneshot};

pub struct PageRequest {
    pub method: String,
    pub params: Value,
    pub answer: oneshot::Sender<Result<Value>>,
}

/// The parameters that many methods share. What `name` and `number` mean depends on the method.
#[derive(Default, Deserialize)]
#[serde(default)]
struct About {
    session: String,
    name: String,
    number: Option<u64>,
}

pub async fn answer_all(
    mut asked: mpsc::UnboundedReceiver<PageRequest>,
    site: Rc<RefCell<Option<Site>>>,
    ctx: Context,
) -> Result<()> {
    let changing = Mutex::new(());
    let each = async |PageRequest { method, params, answer: sender }| {
        let Some(site) = site.borrow().clone() else { return };
        let _ = sender.send(answer(&method, params, &site, &changing, &ctx).await);
    };
    futures_util::stream::poll_fn(|task| asked.poll_recv(task))
        .for_each_concurrent(None, each)
        .await;
    Ok(())
}

async fn answer(
    method: &str,
    given: Value,
    site: &Site,
    changing: &Mutex<()>,
    ctx: &Context,
) -> Result<Value> {
    let About { session, name, number } = About::deserialize(&given)?;
    Ok(match method {
        "choices" => sessions::choices(site, ctx).await?,
        "sessions" => sessions::list(&name, ctx).await?,
        "overview" => sessions::overview(session, site, ctx).await?,
        "page" => items::page(&session, number, ctx).await?,
        "send" => sessions::send(params(given)?, site, changing, ctx).await?,
        "stop" => json!(ctx.stop_agent(&session).await?),
        "withdraw" => json!(sessions::withdraw(session, name, site, changing, ctx).await?),
        "fork" => {
            let turn = number.map(u32::try_from).transpose()?;
            json!(ctx.fork_for_person(&session, turn).await?)
        }
        "requests" => sessions::requests(ctx).await?,
        "set-aside" => json!(rows::set_aside(ctx)?),
        "respond" => json!(ctx.call(&params::<Respond>(given)?).await?),
        "secret" => json!(ctx.call(&params::<secrets::Set>(given)?).await?),
        "steps" => inspector::steps(&session, ctx).await?,
        "sent" => inspector::sent(&session, number.unwrap_or(1) as usize, ctx).await?,
        "host" => ctx.call(&Inspect {}).await?,
        "configuration" => json!(ctx.call(&Configuration { row: name }).await?),
        "change" => json!(rows::change(params(given)?, changing, ctx).await?),
        "reload" => json!(ctx.call(&Reload {}).await?),
        "panel" => {
            let session = if session.is_empty() { None } else { Some(session) };
            let text = ctx.call_member(&name, &Panel { session }).await?;
            json!(markdown::html(&text))
        }
        "card" => {
            let text = ctx.call_member(&name, &params::<Card>(given)?).await?;
            json!(markdown::html(&text))
        }
        _ => bail!("there is no method `{method:.100}`"),
    })
}
