//! The tool `extend`: the agent looks at its own host, and mounts plugins that it has written.

mod mounts;

use dsh_abi::agents::Closed;
use dsh_abi::host::{Describe, List};
use dsh_abi::tools::{ToolContext, is_name};
use dsh_abi::world::Confinement;
use dsh_abi::{Context, Result, bail};
use mounts::{Add, Mounts, Own, Remove};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use std::path::PathBuf;

const NAME: &str = "extend";
const MAX_LIBRARY_BYTES: usize = 128 << 20;
const MAX_TOOLS: usize = 20;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    action: Action,
    name: Option<String>,
    library: Option<PathBuf>,
    /// The names of the tools that it registers.
    #[serde(default)]
    tools: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Docs,
    Inspect,
    Mount,
    Unmount,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    let mounts = ctx.stateful(Mounts::new(&ctx));
    mounts.provide(Mounts::add);
    mounts.provide(async |mounts, Remove { agent, name }, _| mounts.remove(&agent, &name).await);
    mounts.provide(async |mounts, Own { agent }, _| Ok(mounts.names_of(&agent)));
    mounts.listen(async |mounts, Closed { agent, .. }, _| {
        mounts.forget(&agent);
        Ok(())
    });
    // A remote world cannot start a row.
    ctx.offer_only_if(&[NAME], async |asked, ctx| {
        Ok(asked.depth == 0 && !ctx.members::<Confinement>().await?.is_empty())
    });
    ctx.tool(
        NAME,
        "Give yourself new tools, as a native plugin that you write. Start with `docs`.",
        extend,
    )
}

dsh_abi::plugin!(apply, shared);

async fn extend(
    Arguments { action, name, library, tools }: Arguments,
    call: ToolContext,
) -> Result<String> {
    match (action, name, library) {
        (Action::Docs, ..) => {
            let host = format!("'{}'", std::env::current_exe()?.display());
            Ok(include_str!("guide.md").replace("HOST", &host))
        }
        (Action::Inspect, ..) => inspect(&call).await,
        (Action::Mount, Some(name), Some(library)) => mount(name, library, tools, &call).await,
        (Action::Unmount, Some(name), _) => {
            call.call(&Remove { agent: call.agent.clone(), name }).await?;
            Ok("Unmounted.".into())
        }
        _ => bail!("`mount` needs `name`, `library` and `tools`, and `unmount` needs `name`"),
    }
}

async fn inspect(call: &ToolContext) -> Result<String> {
    let services = call.call(&List { prefix: String::new() }).await?;
    let mut text = String::from("Rows, with their plugins and services:\n");
    for row in call.call(&Describe {}).await?.rows {
        let own: Vec<_> =
            services.iter().filter(|it| it.row == row.id).map(|it| &*it.name).collect();
        text += &format!("{} ({}): {}\n", row.id, row.name, own.join(" "));
    }
    let own = call.call(&Own { agent: call.agent.clone() }).await?;
    let own = if own.is_empty() { "nothing" } else { &own };
    Ok(format!("{text}Mounted by you: {own}"))
}

async fn mount(
    name: String,
    path: PathBuf,
    tools: Vec<String>,
    call: &ToolContext,
) -> Result<String> {
    let names_are_valid = is_name(&name) && tools.iter().all(|tool| is_name(tool));
    if !(1..=MAX_TOOLS).contains(&tools.len()) || !names_are_valid {
        bail!(
            "list from 1 to {MAX_TOOLS} `tools`; each of those and `name` has up to 64 letters, digits, `_` or `-`"
        );
    }
    // From here on only these bytes count, whatever becomes of the file.
    let (bytes, _) = call.read_file(&path, MAX_LIBRARY_BYTES).await?;
    let hash = hex::encode(Sha256::digest(&bytes));
    let about = format!("{} bytes, SHA-256 {hash}", bytes.len());
    call.approve(format!(
        "run {} ({about}) inside the agent's sandbox, as the tools: {}",
        path.display(),
        tools.join(", ")
    ))
    .await?;
    let folder = call.home().join("extensions").join(&hash[..16]);
    let library = folder.join(format!("{name}{}", std::env::consts::DLL_SUFFIX));
    // One that is there may be mapped, and must not be written to.
    if std::fs::read(&library).ok().as_ref() != Some(&bytes) {
        std::fs::create_dir_all(&folder)?;
        std::fs::write(&library, bytes)?;
    }
    let keeping = format!(
        "The user can keep it, unconfined, with: dsh-host plugin add '{}'",
        library.display()
    );
    let library = library.canonicalize()?;
    call.call(&Add { agent: call.agent.clone(), name, library, tools }).await?;
    Ok(format!("Mounted. Its tools are yours from the next step. {keeping}"))
}
