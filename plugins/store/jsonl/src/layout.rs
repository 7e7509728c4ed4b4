//! Where logs lie.

use dsh_abi::session::{NOT_FOUND, SessionHeader};
use dsh_abi::store::{List, Summary};
use dsh_abi::{Error, Result};
use sha2::{Digest, Sha256};
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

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
        let listed = self.0.borrow().get(id).cloned();
        let is_id = dsh_abi::store::is_id(id);
        let searched =
            children(&home.join("sessions")).filter(|_| is_id).map(|workspace| workspace.join(id));
        let mut folders = listed.into_iter().chain(searched);
        folders.find(|folder| folder.join(LOG).exists()).ok_or_else(|| {
            Error::new(
                NOT_FOUND,
                format_args!("there is no session `{id}` in {}", home.join("sessions").display()),
            )
        })
    }

    pub fn list(&self, home: &Path, List { cwd, prefix }: &List) -> Vec<Summary> {
        let workspaces = match cwd {
            Some(cwd) => vec![workspace_folder(home, cwd)],
            None => children(&home.join("sessions")).collect(),
        };
        let mut listed = HashMap::new();
        let describe = |folder: PathBuf| {
            let id = folder.file_name()?.to_str().filter(|id| id.starts_with(prefix))?;
            let written = folder.join(LOG).metadata().ok()?.modified().ok()?;
            listed.insert(id.into(), folder.clone());
            let updated_at =
                written.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_millis()
                    as u64;
            Some((
                written,
                Summary { id: id.into(), updated_at, ..summary(&folder).unwrap_or_default() },
            ))
        };
        let mut sessions: Vec<_> =
            workspaces.iter().flat_map(|folder| children(folder)).filter_map(describe).collect();
        self.0.replace(listed);
        sessions.sort_by_key(|(written, _)| std::cmp::Reverse(*written));
        sessions.into_iter().map(|(_, summary)| summary).collect()
    }
}

/// The summary is only a cache, so one that is missing or torn leaves what the header says.
fn summary(folder: &Path) -> Option<Summary> {
    let cached = std::fs::read(folder.join(SUMMARY))
        .ok()
        .and_then(|bytes| serde_json::from_slice(&bytes).ok());
    cached.or_else(|| {
        let log = zstd::Decoder::new(File::open(folder.join(LOG)).ok()?).ok()?.single_frame();
        Some(Summary::of(&SessionHeader::parse(&BufReader::new(log).lines().next()?.ok()?).ok()?))
    })
}

/// In place, since replacing a file makes some file systems write it out at once.
pub fn write_summary(folder: &Path, summary: &Summary) -> Result<()> {
    let json = serde_json::to_vec(summary)?;
    let path = folder.join(SUMMARY);
    let file = File::options().create(true).truncate(false).write(true).mode(0o600).open(path)?;
    Ok(file.write_all_at(&json, 0).and_then(|()| file.set_len(json.len() as u64))?)
}
