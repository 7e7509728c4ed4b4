//! The layers and libraries that the host reads. Each is copied before it is looked at, so that
//! what was checked is what gets used.

use super::Host;
use super::held::Markers;
use crate::home::RunFolder;
use dsh_abi::{Result, ResultExt, bail};
use sha2::{Digest, Sha256};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tempfile::{NamedTempFile, TempPath};

const MAX_FILE_BYTES: u64 = 2 << 30;
/// File times are coarse, so a file this fresh may change again without its times showing it.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// A private copy of a file, which is deleted with the last reference.
pub struct Snapshot {
    pub hash: Rc<str>,
    copy: TempPath,
}

pub type Content = Option<Rc<Snapshot>>;

impl Snapshot {
    pub fn of_file(file: File, folder: &Path) -> Result<Rc<Self>> {
        match file.metadata()? {
            about if !about.is_file() => bail!("it is not a file"),
            about if about.len() > MAX_FILE_BYTES => {
                bail!("it has over {} GiB; is this the right file?", MAX_FILE_BYTES >> 30)
            }
            _ => Self::take(file.take(MAX_FILE_BYTES), folder),
        }
    }

    pub fn take(mut source: impl Read, folder: &Path) -> Result<Rc<Self>> {
        let mut copy = NamedTempFile::new_in(folder)?;
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = source.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
            copy.write_all(&buffer[..count])?;
        }
        Ok(Rc::new(Self {
            hash: short_hex(&hasher.finalize()).into(),
            copy: copy.into_temp_path(),
        }))
    }

    pub fn path(&self) -> &Path {
        &self.copy
    }
}

pub fn short_hex(digest: &[u8]) -> String {
    hex::encode(&digest[..16])
}

fn hash_of(content: &Content) -> Option<&str> {
    content.as_ref().map(|snapshot| &*snapshot.hash)
}

#[derive(PartialEq)]
struct Signature([i64; 7]);

impl Signature {
    fn of(file: &Metadata) -> Option<Self> {
        let changed =
            UNIX_EPOCH + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        let settled = SystemTime::now().duration_since(changed).is_ok_and(|age| age > CLOCK_TICK);
        let device = file.dev() as i64;
        let inode = file.ino() as i64;
        let size = file.size() as i64;
        settled.then(|| {
            Self([
                device,
                inode,
                size,
                file.mtime(),
                file.mtime_nsec(),
                file.ctime(),
                file.ctime_nsec(),
            ])
        })
    }
}

#[derive(Default)]
struct Watched {
    signature: Option<Signature>,
    content: Content,
    /// The hash that the last attempt to load it found, or its error.
    tried: Option<Result<Option<String>>>,
    /// It came from a pipe, which gives its bytes only once.
    piped: bool,
    read: bool,
    /// The way to it, as of the last look at it. Every command asks whether that is exposed.
    way: OnceCell<Vec<PathBuf>>,
}

/// Where `plugin dev` builds a source folder.
pub fn dev_folder(home: &Path, source: &Path) -> PathBuf {
    home.join("dev").join(short_hex(&Sha256::digest(source.as_os_str().as_encoded_bytes())))
}

pub struct Files {
    home: PathBuf,
    /// The source folders of `plugin dev`, each of which counts as one file.
    trees: BTreeSet<PathBuf>,
    copies: PathBuf,
    markers: Markers,
    watched: BTreeMap<PathBuf, Watched>,
    /// The folders that an untrusted writer can reach, once for each effect.
    open: Vec<PathBuf>,
    /// The files that this host has a marker for.
    marked: BTreeSet<PathBuf>,
    /// Each with whether that has been reported.
    held: BTreeMap<PathBuf, bool>,
}

impl Files {
    /// In a `dev_folder`, the link to the source.
    pub const SOURCE_LINK: &str = "source";

    pub fn new(home: &Path, run_folder: &RunFolder) -> Self {
        let (watched, open, marked, held) = Default::default();
        let markers = Markers::new(home, &run_folder.name);
        Self {
            home: home.into(),
            trees: BTreeSet::new(),
            copies: run_folder.path.clone(),
            markers,
            watched,
            open,
            marked,
            held,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.watched
            .iter()
            .filter(|(path, file)| !file.piped && !self.trees.contains(*path))
            .map(|(path, _)| path)
    }

    /// The watched files, and the folders that any `plugin dev` of this home builds.
    fn guarded(&mut self) -> Vec<PathBuf> {
        let workshops = self.home.join("dev").read_dir().into_iter().flatten().flatten();
        self.trees.extend(
            workshops.filter_map(|entry| entry.path().join(Self::SOURCE_LINK).read_link().ok()),
        );
        self.paths().chain(&self.trees).cloned().collect()
    }

    pub fn read_tree(&mut self, folder: &Path) -> Result<Content> {
        self.trees.insert(folder.into());
        self.read(folder)
    }

    pub fn held(&self) -> impl Iterator<Item = &PathBuf> {
        self.held.keys()
    }

    pub fn begin_reading(&mut self) {
        self.watched.values_mut().for_each(|file| file.read = false);
    }

    /// Stops watching what the configuration no longer names.
    pub fn forget_unread(&mut self) {
        self.watched.retain(|_, file| file.read);
        self.held.retain(|path, _| self.watched.contains_key(path));
    }

    /// A file's content, or its last accepted content while a change to it is held.
    pub fn read(&mut self, path: &Path) -> Result<Content> {
        let accepted = self.markers.accepted(path, &self.copies)?;
        let first = !self.watched.contains_key(path) && accepted.is_none();
        let current = self.current(path, first);
        let file = self.watched.entry(path.into()).or_default();
        file.read = true;
        file.tried = Some(outcome(&current));
        match accepted {
            Some(accepted)
                if !current.as_ref().is_ok_and(|now| hash_of(now) == hash_of(&accepted)) =>
            {
                self.markers.hold(path)?;
                self.held.entry(path.into()).or_default();
                return Ok(accepted);
            }
            Some(_) => self.markers.clear_abandoned(path),
            None => {}
        }
        self.held.remove(path);
        if self.is_exposed(path) {
            self.mark(path, &current.clone().unwrap_or_default())?;
        }
        current
    }

    /// Whether any file differs from what the last attempt to load it found.
    pub fn have_changed(&mut self) -> bool {
        self.paths().cloned().collect::<Vec<_>>().iter().fold(false, |changed, path| {
            let now = Some(outcome(&self.current(path, false)));
            let file = self.watched.entry(path.clone()).or_default();
            let was = std::mem::replace(&mut file.tried, now.clone());
            changed || was != now
        })
    }

    fn current(&mut self, path: &Path, may_be_pipe: bool) -> Result<Content> {
        let file = self.watched.entry(path.into()).or_default();
        file.way.take();
        let about = match path.metadata() {
            _ if file.piped => return Ok(file.content.clone()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            about => about?,
        };
        if self.trees.contains(path) {
            return Snapshot::take(&crate::author::tree::pack(path)?[..], &self.copies).map(Some);
        }
        let signature = Signature::of(&about);
        if signature.is_some() && signature == file.signature {
            return Ok(file.content.clone());
        }
        let piped = may_be_pipe && std::os::unix::fs::FileTypeExt::is_fifo(&about.file_type());
        let flags = if piped { 0 } else { nix::libc::O_NONBLOCK };
        let source = File::options().read(true).custom_flags(flags).open(path)?;
        let snapshot = match piped {
            true => Snapshot::take(&crate::layers::read_limited(source)?[..], &self.copies)?,
            false => Snapshot::of_file(source, &self.copies)?,
        };
        file.content = Some(snapshot);
        file.signature = signature;
        file.piped = piped;
        Ok(file.content.clone())
    }

    /// A file is exposed if the way to it, with or without its links, leads through an open folder.
    fn is_exposed(&self, path: &Path) -> bool {
        let inside = |step: &PathBuf| self.open.iter().any(|folder| step.starts_with(folder));
        let around =
            self.trees.contains(path) && self.open.iter().any(|folder| folder.starts_with(path));
        let unwatched = OnceCell::new();
        let find = || super::watcher::way_to(path);
        let way = self.watched.get(path).map_or(&unwatched, |file| &file.way);
        around || (!self.open.is_empty() && way.get_or_init(find).iter().any(inside))
    }

    fn mark(&mut self, path: &Path, content: &Content) -> Result<()> {
        if !self.marked.contains(path) {
            self.markers.place(path, content)?;
            self.marked.insert(path.into());
        }
        Ok(())
    }

    fn open(&mut self, folder: PathBuf) -> Result<()> {
        self.open.push(folder);
        let mut exposed = self.guarded();
        exposed.retain(|path| !self.marked.contains(path) && self.is_exposed(path));
        for path in exposed {
            let content = match self.markers.accepted(&path, &self.copies)? {
                Some(accepted) => accepted,
                None => self.current(&path, false).unwrap_or_default(),
            };
            self.mark(&path, &content)?;
        }
        Ok(())
    }

    /// A marker stays behind only for a file that has changed, and so outlives this host.
    fn close(&mut self, folder: &Path) {
        if let Some(at) = self.open.iter().position(|open| open == folder) {
            self.open.swap_remove(at);
        }
        for path in self.marked.clone() {
            if !self.is_exposed(&path)
                && let Ok(now) = self.current(&path, false)
                && self.markers.remove_if_same(&path, &now)
            {
                self.marked.remove(&path);
            }
        }
    }

    /// Takes every watched file as it is now.
    pub fn accept(&mut self) -> Result<()> {
        for path in self.guarded() {
            let content = self.current(&path, false).unwrap_or_default();
            self.markers.accept(&path, &content)?;
        }
        self.close(Path::new(""));
        Ok(())
    }

    /// A sentence on the files that have come to be held since the last one.
    pub fn newly_held(&mut self) -> Option<String> {
        let fresh = self.held.iter_mut().filter_map(|(path, reported)| {
            (!std::mem::replace(reported, true)).then(|| path.display().to_string())
        });
        let files = fresh.collect::<Vec<_>>().join(", ");
        let advice = "look at the change, and apply it with `dsh-host ctl reload`";
        (!files.is_empty())
            .then(|| format!("{files} changed while the agent could write there; {advice}"))
    }
}

fn outcome(content: &Result<Content>) -> Result<Option<String>> {
    content.as_ref().map(|content| hash_of(content).map(Into::into)).map_err(Clone::clone)
}

/// Keeps a folder open to an untrusted writer.
pub struct OpenFolder(Weak<Host>, PathBuf);

impl Host {
    pub(super) fn open_folder(&self, path: &Path) -> Result<OpenFolder> {
        let open = OpenFolder(self.this.clone(), path.canonicalize().context(|| path.display())?);
        let marked = self.files.borrow_mut().open(open.1.clone());
        marked.context(|| "cannot guard the watched files in the workspace").map(|()| open)
    }
}

impl Drop for OpenFolder {
    fn drop(&mut self) {
        if let Some(host) = self.0.upgrade() {
            host.files.borrow_mut().close(&self.1);
        }
    }
}
