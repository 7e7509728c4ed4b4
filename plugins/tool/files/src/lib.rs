//! The file tools. They only shape requests and results: the world touches the files.

mod diff;
mod edit;
mod encoding;
mod observed;
mod read;
mod search;

use dsh_abi::secrets::{is_dotenv, unmask_dotenv};
use dsh_abi::tools::{Escalation, Output, ToolContext};
use dsh_abi::{Context, Result, world};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Deserialize, JsonSchema)]
struct Write {
    file_path: PathBuf,
    content: String,
    #[serde(flatten)]
    _escalation: Escalation,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<world::Read>();
    observed::register(&ctx);
    ctx.parallel_tool("read", read::DESCRIPTION, read::read)?;
    ctx.tool(
        "write",
        "Create a file and its folders, or replace all of a file that you have read.",
        write,
    )?;
    ctx.tool("edit", edit::DESCRIPTION, edit::edit)?;
    ctx.parallel_tool("glob", search::GLOB_DESCRIPTION, search::glob)?;
    ctx.parallel_tool("grep", search::GREP_DESCRIPTION, search::grep)
}

dsh_abi::plugin!(apply, shared);

async fn write(Write { file_path, mut content, .. }: Write, call: ToolContext) -> Result<Output> {
    let file = observed::check(&file_path, &call).await?;
    let verb = if file.version.is_some() { "Replaced" } else { "Created" };
    // Nothing if the file cannot be read whole.
    let old = match file.version {
        Some(_) => {
            call.read_file(&file_path, diff::MAX_FILE_BYTES).await.ok().map(|(bytes, _)| bytes)
        }
        None => Some(Vec::new()),
    };
    let is_utf8 = match &old {
        Some(old) => str::from_utf8(old).is_ok(),
        None => encoding::is_utf8(&file_path, &call).await?,
    };
    if !is_utf8 {
        return Err(encoding::refusal(
            &file_path,
            "writing it would lose what you could not read; use `edit`",
        ));
    }
    if is_dotenv(&file_path) {
        // The model saw its lines without their endings.
        let old = String::from_utf8_lossy(old.as_deref().unwrap_or_default());
        let old = if content.contains('\r') { old.into() } else { old.replace("\r\n", "\n") };
        content = unmask_dotenv(&content, &old)?;
    }
    let text = format!("{verb} {} ({} bytes).", file_path.display(), content.len());
    let output = diff::output(text, &file.path, old.as_deref(), content.as_bytes());
    observed::replace(&file_path, file, content.into(), &call).await?;
    Ok(output)
}
