//! Many servers watch no files, and count on their client to say what has changed.

use crate::places::uri;
use crate::protocol::FileEvent;
use crate::servers::Server;
use dsh_abi::world::{Glob, Stat};
use dsh_abi::{Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const NEWEST_FILES: usize = 200;

/// The version of each file that was among the newest at some look.
#[derive(Default)]
pub struct FileVersions(BTreeMap<PathBuf, String>);

impl FileVersions {
    /// Looks at the files again, and gives each difference from the last look.
    pub async fn refresh(&mut self, server: &Server, ctx: &Context) -> Result<Vec<FileEvent>> {
        let mut paths = newest_files(server, ctx).await?;
        paths.extend(self.0.keys().cloned());
        // All start at once, since a remote world would cost a round trip for each.
        let stats: Vec<_> =
            paths.iter().map(|path| ctx.call(&Stat { path: path.clone() })).collect();
        let mut events = Vec::new();
        for (path, stat) in paths.into_iter().zip(stats) {
            let now = stat.await.ok().and_then(|stat| stat.version);
            let before = self.0.remove(&path);
            if before != now {
                let kind = match (&before, &now) {
                    (None, _) => FileEvent::CREATED,
                    (_, None) => FileEvent::DELETED,
                    _ => FileEvent::CHANGED,
                };
                events.push(FileEvent { uri: uri(&path), kind });
            }
            if let Some(version) = now {
                self.0.insert(path, version);
            }
        }
        Ok(events)
    }
}

async fn newest_files(server: &Server, ctx: &Context) -> Result<BTreeSet<PathBuf>> {
    let extensions: Vec<_> = server.bare_extensions().collect();
    let glob = Glob {
        pattern: format!("*.{{{}}}", extensions.join(",")),
        path: ".".into(),
        limit: NEWEST_FILES,
        obey_git: true,
    };
    let root = ctx.call(&Stat { path: ".".into() }).await?.path;
    let found = ctx.call(&glob).await?;
    Ok(found.results.into_iter().map(|path| root.join(path)).collect())
}
