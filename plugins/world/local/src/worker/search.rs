//! Finds files and lines, on ripgrep's crates.

use super::files::failure;
use bstr::ByteSlice;
use dsh_abi::world::{Found, Glob, Grep, Match};
use dsh_abi::{Context, Result, ResultExt, bail};
use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::{DirEntry, WalkBuilder, WalkState};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_LINE_BYTES: usize = 64 << 20;

/// Runs a search on other threads, which stop when the call ends.
pub async fn run<T: Send + 'static>(
    ctx: &Context,
    search: impl FnOnce(&AtomicBool) -> Result<T> + Send + 'static,
) -> Result<T> {
    struct Stop(Arc<AtomicBool>);
    impl Drop for Stop {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let stop = Stop(Arc::default());
    let flag = stop.0.clone();
    match ctx.timeout(TIME_LIMIT, ctx.blocking(move || search(&flag))).await {
        Some(found) => found,
        None => bail!("the search took over {TIME_LIMIT:?}; give it a narrower path"),
    }
}

pub fn glob(request: &Glob, stop: &AtomicBool) -> Result<Found<String>> {
    let (root, pattern) = split_literal_start(&request.path, &request.pattern);
    if root != request.path && !root.exists() && request.path.exists() {
        return Ok(Found { results: Vec::new(), more: false, unreadable: 0 });
    }
    let pattern = matcher(&pattern, !request.pattern.contains('/'))?;
    let best = Best::new(request.limit);
    let unreadable = walk(&root, request.obey_git, stop, || {
        |file: &DirEntry| {
            let below = file.path().strip_prefix(&root).unwrap_or(file.path());
            if pattern.is_match(below) {
                let modified = file.metadata().ok().and_then(|about| about.modified().ok());
                best.offer((Reverse(modified), shown(file.path())));
            }
            true
        }
    })?;
    let (results, more) = best.finish();
    Ok(Found { results: results.into_iter().map(|(_, path)| path).collect(), more, unreadable })
}

pub fn grep(request: &Grep, stop: &AtomicBool) -> Result<Found<Match>> {
    let expression = RegexMatcherBuilder::new()
        .multi_line(true)
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .build(&request.pattern);
    let expression = &expression.context(|| "the pattern is invalid")?;
    let include = match &request.include {
        Some(glob) => Some(matcher(glob, !glob.contains('/'))?),
        None => None,
    };
    let include = &include;
    let best = &Best::new(request.limit);
    let unreadable = walk(&request.path, true, stop, || {
        let mut builder = SearcherBuilder::new();
        let mut searcher = builder
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(MAX_LINE_BYTES))
            .build();
        let expression = expression.clone();
        move |file: &DirEntry| {
            let path = shown(file.path());
            let below = file.path().strip_prefix(&request.path).unwrap_or(file.path());
            let excluded =
                include.as_ref().is_some_and(|glob| !glob.is_match(below) && !glob.is_match(&path));
            if excluded || best.is_past(|worst: &Match| worst.path < path) {
                return true;
            }
            let sink = sinks::Bytes(|line, bytes| {
                let (text, cut) = around_match(bytes, &expression, request.line_bytes);
                let is_kept = best.offer(Match { path: path.clone(), line, text, cut });
                Ok(is_kept && !stop.load(Relaxed))
            });
            searcher.search_path(&expression, file.path(), sink).is_ok()
        }
    })?;
    let (results, more) = best.finish();
    Ok(Found { results, more, unreadable })
}

/// Visits each file, and counts those that could not be read. Each thread makes a visitor of its
/// own, which tells whether it could read a file.
fn walk<V: FnMut(&DirEntry) -> bool + Send>(
    root: &Path,
    obey_git: bool,
    stop: &AtomicBool,
    visitor: impl Fn() -> V,
) -> Result<usize> {
    check_readable(root).map_err(|error| failure("search", root, error))?;
    let unreadable = &AtomicUsize::new(0);
    let mut builder = WalkBuilder::new(root);
    builder
        .standard_filters(obey_git)
        .hidden(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    builder.build_parallel().run(|| {
        let mut visit = visitor();
        Box::new(move |entry| {
            let is_readable = match entry {
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_file()) => visit(&entry),
                Ok(_) => true,
                Err(_) => false,
            };
            if !is_readable {
                unreadable.fetch_add(1, Relaxed);
            }
            if stop.load(Relaxed) { WalkState::Quit } else { WalkState::Continue }
        })
    });
    Ok(unreadable.load(Relaxed))
}

fn check_readable(root: &Path) -> std::io::Result<()> {
    if root.is_dir() {
        root.read_dir()?;
    } else {
        root.metadata()?;
    }
    if root.is_file() {
        std::fs::File::open(root)?;
    }
    Ok(())
}

/// Starts the walk as deep as the pattern allows, which also serves absolute patterns and `..`.
fn split_literal_start(root: &Path, pattern: &str) -> (PathBuf, String) {
    let literal_end = pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len());
    let Some(slash) = pattern[..literal_end].rfind('/') else {
        return (root.into(), pattern.into());
    };
    let (folder, rest) = pattern.split_at(slash + 1);
    (root.join(folder).components().collect(), rest.into())
}

fn matcher(pattern: &str, at_any_depth: bool) -> Result<GlobMatcher> {
    let prefix = if at_any_depth { "**/" } else { "" };
    let pattern = format!("{prefix}{}", pattern.trim_start_matches("./"));
    Ok(GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher())
}

fn shown(path: &Path) -> String {
    path.strip_prefix(".").unwrap_or(path).to_string_lossy().into_owned()
}

/// Up to `limit` bytes of a line around its first match, and whether the line was cut.
fn around_match(line: &[u8], expression: &RegexMatcher, limit: usize) -> (String, bool) {
    let line = line.trim_end_with(|c| c == '\n' || c == '\r');
    if line.len() <= limit {
        return (line.to_str_lossy().into(), false);
    }
    let found = expression.find(line).ok().flatten().map_or(0, |found| found.start());
    let start = character_start(line, found.saturating_sub(limit / 4));
    let end = character_start(line, line.len().min(start + limit));
    (line[start..end].to_str_lossy().into(), true)
}

/// Moves back from the middle of a UTF-8 character to its first byte.
fn character_start(line: &[u8], at: usize) -> usize {
    let is_start = |at: &usize| line.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
    (at.saturating_sub(3)..=at).rfind(is_start).unwrap_or(at)
}

/// The least items so far, and one more, so that the result does not depend on the threads' order.
struct Best<T> {
    items: Mutex<BTreeSet<T>>,
    limit: usize,
}

impl<T: Ord> Best<T> {
    fn new(limit: usize) -> Self {
        Self { items: Mutex::default(), limit }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<T>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether there is no more room, and the worst item passes `test`.
    fn is_past(&self, test: impl Fn(&T) -> bool) -> bool {
        let items = self.lock();
        items.len() > self.limit && items.last().is_some_and(test)
    }

    /// Gives whether the item is among the best so far.
    fn offer(&self, item: T) -> bool {
        if self.is_past(|worst| *worst < item) {
            return false;
        }
        let mut items = self.lock();
        items.insert(item);
        if items.len() > self.limit.saturating_add(1) {
            items.pop_last();
        }
        true
    }

    /// Gives the items, and whether there were more.
    fn finish(&self) -> (Vec<T>, bool) {
        let items = std::mem::take(&mut *self.lock());
        let more = items.len() > self.limit;
        (items.into_iter().take(self.limit).collect(), more)
    }
}
