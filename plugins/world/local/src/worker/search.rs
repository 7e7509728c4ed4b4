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
            if pattern.is_match(file.path().strip_prefix(&root).unwrap_or(file.path())) {
                best.offer((
                    Reverse(file.metadata().ok().and_then(|about| about.modified().ok())),
                    shown(file.path()),
                ));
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
    let include =
        request.include.as_deref().map(|glob| matcher(glob, !glob.contains('/'))).transpose()?;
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
                Ok(best.offer(Match { path: path.clone(), line, text, cut }) && !stop.load(Relaxed))
            });
            searcher.search_path(&expression, file.path(), sink).is_ok()
        }
    })?;
    let (results, more) = best.finish();
    Ok(Found { results, more, unreadable })
}

/// Visits each file, and counts those that could not be read.
fn walk<V: FnMut(&DirEntry) -> bool + Send>(
    root: &Path,
    obey_git: bool,
    stop: &AtomicBool,
    visitor: impl Fn() -> V,
) -> Result<usize> {
    let readable =
        if root.is_dir() { root.read_dir().map(drop) } else { root.metadata().map(drop) };
    readable.map_err(|error| failure("search", root, error))?;
    if root.is_file() {
        std::fs::File::open(root).map_err(|error| failure("search", root, error))?;
    }
    let unreadable = &AtomicUsize::new(0);
    let mut builder = WalkBuilder::new(root);
    builder
        .standard_filters(obey_git)
        .hidden(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    builder.build_parallel().run(|| {
        let mut visit = visitor();
        Box::new(move |entry| {
            if !entry.is_ok_and(|entry| {
                !entry.file_type().is_some_and(|kind| kind.is_file()) || visit(&entry)
            }) {
                unreadable.fetch_add(1, Relaxed);
            }
            if stop.load(Relaxed) { WalkState::Quit } else { WalkState::Continue }
        })
    });
    Ok(unreadable.load(Relaxed))
}

/// Starts the walk as deep as the pattern allows, which also serves absolute patterns and `..`.
fn split_literal_start(root: &Path, pattern: &str) -> (PathBuf, String) {
    let literal = &pattern[..pattern.find(['*', '?', '[', '{', '\\']).unwrap_or(pattern.len())];
    match literal.rfind('/') {
        Some(slash) => {
            (root.join(&pattern[..=slash]).components().collect(), pattern[slash + 1..].into())
        }
        None => (root.into(), pattern.into()),
    }
}

fn matcher(pattern: &str, at_any_depth: bool) -> Result<GlobMatcher> {
    let pattern =
        format!("{}{}", if at_any_depth { "**/" } else { "" }, pattern.trim_start_matches("./"));
    Ok(GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher())
}

fn shown(path: &Path) -> String {
    path.strip_prefix(".").unwrap_or(path).to_string_lossy().into_owned()
}

fn around_match(line: &[u8], expression: &RegexMatcher, limit: usize) -> (String, bool) {
    let line = line.trim_end_with(|c| c == '\n' || c == '\r');
    if line.len() <= limit {
        return (line.to_str_lossy().into(), false);
    }
    let found = expression.find(line).ok().flatten().map_or(0, |found| found.start());
    let boundary = |at: usize| {
        (at.saturating_sub(3)..=at)
            .rfind(|at| line.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80))
            .unwrap_or(at)
    };
    let start = boundary(found.saturating_sub(limit / 4));
    (line[start..boundary(line.len().min(start + limit))].to_str_lossy().into(), true)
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

    fn finish(&self) -> (Vec<T>, bool) {
        let items = std::mem::take(&mut *self.lock());
        let more = items.len() > self.limit;
        (items.into_iter().take(self.limit).collect(), more)
    }
}
