//! The file tools. They only shape requests and results: the world touches the files.

mod edit;
mod read;
mod search;

use dsh_abi::tools::ToolContext;
use dsh_abi::{Context, Result, world};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Deserialize, JsonSchema)]
struct Write {
    file_path: PathBuf,
    content: String,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<world::Read>();
    ctx.parallel_tool("read", read::DESCRIPTION, read::read)?;
    ctx.tool("write", "Create a file and its folders, or replace all of a file's content.", write)?;
    ctx.tool("edit", edit::DESCRIPTION, edit::edit)?;
    ctx.parallel_tool("glob", search::GLOB_DESCRIPTION, search::glob)?;
    ctx.parallel_tool("grep", search::GREP_DESCRIPTION, search::grep)
}

dsh_abi::plugin!(apply);

async fn write(Write { file_path, content }: Write, call: ToolContext) -> Result<String> {
    let (size, request) =
        (content.len(), world::Write { path: file_path, content: content.into(), expect: None });
    let verb = if call.call(&request).await? { "Replaced" } else { "Created" };
    Ok(format!("{verb} {} ({size} bytes).", request.path.display()))
}
