//! The Agent Client Protocol, for editors. The messages are the official crate's. The connection is
//! the SDK's, since that can be handed to a successor in the middle of a prompt.

mod methods;
mod prompt;
mod updates;

use agent_client_protocol_schema::v1::{SessionNotification, SessionUpdate};
use dsh_abi::agents::Open;
use dsh_abi::feed::{Attended, Waiting};
use dsh_abi::host::Main;
use dsh_abi::options::{self, Options};
use dsh_abi::rpc::{Incoming, Server};
use dsh_abi::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

const HELP: &str = "\
Serve the Agent Client Protocol on standard input and output. An editor starts this.

Usage: dsh-host acp [OPTIONS]

Example, for Zed's settings:
  \"agent_servers\": {\"dsh-host\": {\"type\": \"custom\", \"command\": \"dsh-host\", \"args\": [\"acp\"]}}

Options, for every session:
";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Editor {
    options: Options,
    sessions: BTreeMap<String, Session>,
    /// For each subagent, the editor's session that it works for.
    children: BTreeMap<String, String>,
    /// The approvals that the editor has been sent.
    asked: BTreeSet<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Session {
    cwd: PathBuf,
    /// The editor has cancelled since its latest prompt.
    cancelled: bool,
    /// How much of the reply that is streaming has been sent.
    streamed_bytes: usize,
}

type Acp = Server<Editor>;

fn set_cancelled(acp: &Acp, session: &str, cancelled: bool) {
    if let Some(session) = acp.state.borrow_mut().sessions.get_mut(session) {
        session.cancelled = cancelled;
    }
}

fn tell(acp: &Acp, session: &str, update: SessionUpdate) -> Result<()> {
    acp.call(None, "session/update", &SessionNotification::new(session.to_owned(), update))
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Open>();
    ctx.needs::<Waiting>();
    let acp = ctx.stateful(Acp::default());
    acp.listen(async |acp, update, _| updates::pass_on(&acp, update));
    acp.listen(async |_, Attended { approval, .. }, _| Ok(approval.then_some(true)));
    prompt::register(&acp, &ctx);
    let this = Rc::clone(&acp);
    ctx.reattaching().provide(async move |main: Main, call| {
        let Some((options, _)) = Options::parse("acp", &main.args, |_, _| Ok(false))? else {
            write!(&*main.stdout, "{HELP}{}", options::SETTINGS_HELP)?;
            return Ok(0);
        };
        this.state.borrow_mut().options = options;
        let handle = async |incoming| match incoming {
            Incoming::Response(id, result) => updates::decide(&id, result, &call).await,
            Incoming::Call { id, method, params } => {
                let answered = methods::answer(&this, id.as_ref(), &method, params, &call).await;
                if let Err(error) = answered {
                    this.respond(id.as_ref(), Err(error));
                }
            }
        };
        this.serve(&main, &call, handle).await
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);
