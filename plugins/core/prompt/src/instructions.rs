//! The `AGENTS.md` of the workspace, and of the folders above it in its repository. They are read through
//! the world, under the agent's own limits, so a link by that name cannot put a private file into the prompt.

use bstr::ByteSlice;
use dsh_abi::log::Notice;
use dsh_abi::prompt::Assemble;
use dsh_abi::world;
use dsh_abi::{Context, Result, code};

const FILE: &str = "AGENTS.md";
const MAX_BYTES: usize = 64 << 10;

pub async fn for_prompt(about: &Assemble, ctx: &Context) -> Result<String> {
    let world = ctx.restricted(&about.grant())?.at_workspace()?;
    let mut sections = Vec::new();
    for folder in world.up_to_repository().await.iter().rev() {
        sections.push(one(&folder.join(FILE).to_string_lossy(), about, &world).await?);
    }
    sections.retain(|text| !text.is_empty());
    Ok(sections.join("\n\n"))
}

async fn one(file: &str, about: &Assemble, ctx: &Context) -> Result<String> {
    let (text, warning) = match read(file, ctx).await {
        Ok(bytes) => section(file, &bytes),
        Err(error) if error.is(world::NOT_FOUND) || error.is(code::NO_SERVICE) => {
            Default::default()
        }
        Err(error) if error.is(code::ABORTED) => return Err(error),
        Err(error) => (String::new(), Some(format!("{file} is left out of the prompt: {error}"))),
    };
    if let Some(text) = warning {
        ctx.log(&about.agent).append(&Notice { text }).await?;
    }
    Ok(text)
}

async fn read(file: &str, world: &Context) -> Result<Vec<u8>> {
    let mut read = world.call(&world::Read { path: file.into() });
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_BYTES
        && let Some(more) = read.item().await?
    {
        bytes.extend_from_slice(&more);
    }
    Ok(bytes)
}

/// The section's text, and what the person should know about it.
fn section(file: &str, bytes: &[u8]) -> (String, Option<String>) {
    if bytes.contains(&0) {
        return (
            String::new(),
            Some(format!(
                "{file} is left out of the prompt: it is not UTF-8; save it in that encoding"
            )),
        );
    }
    let text = bytes.to_str_lossy().replace("\r\n", "\n");
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Default::default();
    }
    let kept = &text[..text.floor_char_boundary(MAX_BYTES)];
    let cut = bytes.len() > MAX_BYTES;
    let ending = if cut { "\n\n[The file is longer. Read the rest if you need it.]" } else { "" };
    let mut warning =
        cut.then(|| format!("only the first {} KiB of {file} are in the prompt", MAX_BYTES >> 10));
    let mut ending = ending.to_owned();
    if str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some() || !cut) {
        ending += "\n\n[The file is not UTF-8, so \u{fffd} stands for text that is lost. Do not guess at it.]";
        warning = Some(format!(
            "{file} is not UTF-8, so the model can read only its ASCII; convert it with `iconv -f ENCODING -t UTF-8`"
        ));
    }
    (format!("The workspace's {file} gives these instructions:\n\n{kept}{ending}"), warning)
}
