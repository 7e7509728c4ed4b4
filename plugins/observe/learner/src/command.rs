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
    let mut landed = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => {
            serde_json::from_slice::<Config>(&bytes?)
                .context(|| format!("{} is damaged; mend or delete it", path.display()))?
                .lessons
        }
    };
    let or = |text: String, otherwise: &str| if text.is_empty() { otherwise.into() } else { text };
    let text = match main.args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["-h" | "--help"] => HELP.into(),
        [] | ["propose"] => or(
            proposals(&facts::read_all(&call).await?, &landed).map(propose).collect(),
            "There is nothing to propose.\n",
        ),
        ["approve", id] => {
            let found = proposals(&facts::read_all(&call).await?, &landed)
                .find(|(lesson, _)| lesson.id() == id);
            let Some((lesson, _)) = found else {
                bail!(code::USAGE => "there is no proposal `{id}`; see `dsh-host learn`")
            };
            let text = format!(
                "Landed {}\nLater, `dsh-host learn report` tells whether it has helped.\n",
                lesson.describe()
            );
            landed.push(Lesson { landed_at: session::now(), ..lesson });
            save(&path, landed).map(|()| text)?
        }
        ["revert", id] => {
            let Some(lesson) = landed.extract_if(.., |it| it.id() == id).next() else {
                bail!(code::USAGE => "no lesson `{id}` has landed; see `dsh-host learn report`")
            };
            save(&path, landed).map(|()| format!("Reverted {}\n", lesson.describe()))?
        }
        ["report"] => {
            let sessions = facts::read_all(&call).await?;
            or(
                landed.iter().map(|lesson| report(lesson, &sessions)).collect(),
                "No lesson has landed.\n",
            )
        }
        _ => bail!(code::USAGE => "{}", HELP.trim_end()),
    };
    match (&*main.stdout).write_all(transcript::plain(&text).as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

fn proposals(sessions: &Sessions, landed: &[Lesson]) -> impl Iterator<Item = (Lesson, Evidence)> {
    let all = sessions.iter().flat_map(|(workspace, sessions)| {
        patterns::find(sessions).into_iter().map(|(pattern, evidence)| {
            (Lesson { workspace: workspace.clone(), pattern, landed_at: 0 }, evidence)
        })
    });
    all.filter(|(lesson, _)| landed.iter().all(|it| it.id() != lesson.id()))
}

fn propose((lesson, evidence): (Lesson, Evidence)) -> String {
    let place = |(session, seq): (&String, &Option<u64>)| {
        format!(
            "\n    session {session}{}",
            seq.map(|seq| format!(", event {seq}")).unwrap_or_default()
        )
    };
    let places: String = evidence.iter().take(SHOWN_EVIDENCE).map(place).collect();
    format!(
        "{}\n  Seen in {} sessions, among them:{places}\n  To land it: dsh-host learn approve {}\n\n",
        lesson.describe(),
        evidence.len(),
        lesson.id()
    )
}

fn report(lesson: &Lesson, sessions: &Sessions) -> String {
    let (before, after): (Vec<_>, Vec<_>) = sessions
        .get(&lesson.workspace)
        .into_iter()
        .flatten()
        .partition(|it| it.began < lesson.landed_at);
    let mean = |sessions: Vec<&Session>| match sessions.len() {
        0 => "no session".into(),
        count => format!(
            "{:.2} (n = {count})",
            sessions.iter().map(|it| lesson.pattern.measure(it)).sum::<usize>() as f64
                / count as f64
        ),
    };
    format!(
        "{}\n  Mean {}: before {}, after {}\n  To take it back: dsh-host learn revert {}\n\n",
        lesson.describe(),
        lesson.pattern.measure_name(),
        mean(before),
        mean(after),
        lesson.id()
    )
}

fn save(path: &Path, lessons: Vec<Lesson>) -> Result<()> {
    dsh_abi::save_privately(path, &serde_json::to_vec_pretty(&Config { lessons, command: false })?)
}

impl Lesson {
    /// It names the content, so what is approved is what was shown.
    fn id(&self) -> String {
        hex::encode(
            &Sha256::digest(
                serde_json::to_vec(&(&self.workspace, &self.pattern)).unwrap_or_default(),
            )[..4],
        )
    }

    fn describe(&self) -> String {
        let effect = self.pattern.instruction().map_or_else(
            || format!("Hide these unused tools: {}", self.pattern.hidden().join(", ")),
            |text| format!("Tell the model: {text}"),
        );
        format!("{}, for {}\n  {effect}", self.id(), self.workspace.display())
    }
}
