//! `dsh-host learn`.

use crate::facts::{self, Session};
use crate::patterns::{self, Evidence};
use crate::{Config, Lesson};
use dsh_abi::host::Main;
use dsh_abi::{Call, Result, ResultExt, bail, code, session, transcript};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

const HELP: &str = "\
Find what keeps going wrong in stored sessions. Nothing changes until you approve it.

Usage: dsh-host learn [COMMAND]

Commands:
  propose     List proposals with their evidence; the default
  approve ID  Land one, for the sessions of its workspace
  report      Compare each lesson's measure before and after it landed
  revert ID   Take one back

Example:
  dsh-host learn approve 3f2a9c01
";
const LESSONS: &str = "learned.json";
const SHOWN_EVIDENCE: usize = 5;

type Sessions = BTreeMap<PathBuf, Vec<Session>>;

pub async fn main(main: Main, call: Call<Main>) -> Result<u8> {
    let path = call.home().join(LESSONS);
    let landed = load(&path)?;
    let words: Vec<_> = main.args.iter().map(String::as_str).collect();
    let text = match words[..] {
        ["-h" | "--help"] => HELP.into(),
        [] | ["propose"] => propose(&facts::read_all(&call).await?, &landed),
        ["approve", id] => approve(id, &facts::read_all(&call).await?, landed, &path)?,
        ["revert", id] => revert(id, landed, &path)?,
        ["report"] => report(&facts::read_all(&call).await?, &landed),
        _ => bail!(code::USAGE => "{}", HELP.trim_end()),
    };
    match (&*main.stdout).write_all(transcript::plain(&text).as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

fn proposals(sessions: &Sessions, landed: &[Lesson]) -> Vec<(Lesson, Evidence)> {
    let mut proposals = Vec::new();
    for (workspace, sessions) in sessions {
        for (pattern, evidence) in patterns::find(sessions) {
            let lesson = Lesson { workspace: workspace.clone(), pattern, landed_at: 0 };
            if landed.iter().all(|it| it.id() != lesson.id()) {
                proposals.push((lesson, evidence));
            }
        }
    }
    proposals
}

fn propose(sessions: &Sessions, landed: &[Lesson]) -> String {
    let proposals = proposals(sessions, landed);
    if proposals.is_empty() {
        return "There is nothing to propose.\n".into();
    }
    let mut text = String::new();
    for (lesson, evidence) in proposals {
        text += &lesson.describe();
        text += &format!("\n  Seen in {} sessions, among them:", evidence.len());
        for (session, seq) in evidence.iter().take(SHOWN_EVIDENCE) {
            text += &format!("\n    session {session}");
            if let Some(seq) = seq {
                text += &format!(", event {seq}");
            }
        }
        text += &format!("\n  To land it: dsh-host learn approve {}\n\n", lesson.id());
    }
    text
}

fn approve(id: &str, sessions: &Sessions, mut landed: Vec<Lesson>, path: &Path) -> Result<String> {
    let found = proposals(sessions, &landed).into_iter().find(|(lesson, _)| lesson.id() == id);
    let Some((lesson, _)) = found else {
        bail!(code::USAGE => "there is no proposal `{id}`; see `dsh-host learn`")
    };
    let described = lesson.describe();
    landed.push(Lesson { landed_at: session::now(), ..lesson });
    save(path, landed)?;
    Ok(format!("Landed {described}\nLater, `dsh-host learn report` tells whether it has helped.\n"))
}

fn revert(id: &str, mut landed: Vec<Lesson>, path: &Path) -> Result<String> {
    let Some(at) = landed.iter().position(|lesson| lesson.id() == id) else {
        bail!(code::USAGE => "no lesson `{id}` has landed; see `dsh-host learn report`")
    };
    let lesson = landed.remove(at);
    save(path, landed)?;
    Ok(format!("Reverted {}\n", lesson.describe()))
}

fn report(sessions: &Sessions, landed: &[Lesson]) -> String {
    if landed.is_empty() {
        return "No lesson has landed.\n".into();
    }
    let mut text = String::new();
    for lesson in landed {
        let own = sessions.get(&lesson.workspace).into_iter().flatten();
        let (before, after): (Vec<_>, Vec<_>) = own.partition(|it| it.began < lesson.landed_at);
        text += &format!(
            "{}\n  Mean {}: before {}, after {}\n  To take it back: dsh-host learn revert {}\n\n",
            lesson.describe(),
            lesson.pattern.measure_name(),
            mean(lesson, &before),
            mean(lesson, &after),
            lesson.id()
        );
    }
    text
}

fn mean(lesson: &Lesson, sessions: &[&Session]) -> String {
    if sessions.is_empty() {
        return "no session".into();
    }
    let count = sessions.len();
    let sum: usize = sessions.iter().map(|it| lesson.pattern.measure(it)).sum();
    format!("{:.2} (n = {count})", sum as f64 / count as f64)
}

fn load(path: &Path) -> Result<Vec<Lesson>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        bytes => bytes?,
    };
    let config: Config = serde_json::from_slice(&bytes)
        .context(|| format!("{} is damaged; mend or delete it", path.display()))?;
    Ok(config.lessons)
}

fn save(path: &Path, lessons: Vec<Lesson>) -> Result<()> {
    dsh_abi::save_privately(path, &serde_json::to_vec_pretty(&Config { lessons, command: false })?)
}

impl Lesson {
    /// It names the content, so what is approved is what was shown.
    fn id(&self) -> String {
        let content = serde_json::to_vec(&(&self.workspace, &self.pattern)).unwrap_or_default();
        hex::encode(&Sha256::digest(content)[..4])
    }

    fn describe(&self) -> String {
        let effect = match self.pattern.instruction() {
            Some(text) => format!("Tell the model: {text}"),
            None => format!("Hide these unused tools: {}", self.pattern.hidden().join(", ")),
        };
        format!("{}, for {}\n  {effect}", self.id(), self.workspace.display())
    }
}
