//! Where logs lie.

use dsh_abi::session::{NOT_FOUND, SessionHeader};
use dsh_abi::store::{List, Summary};
use dsh_abi::{Result, bail};
use sha2::{Digest, Sha256};
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

pub const LOG: &str = "session.jsonl.zst";
pub const LOCK: &str = "lock";
const SUMMARY: &str = "summary.json";

/// The workspace's name for people, and a hash of its path to keep namesakes apart.
fn workspace_folder(home: &Path, cwd: &Path) -> PathBuf {
    let name = cwd.file_name().unwrap_or_default().to_string_lossy();
    let name: String =
        name.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
    let hash = hex::encode(&Sha256::digest(cwd.as_os_str().as_bytes())[..8]);
    home.join("sessions").join(format!("{name}-{hash}"))
}

pub fn folder_for(home: &Path, header: &SessionHeader) -> PathBuf {
    workspace_folder(home, &header.cwd).join(&header.id)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The folders of the latest list. Without them, reading every session would search every
/// workspace for each.
#[derive(Default)]
pub struct Folders(RefCell<HashMap<String, PathBuf>>);

impl Folders {
    pub fn find(&self, home: &Path, id: &str) -> Result<PathBuf> {
        if let Some(folder) = self.0.borrow().get(id)
            && folder.join(LOG).exists()
        {
            return Ok(folder.clone());
        }
        let sessions = home.join("sessions");
        if dsh_abi::store::is_id(id) {
            for workspace in children(&sessions) {
                let folder = workspace.join(id);
                if folder.join(LOG).exists() {
                    return Ok(folder);
                }
            }
        }
        bail!(NOT_FOUND => "there is no session `{id}` in {}", sessions.display())
    }

    pub fn list(&self, home: &Path, List { cwd, prefix }: &List) -> Vec<Summary> {
        let workspaces = match cwd {
            Some(cwd) => vec![workspace_folder(home, cwd)],
            None => children(&home.join("sessions")).collect(),
        };
        let mut listed = HashMap::new();
        let mut sessions = Vec::new();
        for folder in workspaces.iter().flat_map(|workspace| children(workspace)) {
            let Some(id) = folder.file_name().and_then(|name| name.to_str()) else { continue };
            if !id.starts_with(prefix) {
                continue;
            }
            let Ok(about) = folder.join(LOG).metadata() else { continue };
            let Ok(written) = about.modified() else { continue };
            listed.insert(id.into(), folder.clone());
            let since_epoch = written.duration_since(UNIX_EPOCH).unwrap_or_default();
            let stored = summary(&folder).unwrap_or_default();
            let summary =
                Summary { id: id.into(), updated_at: since_epoch.as_millis() as u64, ..stored };
            sessions.push((written, summary));
        }
        self.0.replace(listed);
        sessions.sort_by_key(|(written, _)| std::cmp::Reverse(*written));
        sessions.into_iter().map(|(_, summary)| summary).collect()
    }
}

/// The summary is only a cache, so one that is missing or torn leaves what the header says.
fn summary(folder: &Path) -> Option<Summary> {
    if let Ok(bytes) = std::fs::read(folder.join(SUMMARY))
        && let Ok(cached) = serde_json::from_slice(&bytes)
    {
        return Some(cached);
    }
    let file = File::open(folder.join(LOG)).ok()?;
    let log = zstd::Decoder::new(file).ok()?.single_frame();
    let first_line = BufReader::new(log).lines().next()?.ok()?;
    let header = SessionHeader::parse(&first_line).ok()?;
    Some(Summary::of(&header))
}

/// In place, since replacing a file makes some file systems write it out at once.
pub fn write_summary(folder: &Path, summary: &Summary) -> Result<()> {
    let json = serde_json::to_vec(summary)?;
    let path = folder.join(SUMMARY);
    let file = File::options().create(true).truncate(false).write(true).mode(0o600).open(path)?;
    file.write_all_at(&json, 0)?;
    file.set_len(json.len() as u64)?;
    Ok(())
}
