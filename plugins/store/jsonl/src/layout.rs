//! Where logs lie.

use dsh_abi::session::{NOT_FOUND, SessionHeader};
use dsh_abi::{Error, Result};
use sha2::{Digest, Sha256};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const LOG: &str = "session.jsonl.zst";
pub const LOCK: &str = "lock";

/// The workspace's name for people, and a hash of its path to keep namesakes apart.
fn workspace_folder(home: &Path, cwd: &Path) -> PathBuf {
    let name = cwd.file_name().unwrap_or_default().to_string_lossy();
    let name: String =
        name.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
    let hash: String = Sha256::digest(cwd.as_os_str().as_bytes())[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    home.join("sessions").join(format!("{name}-{hash}"))
}

pub fn folder_for(home: &Path, header: &SessionHeader) -> PathBuf {
    workspace_folder(home, &header.cwd).join(&header.id)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn find(home: &Path, id: &str) -> Result<PathBuf> {
    let is_id = !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let mut folders =
        children(&home.join("sessions")).filter(|_| is_id).map(|workspace| workspace.join(id));
    folders.find(|folder| folder.join(LOG).exists()).ok_or_else(|| {
        Error::new(
            NOT_FOUND,
            format_args!("there is no session `{id}` in {}", home.join("sessions").display()),
        )
    })
}

pub fn list(home: &Path, cwd: Option<&Path>) -> Vec<String> {
    let workspaces = match cwd {
        Some(cwd) => vec![workspace_folder(home, cwd)],
        None => children(&home.join("sessions")).collect(),
    };
    let dated = |folder: PathBuf| {
        let written = folder.join(LOG).metadata().ok()?.modified().ok()?;
        Some((written, folder.file_name()?.to_str()?.to_owned()))
    };
    let mut sessions: Vec<_> =
        workspaces.iter().flat_map(|folder| children(folder)).filter_map(dated).collect();
    sessions.sort_unstable();
    sessions.into_iter().rev().map(|(_, id)| id).collect()
}
