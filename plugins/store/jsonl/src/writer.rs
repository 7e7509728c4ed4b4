//! Appends to one log, as its only writer.
//!
//! Each write ends a zstd block, which makes it readable, and leaves the frame open, so that later
//! lines compress against earlier ones. A frame is sealed with its checksum when the log comes to
//! rest, or when it has grown large.

use crate::frames;
use crate::layout::{LOCK, LOG};
use dsh_abi::{Descriptor, Result, ResultExt, store};
use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use zstd::stream::raw::CParameter;
use zstd::stream::write::Encoder;

const FRAME_BYTES: usize = 512 << 10;

pub struct Writer {
    pub folder: PathBuf,
    pub lock: Descriptor,
    file: Descriptor,
    /// Where the last write that succeeded ended.
    length: u64,
    /// The open frame, and how many bytes have gone into it.
    frame: Option<(Encoder<'static, Vec<u8>>, usize)>,
    /// What a failed write has left of the open frame cannot be continued.
    torn: bool,
    /// How many folders, from the log's own upwards, have entries that are yet to be synced.
    new_folders: usize,
}

impl Writer {
    pub fn create(folder: &Path, header: &[u8]) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = lock(folder, "")?;
        if folder.join(LOG).exists() {
            dsh_abi::bail!("a session has that id");
        }
        replace_log(folder, &[&frames::sealed(header)?], false)?;
        Ok(Self { new_folders: 3, ..Self::open(folder, lock)? })
    }

    /// Gives the writer of a log with these lines, and the file that the old one now is.
    pub fn replace(folder: &Path, id: &str, lines: &[u8]) -> Result<(Self, PathBuf)> {
        let lock = lock(folder, id)?;
        let original = folder.join(format!("damaged-{}.zst", dsh_abi::session::now()));
        std::fs::hard_link(folder.join(LOG), &original)?;
        replace_log(folder, &[&frames::sealed(lines)?], true)?;
        Ok((Self::open(folder, lock)?, original))
    }

    pub fn claim(folder: &Path, id: &str) -> Result<Self> {
        let lock = lock(folder, id)?;
        mend(folder, None).context(|| folder.join(LOG).display().to_string())?;
        Self::open(folder, lock)
    }

    pub fn open(folder: &Path, lock: Descriptor) -> Result<Self> {
        let file = File::options().write(true).open(folder.join(LOG))?;
        let length = file.metadata()?.len();
        Ok(Self {
            folder: folder.into(),
            lock,
            file: file.into(),
            length,
            frame: None,
            torn: false,
            new_folders: 0,
        })
    }

    /// Writes all of the lines or none. After sealing a frame, gives the work of syncing it.
    pub fn write(
        &mut self,
        lines: &[u8],
        rest: bool,
    ) -> Result<Option<impl FnOnce() -> Result<()> + Send + use<>>> {
        if self.torn {
            mend(&self.folder, Some(self.length))?;
            *self = Self::open(&self.folder, self.lock.clone())?;
        }
        let (mut encoder, size) = match self.frame.take() {
            Some(frame) => frame,
            None if lines.is_empty() => return Ok(None),
            None => (encoder()?, 0),
        };
        self.torn = true;
        encoder.write_all(lines)?;
        let sealing = rest || size + lines.len() >= FRAME_BYTES;
        if sealing {
            encoder.do_finish()?
        } else {
            encoder.flush()?
        }
        let compressed = std::mem::take(encoder.get_mut());
        if let Err(error) = self.file.write_all_at(&compressed, self.length) {
            let _ = self.file.set_len(self.length);
            return Err(error).context(|| self.folder.join(LOG).display().to_string());
        }
        self.length += compressed.len() as u64;
        self.torn = false;
        if sealing {
            return Ok(Some(self.syncing()));
        }
        self.frame = Some((encoder, size + lines.len()));
        Ok(None)
    }

    pub fn seal(&mut self) -> Result<()> {
        self.write(&[], true).map(drop)
    }

    /// Seals and syncs the log, which also waits for a sync that is under way on another thread.
    pub fn close(mut self) -> Result<()> {
        self.seal()?;
        let sync = self.syncing();
        sync()
    }

    fn syncing(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let file = self.file.clone();
        let folders: Vec<_> =
            self.folder.ancestors().take(self.new_folders).map(Path::to_owned).collect();
        move || {
            file.sync_data()?;
            for folder in &folders {
                match File::open(folder) {
                    Ok(folder) => folder.sync_all()?,
                    // The session has been deleted since.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(())
        }
    }
}

/// A small window keeps an open log's memory near half a megabyte.
fn encoder() -> Result<Encoder<'static, Vec<u8>>> {
    let mut encoder = Encoder::new(Vec::new(), 3)?;
    encoder.set_parameter(CParameter::WindowLog(17))?;
    encoder.set_parameter(CParameter::HashLog(14))?;
    encoder.set_parameter(CParameter::ChainLog(14))?;
    encoder.include_checksum(true)?;
    Ok(encoder)
}

pub fn lock(folder: &Path, id: &str) -> Result<Descriptor> {
    store::lock(&folder.join(LOCK), id)
}

/// Seals the whole lines of a frame that a crash or a failed write left open.
fn mend(folder: &Path, length: Option<u64>) -> Result<()> {
    let mut stored = std::fs::read(folder.join(LOG))?;
    let on_disk = stored.len();
    if let Some(length) = length {
        stored.truncate(length as usize);
    }
    let frames::Split { readable, sealed } = frames::split(&stored)?;
    if sealed == on_disk {
        return Ok(());
    }
    let salvaged = frames::Lines::of(&readable[sealed..])?.all()?;
    replace_log(folder, &[&stored[..sealed], &frames::sealed(&salvaged)?], true)
}

/// A reader or a crash sees the old file or the new one.
fn replace_log(folder: &Path, parts: &[&[u8]], durably: bool) -> Result<()> {
    let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
    for part in parts {
        fresh.write_all(part)?;
    }
    if durably {
        fresh.as_file().sync_data()?;
    }
    fresh.persist(folder.join(LOG))?;
    Ok(())
}
