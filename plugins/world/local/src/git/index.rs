//! The submodules that an index lists, which `git status` enters wherever they lie. The layout is
//! that of gitformat-index(5).

use crate::paths::{entries, read_small};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 512 << 20;
const STAT_BYTES: usize = 40;
const GITLINK: u32 = 0o16;
const EXTENDED: u8 = 0x40;

/// Paths from the root of the working tree.
pub fn submodules(git: &Path, hash_bytes: usize) -> Vec<PathBuf> {
    let mut found = paths_in(&git.join("index"), hash_bytes, false);
    // A split index keeps most entries in another file, and does not name those that it replaces.
    let replaces = found.iter().any(|path| path.as_os_str().is_empty());
    for entry in entries(git) {
        if entry.file_name().as_bytes().starts_with(b"sharedindex.") {
            found.extend(paths_in(&entry.path(), hash_bytes, replaces));
        }
    }
    found
}

fn paths_in(file: &Path, hash_bytes: usize, of_any_kind: bool) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let bytes = read_small(file, MAX_BYTES).unwrap_or_default();
    each_entry(&bytes, hash_bytes, |mode, path| {
        if of_any_kind || mode >> 12 == GITLINK {
            found.push(OsStr::from_bytes(path).into());
        }
    });
    found
}

/// Stops where the file is damaged.
fn each_entry(bytes: &[u8], hash_bytes: usize, mut visit: impl FnMut(u32, &[u8])) -> Option<()> {
    let number = |at: usize| Some(u32::from_be_bytes(bytes.get(at..at + 4)?.try_into().ok()?));
    let is_packed = number(4)? == 4;
    let mut path = Vec::new();
    let mut at = 12;
    for _ in 0..number(8)? {
        let start = at;
        let mode = number(start + 24)?;
        at += STAT_BYTES + hash_bytes;
        let flags = bytes.get(at..at + 2)?;
        let stated = usize::from(u16::from_be_bytes([flags[0], flags[1]]) & 0xfff);
        at += if flags[0] & EXTENDED == 0 { 2 } else { 4 };
        let dropped = if is_packed { variable_number(bytes, &mut at)? } else { path.len() };
        path.truncate(path.len().saturating_sub(dropped));
        // Git believes the stated length, and not the first zero.
        let length = match stated {
            0xfff => bytes.get(at..)?.iter().position(|byte| *byte == 0)?,
            _ => stated.checked_sub(path.len())?,
        };
        path.extend(bytes.get(at..at + length)?);
        at += length + 1;
        if !is_packed {
            at = start + (at - start).next_multiple_of(8);
        }
        visit(mode, path.split(|byte| *byte == 0).next()?);
    }
    Some(())
}

fn variable_number(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        number = number.checked_add((byte & 0x7f).into())?;
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(128)?;
    }
}
