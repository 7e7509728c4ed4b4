//! Notices changes to layers and libraries.
//!
//! It watches folders and not files, since editors and linkers replace files by renaming.

use super::{Change, Host};
use crate::files::way_to;
use notify::{EventKind, RecursiveMode, Watcher};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// Closing a watcher costs the kernel some milliseconds, which a short run should not pay. What
/// changes before then is found by the first comparison.
const FIRST_WATCH: Duration = Duration::from_millis(50);
const DEBOUNCE: Duration = Duration::from_millis(20);
/// A file that is written without a pause is looked at this many debounces later all the same.
const MAX_DEBOUNCES: usize = 100;

pub async fn watch(host: Rc<Host>) {
    sleep(FIRST_WATCH).await;
    if let Err(error) = follow(&host).await {
        tracing::warn!(
            "files cannot be watched, so apply changes with `dsh-host ctl reload`: {error}"
        );
    }
}

async fn follow(host: &Host) -> notify::Result<()> {
    let touched = Arc::new(Notify::new());
    let relevant = Arc::new(Mutex::new(BTreeSet::<PathBuf>::new()));
    let mut watcher = notify::recommended_watcher({
        let touched = touched.clone();
        let relevant = relevant.clone();
        move |event: notify::Result<notify::Event>| {
            let relevant = relevant.lock().unwrap_or_else(PoisonError::into_inner);
            let matters = |event: notify::Event| {
                let ours =
                    event.need_rescan() || event.paths.iter().any(|path| relevant.contains(path));
                ours && !matches!(event.kind, EventKind::Access(_))
            };
            if event.map_or(true, matters) {
                touched.notify_one();
            }
        }
    })?;
    let mut folders = BTreeMap::new();
    loop {
        let reloaded = host.reloaded.notified();
        let ways: Vec<_> = host.files.borrow().paths().map(|path| way_to(path)).collect();
        *relevant.lock().unwrap_or_else(PoisonError::into_inner) =
            ways.iter().flatten().cloned().collect();
        let wanted = folders_to_watch(&ways);
        if wanted != folders {
            for folder in folders.keys() {
                let _ = watcher.unwatch(folder);
            }
            for folder in wanted.keys() {
                if let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive) {
                    tracing::debug!("cannot watch {}: {error}", folder.display());
                }
            }
            // A folder may have come or gone before its parent was watched.
            folders = wanted;
            continue;
        }
        if host.files.borrow_mut().have_changed() {
            let _ = host.change(Change::Files).await;
            continue;
        }
        tokio::select! {
            () = reloaded => {}
            () = touched.notified() => {
                for _ in 0..MAX_DEBOUNCES {
                    if timeout(DEBOUNCE, touched.notified()).await.is_err() {
                        break;
                    }
                }
            }
        }
    }
}

/// The folder of each file, or the nearest that exists, with its parent, and the folder of each
/// link on the way. A folder that was made anew has another identity, and needs a new watch.
fn folders_to_watch(
    ways: &[Vec<PathBuf>],
) -> BTreeMap<PathBuf, (u64, Option<std::time::SystemTime>)> {
    let mut folders = BTreeMap::new();
    for way in ways {
        let links = way.iter().filter(|step| step.is_symlink()).filter_map(|link| link.parent());
        let above = way.last().into_iter().flat_map(|file| file.ancestors().skip(1));
        for folder in links.chain(above.filter(|folder| folder.is_dir()).take(2)) {
            if let Ok(about) = folder.metadata() {
                folders.insert(folder.to_owned(), (about.ino(), about.created().ok()));
            }
        }
    }
    folders
}
