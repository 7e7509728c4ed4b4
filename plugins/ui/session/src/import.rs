//! Reads our own exports, and formats 0 and 4 of DeepSeek Harness.

use crate::rebuild::Rebuild;
use dsh_abi::approval::Granted;
use dsh_abi::host::Main;
use dsh_abi::log::*;
use dsh_abi::session::{FORMAT_VERSION, Restore, SessionHeader};
use dsh_abi::world::SandboxMode;
use dsh_abi::{Context, Result, ResultExt, bail, store};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 2 << 30;
const NO_LOG: &str =
    "it is not a session's log, which is UTF-8 and starts with {\"type\":\"session\"";
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Upstream's events that mean the same here. The others are kept as `imported/TYPE`.
const SHARED: [&str; 9] = [
    "turn/start",
    "turn/end",
    "step/start",
    "step/end",
    "user/message",
    "assistant/message",
    "tool/call",
    "tool/result",
    "request/header",
];
/// A reply's message has all that its chunks had, packed or not.
const CHUNKS: [&str; 4] =
    ["assistant/chunk", "text-chunks", "reasoning-chunks", "tool-call-chunks"];

pub async fn import(
    file: &Path,
    cwd: Option<PathBuf>,
    main: &Main,
    ctx: &Context,
) -> Result<String> {
    let text = read(file, main).context(|| file.display())?;
    let (mut header, mut log) = convert(&text, main).context(|| file.display())?;
    if let Some(cwd) = cwd {
        header.cwd = main.cwd.join(&cwd).canonicalize().context(|| cwd.display())?;
    }
    let same_id = ctx.call(&store::List { cwd: None, prefix: header.id.clone() }).await?;
    if !store::is_id(&header.id) || same_id.iter().any(|session| session.id == header.id) {
        header.id = dsh_abi::message::new_id();
    }
    withdraw_permissions(&mut log)?;
    let id = header.id.clone();
    let restore = Restore { header, events: log.events, replace: false };
    ctx.call(&restore).await.context(|| file.display())?;
    Ok(id)
}

/// A file may be anybody's, so it brings neither permissions nor work that is waiting to run.
fn withdraw_permissions(log: &mut Rebuild) -> Result<()> {
    let is_permission =
        |event: &Record| [SandboxChosen::TYPE, Granted::TYPE].contains(&&*event.kind);
    if !log.events.iter().any(is_permission) {
        return Ok(());
    }
    let latest = log.events.iter().rev().find_map(|event| event.read::<SandboxChosen>().ok()?);
    let mode = latest.map(|chosen| chosen.mode).unwrap_or_default();
    log.append(&SandboxChosen { mode: mode.min(SandboxMode::default()) })?;
    log.append(&Granted::default())
}

/// The one whose name comes last, if the path is a folder with logs.
fn log_in(folder: &Path) -> Option<PathBuf> {
    let is_log = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().contains(".jsonl"))
    };
    let entries = folder.read_dir().ok()?.flatten();
    entries.map(|entry| entry.path()).filter(is_log).max()
}

/// Decompresses it if need be.
fn open(file: &Path, main: &Main) -> Result<Box<dyn Read>> {
    let path = main.cwd.join(file);
    if path.metadata().is_ok_and(|about| about.len() >= MAX_BYTES) {
        bail!("a log may have {} GiB", MAX_BYTES >> 30);
    }
    let opened = if file == Path::new("-") {
        main.stdin.try_clone()?
    } else {
        File::open(log_in(&path).unwrap_or(path))?
    };
    let mut source = BufReader::new(opened);
    if source.fill_buf()?.starts_with(&ZSTD_MAGIC) {
        return Ok(Box::new(zstd::Decoder::with_buffer(source)?));
    }
    Ok(Box::new(source))
}

pub fn read(file: &Path, main: &Main) -> Result<String> {
    let mut source = BufReader::new(open(file, main)?);
    let start = source.fill_buf()?;
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    if !start.is_empty() && !start.starts_with(b"{") {
        bail!("{NO_LOG}");
    }
    let mut bytes = Vec::new();
    match source.take(MAX_BYTES).read_to_end(&mut bytes) {
        // Its writer was killed, or is still at work.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            bytes.truncate(bytes.iter().rposition(|it| *it == b'\n').unwrap_or(0))
        }
        Ok(count) if count as u64 == MAX_BYTES => bail!("a log may have {} GiB", MAX_BYTES >> 30),
        Ok(_) => {}
        Err(error) => return Err(error.into()),
    }
    String::from_utf8(bytes).context(|| "it is neither zstd nor UTF-8")
}

fn convert(text: &str, main: &Main) -> Result<(SessionHeader, Rebuild)> {
    let mut lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty());
    let (first, _) = lines.next().unwrap_or_default();
    let Some(theirs) =
        serde_json::from_str::<Value>(first).ok().filter(|header| header["type"] == "session")
    else {
        bail!("{NO_LOG}");
    };
    if theirs["version"] == FORMAT_VERSION {
        let header = SessionHeader::parse(first)?;
        let mut events = Vec::new();
        for ((line, number), seq) in lines.zip(0..) {
            let Ok(event) = Record::parse(line, seq) else {
                bail!("line {number} is not event {seq}")
            };
            events.push(event);
        }
        return Ok((header, Rebuild::of_sound(events)));
    }
    if theirs["version"] != 0 && theirs["version"] != 4 {
        bail!(
            "it has format {}; this host reads its own format {FORMAT_VERSION}, and upstream's 0 and 4",
            theirs["version"]
        );
    }
    let mut header =
        SessionHeader::new(theirs["cwd"].as_str().map_or(main.cwd.clone(), Into::into));
    header.id = theirs["id"].as_str().unwrap_or_default().into();
    header.created_at = theirs["createdAt"].as_u64().unwrap_or(header.created_at);
    let mut log = Rebuild::default();
    for (line, number) in lines {
        add(line, &mut log).context(|| format!("line {number}"))?;
    }
    if log.dropped > 0 {
        eprintln!(
            "dsh-host: {} messages or masks did not fit the history, and were left out",
            log.dropped
        );
    }
    Ok((header, log))
}

fn add(line: &str, log: &mut Rebuild) -> Result<()> {
    let mut event: Value = serde_json::from_str(line)?;
    let Some(mut kind) = event["type"].as_str().map(String::from) else {
        bail!("it has no `type`")
    };
    if CHUNKS.contains(&&*kind) {
        return Ok(());
    }
    if let Some(start) = event["surfaceOp"]["startSeq"].as_u64()
        && let Some(end) = event["surfaceOp"]["endSeq"].as_u64()
    {
        event["surfaceOp"] = json!(Mask { start, end });
    }
    let mut data = event["data"].take();
    if let Some(message) = data.get_mut("message").filter(|message| message.is_object()) {
        adapt(message);
    }
    if let Some(data) = data.as_object_mut() {
        data.remove("stream");
    }
    if kind == "developer/message" {
        kind = UserMessage::TYPE.into();
        data = data.get("message").unwrap_or(&data).clone();
    }
    event["data"] = data;
    let mut record: Record = serde_json::from_str(&event.to_string())?;
    record.ignorable = !SHARED.contains(&&*kind);
    record.kind = if record.ignorable { format!("imported/{kind}") } else { kind };
    if record.kind == TurnEnd::TYPE && record.payload::<TurnEnd>().is_err() {
        let turn = record.payload::<TurnStart>()?.turn;
        record.data = Record::new(&TurnEnd { turn, reason: EndReason::Interrupted })?.data;
    }
    // Our own system prompt and tools take the place of theirs.
    if record.ignorable && record.surface_op.is_some() {
        log.skip_message(record.seq, record.mask());
    }
    log.add(record)
}

fn adapt(message: &mut Value) {
    if message["source"]["provider"] == "deepseek-official" {
        message["source"]["provider"] = "deepseek".into();
    }
    if message["role"] == "tool" {
        let id = message["toolCallId"].take();
        let content = message["content"].take();
        let failed = message["isError"] == true;
        let block =
            json!({"type": "tool-result", "toolCallId": id, "content": content, "isError": failed});
        *message = json!({
            "id": message["id"],
            "role": "user",
            "content": [block],
            "source": message["source"],
        });
    }
}
