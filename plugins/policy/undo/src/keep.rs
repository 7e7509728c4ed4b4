//! Which contents are stored when not all of them fit: small texts first, since those are the work.

use crate::listing::{Entry, MAX_FILE_BYTES, Version, version_of};
use crate::vault::Vault;
use crate::workspace::Workspace;
use dsh_abi::{Result, bail};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const SMALL_BYTES: u64 = 1 << 20;
const MAX_NAMED: usize = 8;

/// A file whose content waits until all have been seen.
pub struct Waiting {
    /// It is large or binary, so it is stored last.
    pub is_bulk: bool,
    pub length: u64,
    pub path: PathBuf,
    pub version: Version,
}

pub fn is_bulk(content: &[u8]) -> bool {
    content.len() as u64 > SMALL_BYTES || content.contains(&0)
}

/// Stores a small text at once, while there is plenty of room.
pub fn store_early(vault: &Vault, version: &Version, content: &[u8]) -> Result<bool> {
    Ok(!is_bulk(content) && vault.store(version, content, vault.max_bytes / 2)?)
}

impl Workspace {
    pub fn store_rest(&mut self, mut waiting: Vec<Waiting>, stop: &AtomicBool) -> Result<()> {
        if !self.scanned {
            self.add_missing(&mut waiting)?;
        }
        // A first look leaves room for the turns, and every look leaves some for texts.
        let room_for_bulk = self.vault.max_bytes / 100 * if self.scanned { 95 } else { 75 };
        waiting.sort_by_key(|file| (file.is_bulk, file.length));
        for Waiting { is_bulk: known_bulk, length, path, version } in waiting {
            if stop.load(Relaxed) {
                bail!("the workspace was not read to its end");
            }
            let mut is_kept = self.vault.has(&version)?;
            let is_hopeless = length > MAX_FILE_BYTES
                || (known_bulk && self.vault.used() + length / 10 >= room_for_bulk);
            if !is_kept
                && !is_hopeless
                && let Ok(Some((now, Some(content)))) = version_of(&self.root, &path)
            {
                let room = if is_bulk(&content) { room_for_bulk } else { self.vault.max_bytes };
                // If it has changed again, the next look finds that.
                is_kept = now != version || self.vault.store(&version, &content, room)?;
            }
            if !is_kept {
                self.unkept.insert(path, length);
            }
        }
        Ok(())
    }

    /// What an earlier host had no room for.
    fn add_missing(&self, waiting: &mut Vec<Waiting>) -> Result<()> {
        let mut known = self.vault.hashes()?;
        known.extend(waiting.iter().map(|file| file.version.hash));
        for (folder, listing) in &self.listings {
            for (name, entry) in &listing.entries {
                if let Entry::File(stamp, version, _) = entry
                    && !known.contains(&version.hash)
                {
                    let length = stamp.map_or(0, |[_, length, ..]| length as u64);
                    let path = folder.join(name);
                    let is_bulk = length > SMALL_BYTES;
                    waiting.push(Waiting { is_bulk, length, path, version: *version });
                }
            }
        }
        Ok(())
    }

    /// What the person should know before anything is written.
    pub fn not_covered(&self) -> Option<String> {
        if self.unkept.is_empty() {
            return None;
        }
        let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for path in self.unkept.keys() {
            places.entry(path.iter().next()?).or_default().push(path);
        }
        let mut names = Vec::new();
        for (top, paths) in places {
            names.push(match &paths[..] {
                [only] => only.display().to_string(),
                _ => format!("{} files in {}/", paths.len(), top.display()),
            });
        }
        if names.len() > MAX_NAMED {
            let more = names.len() - MAX_NAMED;
            names.truncate(MAX_NAMED);
            names.push(format!("and {more} more"));
        }
        let mut text = format!("/undo cannot bring back: {}.", names.join(", "));
        if self.unkept.values().any(|length| *length > MAX_FILE_BYTES) {
            text += &format!(" It keeps no file over {} MiB.", MAX_FILE_BYTES >> 20);
        }
        if self.unkept.values().any(|length| *length <= MAX_FILE_BYTES) {
            text += " Its store is full; `maxBytes` in the row `undo` makes it larger.";
        }
        Some(text)
    }
}
