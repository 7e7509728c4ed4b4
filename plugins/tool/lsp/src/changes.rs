//! Many servers watch no files, and count on their client to say what has changed.

use crate::places::uri;
use crate::servers::Server;
use dsh_abi::world::{Glob, Stat};
use dsh_abi::{Context, Result};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

const NEWEST_FILES: usize = 200;
const CREATED: u8 = 1;
const CHANGED: u8 = 2;
const DELETED: u8 = 3;

/// The version of each file that was among the newest at some look.
#[derive(Default)]
pub struct Seen(BTreeMap<PathBuf, String>);

impl Seen {
    /// Gives a `FileEvent` for each difference from the last look.
    pub async fn look(&mut self, server: &Server, ctx: &Context) -> Result<Vec<Value>> {
        let endings: Vec<_> =
            server.extensions.iter().map(|it| it.trim_start_matches('.')).collect();
        let pattern = format!("*.{{{}}}", endings.join(","));
        let newest = Glob { pattern, path: ".".into(), limit: NEWEST_FILES, obey_git: true };
        let root = ctx.call(&Stat { path: ".".into() }).await?.path;
        let found = ctx.call(&newest).await?.results.into_iter().map(|path| root.join(path));
        let paths: BTreeSet<_> = found.chain(self.0.keys().cloned()).collect();
        let mut events = Vec::new();
        // All start at once, since a remote world would cost a round trip for each.
        let stats: Vec<_> =
            paths.iter().map(|path| ctx.call(&Stat { path: path.clone() })).collect();
        for (path, stat) in paths.into_iter().zip(stats) {
            let now = stat.await.ok().and_then(|it| it.version);
            let kind = match (self.0.remove(&path), &now) {
                (before, now) if before == *now => None,
                (None, _) => Some(CREATED),
                (_, None) => Some(DELETED),
                _ => Some(CHANGED),
            };
            events.extend(kind.map(|kind| json!({ "uri": uri(&path), "type": kind })));
            self.0.extend(now.map(|version| (path, version)));
        }
        Ok(events)
    }
}
