//! The workspace's `AGENTS.md`. It is read through the world, under the agent's own limits, so a
//! link by that name cannot put a private file into the prompt.

use bstr::ByteSlice;
use dsh_abi::log::Notice;
use dsh_abi::prompt::Assemble;
use dsh_abi::world;
use dsh_abi::{Context, Result, code};

const FILE: &str = "AGENTS.md";
const MAX_BYTES: usize = 64 << 10;

pub async fn for_prompt(about: &Assemble, ctx: &Context) -> Result<String> {
    let (text, warning) = match read(about, ctx).await {
        Ok(bytes) => section(&bytes),
        Err(error) if error.is(world::NOT_FOUND) || error.is(code::NO_SERVICE) => {
            Default::default()
        }
        Err(error) if error.is(code::ABORTED) => return Err(error),
        Err(error) => (String::new(), Some(format!("{FILE} is left out of the prompt: {error}"))),
    };
    if let Some(text) = warning {
        ctx.log(&about.agent).append(&Notice { text }).await?;
    }
    Ok(text)
}

async fn read(about: &Assemble, ctx: &Context) -> Result<Vec<u8>> {
    let (mut read, mut bytes) =
        (ctx.restricted(&about.grant())?.call(&world::Read { path: FILE.into() }), Vec::new());
    while bytes.len() <= MAX_BYTES
        && let Some(more) = read.item().await?
    {
        bytes.extend_from_slice(&more);
    }
    Ok(bytes)
}

/// The section's text, and what the person should know about it.
fn section(bytes: &[u8]) -> (String, Option<String>) {
    if bytes.contains(&0) {
        return (
            String::new(),
            Some(format!(
                "{FILE} is left out of the prompt: it is not UTF-8; save it in that encoding"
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
    let warning =
        cut.then(|| format!("only the first {} KiB of {FILE} are in the prompt", MAX_BYTES >> 10));
    (format!("The workspace's {FILE} gives these instructions:\n\n{kept}{ending}"), warning)
}
