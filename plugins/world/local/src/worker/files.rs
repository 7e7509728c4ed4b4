//! Reads and writes one file.

use crate::protocol;
use dsh_abi::world::{self, DENIED, NOT_FOUND, STALE};
use dsh_abi::{Call, Error, Result, bail};
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const MAX_NAMES: usize = 10_000;
const PIECE_BYTES: u64 = 64 << 10;

pub fn not_found(path: &Path) -> Error {
    Error::new(NOT_FOUND, format_args!("{} does not exist", path.display()))
}

pub fn failure(verb: &str, path: &Path, error: io::Error) -> Error {
    let message = format!("cannot {verb} {}: {error}", path.display());
    match error.kind() {
        ErrorKind::NotFound => not_found(path),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Error::new(DENIED, message),
        _ => Error::msg(message),
    }
}

fn version(file: &Metadata) -> String {
    format!("{}-{}-{}.{}", file.ino(), file.size(), file.mtime(), file.mtime_nsec())
}

/// Opens without waiting, since a named pipe would otherwise hold up the whole worker.
fn open(path: &Path, write: bool) -> io::Result<(File, Metadata)> {
    let file =
        File::options().read(!write).write(write).custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    let about = file.metadata()?;
    if about.is_dir() {
        return Err(io::Error::other("it is a folder"));
    }
    if !about.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok((file, about))
}

pub async fn read(path: &Path, call: &Call<protocol::Read>) -> Result<String> {
    let failed = |error| failure("read", path, error);
    let (file, about) = open(path, false).map_err(failed)?;
    loop {
        let mut piece = Vec::with_capacity(about.len().min(PIECE_BYTES) as usize);
        if (&file).take(PIECE_BYTES).read_to_end(&mut piece).map_err(failed)? == 0 {
            return Ok(version(&about));
        }
        call.send(&piece.into()).await?;
    }
}

pub fn names_in(folder: &Path) -> Result<BTreeSet<String>> {
    let entries = folder.read_dir().map_err(|error| failure("list", folder, error))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.take(MAX_NAMES).collect())
}

pub fn locate(path: &Path) -> Result<world::Located> {
    let version = path.metadata().ok().filter(Metadata::is_file).map(|about| version(&about));
    Ok(world::Located { path: crate::paths::real(&std::path::absolute(path)?), version })
}

pub fn write(world::Write { path, content, expect }: &world::Write) -> Result<String> {
    let failed = |error| failure("write", path, error);
    let existing = match open(path, true) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        opened => Some(opened.map_err(failed)?),
    };
    let now = existing.as_ref().map(|(_, about)| version(about)).unwrap_or_default();
    if expect.as_ref().is_some_and(|expected| *expected != now) {
        bail!(STALE => "{} has changed since it was read; read it again", path.display());
    }
    // A link stays a link, even a dangling one. Where it leads is for the sandbox to judge.
    let target = locate(path)?.path;
    let written = match existing {
        None => replace(&target, content, None),
        // A new file would part from its other names, and may not be possible where writing is.
        Some((file, about)) if about.nlink() > 1 => overwrite(file, content),
        Some((file, about)) => match replace(&target, content, Some(&about)) {
            Err(error) if forbids_replacing(&error) => overwrite(file, content),
            replaced => replaced,
        },
    };
    written.map_err(failed)?;
    let about = target.metadata().map_err(failed)?;
    Ok(version(&about))
}

fn forbids_replacing(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ResourceBusy | ErrorKind::ReadOnlyFilesystem
    )
}

/// A full disk or a kill leaves the old content whole.
pub fn replace(path: &Path, content: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let name = folder.join(format!(".dsh-{}", dsh_abi::message::new_id()));
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let mut fresh = File::options().write(true).create_new(true).mode(mode).open(&name)?;
    let name = tempfile::TempPath::try_from_path(name)?;
    fresh.write_all(content)?;
    if let Some(old) = old {
        let own = fresh.metadata()?;
        if (own.uid(), own.gid()) != (old.uid(), old.gid()) {
            let owned = std::os::unix::fs::fchown(&fresh, Some(old.uid()), Some(old.gid()));
            owned.map_err(|_| ErrorKind::PermissionDenied)?;
        }
        fresh.set_permissions(PermissionsExt::from_mode(old.mode()))?;
    }
    name.persist(path).map_err(|error| error.error)
}

fn overwrite(mut file: File, content: &[u8]) -> io::Result<()> {
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}
