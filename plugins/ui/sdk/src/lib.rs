//! DeepSeek Harness's JSON-RPC on standard input and output, with what that wire lacks.

mod methods;
mod sessions;

use dsh_abi::agents::{Open, Wait};
use dsh_abi::feed::{Attended, Update, Waiting};
use dsh_abi::host::Main;
use dsh_abi::options::{self, Options};
use dsh_abi::rpc::{Incoming, Server};
use dsh_abi::{Context, Result, event};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

const HELP: &str = "\
Serve JSON-RPC on standard input and output, as DeepSeek Harness's Python client expects.

Usage: dsh-host sdk [OPTIONS]

Examples:
  DeepSeekHarness(dsh_bin=\"/path/to/dsh-host\", dsh_home=\"/path/to/a/home\").run(\"Fix the tests\")
  echo '{\"id\":1,\"method\":\"initialize\",\"params\":{\"cwd\":\".\"}}' | dsh-host sdk

Options, for every session:
";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Client {
    options: Option<Options>,
    /// The workspace of new sessions, from `initialize` on.
    cwd: Option<PathBuf>,
    /// The notifications that it wants, by method.
    subscribed: BTreeSet<String>,
    /// The sessions that it has opened.
    sessions: BTreeSet<String>,
}

type Sdk = Server<Client>;

enum Reply {
    Now(Value),
    /// A [`Slow`] has been sent, and its end gives the result.
    Later,
}

/// A request that takes long. A reload moves it to the successor.
#[derive(Serialize, Deserialize)]
struct Slow {
    id: Option<Value>,
    session: String,
    /// It waits for the session to close, and not only to be quiet.
    closing: bool,
}

event!(Slow = "ui-sdk/slow");

/// The id of a [`Slow`] request, and its result.
#[derive(Serialize, Deserialize)]
struct Finished(Option<Value>, Result<Value>);

event!(Finished = "ui-sdk/finished");

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Open>();
    ctx.needs::<Waiting>();
    let sdk = ctx.stateful(Sdk::default());
    sdk.listen(async |sdk, update: Update, _| {
        let is_subscribed = sdk.state.borrow().subscribed.contains(update.method());
        if !is_subscribed || (update.is_transient() && sdk.is_behind()) {
            return Ok(());
        }
        sdk.call(None, update.method(), &update.params()?)
    });
    sdk.listen(async |sdk, Attended { approval, .. }, _| {
        let method = if approval { "approval.requested" } else { "questions.requested" };
        Ok(sdk.state.borrow().subscribed.contains(method).then_some(true))
    });
    sdk.listen(async |sdk, Finished(id, result), _| {
        sdk.respond(id.as_ref(), result);
        Ok(())
    });
    ctx.reattaching().listen(async |slow: Slow, ctx| {
        let result = wait(&slow, &ctx).await;
        ctx.emit(&Finished(slow.id, result))
    });
    let this = Rc::clone(&sdk);
    ctx.reattaching().provide(async move |main: Main, call| {
        let Some((options, _)) = Options::parse("sdk", &main.args, |_, _| Ok(false))? else {
            write!(&*main.stdout, "{HELP}{}", options::SETTINGS_HELP)?;
            return Ok(0);
        };
        this.state.borrow_mut().options.get_or_insert(options);
        let handle = async |incoming| {
            let Incoming::Call { id, method, params } = incoming else { return };
            match methods::answer(&this, id.as_ref(), &method, params, &call).await {
                Ok(Reply::Now(result)) => this.respond(id.as_ref(), Ok(result)),
                Ok(Reply::Later) => {}
                Err(error) => this.respond(id.as_ref(), Err(error)),
            }
        };
        this.serve(&main, &call, handle).await
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn wait(slow: &Slow, ctx: &Context) -> Result<Value> {
    if slow.closing {
        ctx.call(&Wait { agent: slow.session.clone() }).await?;
    } else {
        ctx.until_quiet(&slow.session, Duration::ZERO).await?;
    }
    Ok(json!({}))
}
