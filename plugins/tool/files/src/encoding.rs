//! Files that are not UTF-8. The model sees U+FFFD for their other bytes, and writes UTF-8.

use dsh_abi::{Context, Error, Result, world};
use std::path::Path;

pub const NOT_UTF8: &str = "FS_NOT_UTF8";
pub const CONVERTING: &str = "If the user wants it converted: `iconv -f ENCODING -t UTF-8`, with their encoding, such as GBK or LATIN1";

pub fn refusal(path: &Path, damage: &str) -> Error {
    Error::new(
        NOT_UTF8,
        format_args!("{} is not UTF-8, and {damage}. {CONVERTING}", path.display()),
    )
}

/// Reads a file of any size, a piece at a time.
pub async fn is_utf8(path: &Path, ctx: &Context) -> Result<bool> {
    let mut pieces = ctx.call(&world::Read { path: path.into() });
    let mut unchecked = Vec::new();
    while let Some(piece) = pieces.item().await? {
        unchecked.extend_from_slice(&piece);
        match str::from_utf8(&unchecked) {
            Ok(_) => unchecked.clear(),
            Err(error) if error.error_len().is_some() => return Ok(false),
            Err(cut) => _ = unchecked.drain(..cut.valid_up_to()),
        }
    }
    Ok(unchecked.is_empty())
}
