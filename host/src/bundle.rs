//! The plugins and profiles that the binary carries.

use crate::home::{RunFolder, create_private_folder};
use dsh_abi::{Result, ResultExt};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

/// Linux caches a file in pieces as large as its writes, and maps a whole piece when one byte is used.
const PIECE_BYTES: usize = 32 << 10;

pub struct Bundle {
    pub libraries: &'static [Embedded],
    pub plugins: &'static [BundledPlugin],
    pub profiles: &'static [Embedded],
    /// What `plugin new` copies, by path in the repository.
    pub sources: &'static [Embedded],
}

pub struct BundledPlugin {
    pub name: &'static str,
    /// The name of the library that holds it.
    pub library: &'static str,
}

pub struct Embedded {
    pub name: &'static str,
    /// The start of its SHA-256.
    pub hash: &'static str,
    pub size: usize,
    /// Compressed with zstd, if they are fewer than `size`.
    pub bytes: &'static [u8],
}

impl Bundle {
    /// The library that holds a plugin.
    pub fn plugin(&self, name: &str) -> Option<&'static Embedded> {
        let plugin = self.plugins.iter().find(|plugin| plugin.name == name)?;
        self.libraries.iter().find(|library| library.name == plugin.library)
    }

    pub fn profile(&self, name: &str) -> Option<&'static Embedded> {
        self.profiles.iter().find(|profile| profile.name == name)
    }

    /// Writes a library into the home, unless it is there already.
    pub fn unpack(&self, library: &Embedded, home: &Path) -> Result<PathBuf> {
        let folder = home.join("lib");
        let path = folder.join(library.file_name());
        // A power cut can leave the renamed file short.
        if path.metadata().is_ok_and(|file| file.len() == library.size as u64) {
            return Ok(path);
        }
        write_whole(library, &folder, &path).context(|| {
            format!("cannot unpack it into {}; set DSH_HOME to a writable folder", folder.display())
        })?;
        self.remove_other_versions(&folder, home);
        Ok(path)
    }

    fn remove_other_versions(&self, folder: &Path, home: &Path) {
        let others_are_running = RunFolder::all(home).filter(RunFolder::is_in_use).count() > 1;
        if others_are_running {
            return;
        }
        let ours: Vec<_> = self.libraries.iter().map(Embedded::file_name).collect();
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.ends_with(std::env::consts::DLL_SUFFIX) && !ours.contains(&name) {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

impl Embedded {
    fn file_name(&self) -> String {
        format!("{}-{}{}", self.name, self.hash, std::env::consts::DLL_SUFFIX)
    }
}

fn write_whole(library: &Embedded, folder: &Path, path: &Path) -> std::io::Result<()> {
    create_private_folder(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    if library.bytes.len() < library.size {
        let mut content = zstd::Decoder::with_buffer(library.bytes)?;
        let mut pieces = BufWriter::with_capacity(PIECE_BYTES, &mut file);
        std::io::copy(&mut content, &mut pieces)?;
        pieces.flush()?;
    } else {
        for piece in library.bytes.chunks(PIECE_BYTES) {
            file.write_all(piece)?;
        }
    }
    crate::os::drop_pages(library.bytes);
    file.persist(path)?;
    Ok(())
}
