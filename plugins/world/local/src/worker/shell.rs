//! What all commands of a worker share.

use super::children::Children;
use super::proxy::{self, Refusals};
use crate::policy::PROXY_PORT;
use crate::protocol::{Prepare, Situation, network_id};
use crate::refusal::{MISSING, UNANSWERED};
use crate::stamps::Identity;
use bstr::ByteSlice;
use dsh_abi::{Context, Result, bail, world};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

/// How much of the end of a stream is searched for a refusal.
pub const SEARCHED_BYTES: usize = 8 << 10;
const MAX_REFUSAL_LINES: usize = 10;
const MAX_LINE_BYTES: usize = 1000;

pub struct Shell {
    pub children: Rc<Children>,
    pub refusals: Rc<Refusals>,
    /// The variables that lead to the proxy.
    env: RefCell<BTreeMap<String, String>>,
    /// What programs print when the sandbox refuses them. There are none without a sandbox.
    phrases: RefCell<Vec<String>>,
}

impl Shell {
    pub fn new(children: Rc<Children>) -> Self {
        Self {
            children,
            refusals: Rc::default(),
            env: RefCell::default(),
            phrases: RefCell::default(),
        }
    }

    pub fn prepare(&self, mut request: Prepare, ctx: &Context) -> Result<Situation> {
        if !request.denials.is_empty() {
            request.denials.extend(MISSING.iter().chain(&UNANSWERED).map(|it| it.to_string()));
            self.phrases.replace(request.denials);
        }
        // A sandbox in which it cannot listen has reported that as a gap.
        if !request.proxy_env.is_empty()
            && let Ok(port) = proxy::start(self.refusals.clone(), ctx)
        {
            for value in request.proxy_env.values_mut() {
                *value = value.replace(PROXY_PORT, &port.to_string());
            }
            self.env.replace(request.proxy_env);
        }
        for (from, to) in &request.copies {
            update_copy(from, to);
        }
        let is_refused = |path: &Path| {
            matches!(access(path, AccessFlags::W_OK), Err(Errno::EROFS | Errno::EPERM))
        };
        request.protected.retain(|path| is_refused(path));
        let is_tmp = |own: &Path| Identity::of(own) == Identity::of(Path::new("/tmp"));
        Ok(Situation {
            has_tmp: request.tmp.as_deref().is_some_and(is_tmp),
            keeps_private: File::open(request.canary).is_err(),
            protected: request.protected,
            network: network_id(),
        })
    }

    pub fn command(&self, argv: &[String], cwd: Option<&Path>) -> Result<Command> {
        let Some((program, arguments)) = argv.split_first() else {
            bail!("there is no program to run")
        };
        let mut command = Command::new(program);
        command.args(arguments).envs(&*self.env.borrow());
        if let Some(folder) = cwd {
            if !folder.is_dir() {
                bail!(world::NOT_FOUND => "the folder {} does not exist", folder.display());
            }
            command.current_dir(folder);
        }
        Ok(command)
    }

    /// The last lines of some output that have a phrase of refusal.
    pub fn refusal_lines(&self, output: &[u8]) -> Vec<String> {
        let end = &output[output.len().saturating_sub(SEARCHED_BYTES)..];
        let phrases = self.phrases.borrow();
        let present: Vec<_> = phrases.iter().filter(|it| end.contains_str(it)).collect();
        if present.is_empty() {
            return Vec::new();
        }
        let lines = end.lines().rev().filter(|line| present.iter().any(|it| line.contains_str(it)));
        let text = |line: &[u8]| line[..line.len().min(MAX_LINE_BYTES)].to_str_lossy().into();
        lines.take(MAX_REFUSAL_LINES).map(text).collect()
    }
}

/// A read-only worker makes do with the copy that is there.
fn update_copy(from: &Path, to: &Path) {
    let Ok(content) = fs::read(from) else { return };
    let present = crate::paths::read_small(to, content.len() as u64);
    if present.as_ref() != Some(&content) {
        let _ = super::files::replace(to, &content, None);
    }
}
