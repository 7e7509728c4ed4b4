//! Hears of changes to folders, without a thread: the kernel queues them until they are asked for.
//! Elsewhere than on Linux no watch can be added, and the caller falls back on `stat`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub struct Change {
    /// The folder in which an entry has changed.
    pub folder: PathBuf,
    /// That entry, if it is a folder.
    pub child: Option<PathBuf>,
}

cfg_select! {
    target_os = "linux" => {
        use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
        use std::collections::HashMap;

        pub type Watch = nix::sys::inotify::WatchDescriptor;

        #[derive(Default)]
        pub struct Watcher {
            queue: Option<Inotify>,
            folders: HashMap<Watch, PathBuf>,
        }

        impl Watcher {
            /// Fails when the system's limit on watches is reached.
            pub fn add(&mut self, folder: &Path) -> Option<Watch> {
                if self.queue.is_none() {
                    self.queue = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok();
                }
                let kinds = AddWatchFlags::IN_CREATE
                    | AddWatchFlags::IN_DELETE
                    | AddWatchFlags::IN_MOVE
                    | AddWatchFlags::IN_ATTRIB
                    | AddWatchFlags::IN_ONLYDIR
                    | AddWatchFlags::IN_DONT_FOLLOW;
                let watch = self.queue.as_ref()?.add_watch(folder, kinds).ok()?;
                self.folders.insert(watch, folder.into());
                Some(watch)
            }

            /// A folder that has moved keeps its watch, under its new path.
            pub fn remove(&mut self, watch: Option<Watch>, folder: &Path) {
                if let Some(watch) = watch
                    && let Some(queue) = &self.queue
                    && self.folders.get(&watch).is_some_and(|now| now == folder)
                {
                    self.folders.remove(&watch);
                    let _ = queue.rm_watch(watch);
                }
            }

            /// The changes to folders, and to files whose names matter. None if some were lost.
            pub fn changes(&mut self, matters: fn(&OsStr) -> bool) -> Option<Vec<Change>> {
                let mut changes = Vec::new();
                let mut overflowed = false;
                while let Some(events) = self.queue.as_ref().and_then(|it| it.read_events().ok()) {
                    for event in events {
                        overflowed |= event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW);
                        let Some(folder) = self.folders.get(&event.wd) else { continue };
                        let Some(name) = event.name else { continue };
                        if event.mask.contains(AddWatchFlags::IN_ISDIR) {
                            let child = Some(folder.join(name));
                            changes.push(Change { folder: folder.clone(), child });
                        } else if matters(&name) {
                            changes.push(Change { folder: folder.clone(), child: None });
                        }
                    }
                }
                if overflowed { None } else { Some(changes) }
            }
        }
    }
    _ => {
        pub type Watch = ();

        #[derive(Default)]
        pub struct Watcher;

        impl Watcher {
            pub fn add(&mut self, _: &Path) -> Option<Watch> {
                None
            }

            pub fn remove(&mut self, _: Option<Watch>, _: &Path) {}

            pub fn changes(&mut self, _: fn(&OsStr) -> bool) -> Option<Vec<Change>> {
                Some(Vec::new())
            }
        }
    }
}
