//! Stages the demo: a temporary workspace for `main`, and a layer file that it edits on cue. It
//! asks for no reload. The host's watcher finds each edit, as it would find a person's.

use dsh_abi::host::{AddLayer, Main, Reloaded};
use dsh_abi::log::Notice;
use dsh_abi::tools::{Execute, Output};
use dsh_abi::{Context, Error, Next, Received, Result, ResultExt, bail, code};
use futures_channel::oneshot;
use schemars::JsonSchema;
use serde::Deserialize;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

const LAYER: &str = "live.yml";
const RELOAD_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize, JsonSchema)]
struct Config {
    /// What is printed first.
    banner: String,
    /// The arguments for the profile's `main`.
    args: Vec<String>,
    /// The files of the workspace.
    files: BTreeMap<String, String>,
    /// What happens after the tool call with each of these ids.
    cues: BTreeMap<String, Cue>,
}

#[derive(Deserialize, JsonSchema)]
struct Cue {
    /// What the person is told.
    say: String,
    /// The layer's new text. Beside the layer lies `libbroken.so`, the first half of a library.
    layer: String,
}

struct Demo {
    config: Config,
    /// Wakes the cue that waits for the host to notice its edit.
    reloaded: Cell<Option<oneshot::Sender<()>>>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    let demo = Rc::new(Demo { config, reloaded: Cell::default() });
    let this = demo.clone();
    ctx.intercept(async move |main, next| this.stage(main, next).await);
    let this = demo.clone();
    ctx.intercept(async move |call, next| this.cue(call, next).await);
    ctx.listen(async move |_: Reloaded, _| {
        if let Some(waiting) = demo.reloaded.take() {
            let _ = waiting.send(());
        }
        Ok(())
    });
    Ok(())
}

dsh_abi::plugin!(apply, shared);

const HELP: &str = "\
Show a loop swap and a rollback, with a scripted model. It needs no key and no network.

Usage: dsh-host demo [--json]

Example:
  dsh-host demo --json | grep host/reloaded
";

impl Demo {
    async fn stage(&self, mut main: Received<Main>, next: Next<Main>) -> Result<Received<u8>> {
        if main.args == ["--help"] || main.args == ["-h"] {
            (&*main.stdout).write_all(HELP.as_bytes())?;
            return Ok(0.into());
        }
        if main.args.iter().any(|word| word != "--json") {
            bail!(code::USAGE => "the demo follows a script, and takes only --json; for a task of your own, use `dsh-host headless`");
        }
        let root = tempfile::Builder::new().prefix("dsh-demo-").tempdir()?;
        let workspace = root.path().canonicalize()?.join("workspace");
        fs::create_dir(&workspace)?;
        for (name, content) in &self.config.files {
            fs::write(workspace.join(name), content)?;
        }
        let library = fs::read(next.library())?;
        fs::write(root.path().join("libbroken.so"), &library[..library.len() / 2])?;
        fs::write(root.path().join(LAYER), "[]\n")?;
        next.call(&AddLayer { path: root.path().join(LAYER) }).await?;

        let _ = writeln!(
            std::io::stderr(),
            "{}\nWorkspace: {}\n",
            self.config.banner.trim_end(),
            workspace.display()
        );
        main.args.extend(self.config.args.iter().cloned());
        main.cwd = workspace;
        next.run(&main).await
    }

    async fn cue(&self, call: Received<Execute>, next: Next<Execute>) -> Result<Received<Output>> {
        let Some(Cue { say, layer }) = self.config.cues.get(&call.0.call_id) else {
            return next.run(&call).await;
        };
        let log = next.log(&call.0.agent);
        let output = next.run(&call).await;
        let path = log.state().await?.cwd.parent().unwrap_or(Path::new("")).join(LAYER);
        let shown: String = layer.lines().map(|line| format!("\n      {line}")).collect();
        log.append(&Notice { text: format!("==== {say} {LAYER} now reads:{shown}") }).await?;
        let (reloaded, reload) = oneshot::channel();
        self.reloaded.set(Some(reloaded));
        fs::write(&path, layer).context(|| path.display())?;
        let Some(noticed) = next.timeout(RELOAD_TIMEOUT, reload).await else {
            return Err(Error::msg("the host did not notice the edit"));
        };
        noticed?;
        output
    }
}
