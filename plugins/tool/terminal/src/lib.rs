//! Real terminals, for programs that need one. The world keeps each process and its output, so after
//! a reload the screen is simply worked out again.

mod screen;

use dsh_abi::agents::Closed;
use dsh_abi::processes::{Io, List, Output, Read, Signal, Spawn, Wait, Write, check_kind};
use dsh_abi::tools::ToolContext;
use dsh_abi::{Context, Result, bail};
use futures_util::lock::Mutex;
use schemars::JsonSchema;
use screen::{COLUMNS, ROWS, Screen};
use serde::Deserialize;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

const KIND: &str = "terminal";
const MAX_LINE_BYTES: usize = 4095;
const MAX_RESULT_BYTES: usize = 48_000;
/// How long a program that waits for keys must be quiet. One that works has them turned off.
const PROMPT_SILENCE_MS: u64 = 250;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    /// `terminal_send` returns once a program that is not at a prompt has been quiet for this long.
    silence_ms: u64,
    /// It returns after this long in any case.
    timeout_ms: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self { silence_ms: 3000, timeout_ms: 30_000 }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Open {
    #[serde(rename = "type")]
    _kind: Option<Kind>,
    name: Option<String>,
    cwd: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Shell,
}

#[derive(Deserialize, JsonSchema)]
struct Send {
    #[serde(rename = "sessionId")]
    id: String,
    /// Keys, such as \u001b for Esc. Empty only waits.
    text: String,
    /// Press Enter. The default is true.
    submit: Option<bool>,
    run_in_background: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
struct Page {
    #[serde(rename = "sessionId")]
    id: String,
    /// Lines back from the end.
    offset: Option<f64>,
    count: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
struct Interrupt {
    #[serde(rename = "sessionId")]
    id: String,
    signal: String,
}

#[derive(Deserialize, JsonSchema)]
struct Close {
    #[serde(rename = "sessionId")]
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Default)]
struct Terminal {
    screen: Screen,
    /// How much of the output the screen has been given.
    shown: u64,
}

struct Terminals {
    config: Config,
    /// By agent and terminal id.
    open: RefCell<BTreeMap<[String; 2], Rc<Mutex<Terminal>>>>,
}

async fn apply(ctx: Context, config: Config) -> Result<()> {
    ctx.needs::<Spawn>();
    let terminals = Rc::new(Terminals { config, open: RefCell::default() });
    let this = terminals.clone();
    ctx.listen(async move |Closed { agent, .. }, _| {
        this.open.borrow_mut().retain(|[owner, _], _| *owner != agent);
        Ok(())
    });
    let this = terminals.clone();
    let opening = "Open a shell in a terminal, for REPLs, editors and other interactive programs.";
    ctx.tool("terminal_open", opening, async move |open, call| this.open(open, &call).await)?;
    let this = terminals.clone();
    let sending = "Type in a terminal, wait until it is quiet, and give what it shows.";
    ctx.tool("terminal_send", sending, async move |send, call| this.send(send, &call).await)?;
    let this = terminals.clone();
    ctx.tool("terminal_read", "Give a terminal's last lines.", async move |page, call| {
        this.read(page, &call).await
    })?;
    let signalling = "Send SIGINT, SIGTERM, SIGKILL, SIGTSTP or SIGHUP to a terminal's program.";
    ctx.tool("terminal_signal", signalling, async |Interrupt { id, signal }, call| {
        check_kind(&id, KIND)?;
        call.call(&Signal { id, signal }).await?;
        Ok("Sent.")
    })?;
    ctx.tool(
        "terminal_close",
        "End a terminal and its programs.",
        async move |Close { id }, call| {
            check_kind(&id, KIND)?;
            terminals.open.borrow_mut().remove(&[call.agent.clone(), id.clone()]);
            call.call(&Wait { id, stop: true }).await?;
            Ok("Closed.")
        },
    )?;
    ctx.parallel_tool("terminal_list", "List open terminals.", async |Nothing {}, call| {
        let all = call.call(&List { kind: KIND.into() }).await?;
        let lines: String = all
            .iter()
            .filter(|it| it.exit.is_none())
            .map(|it| format!("{} {}\n", it.id, it.label))
            .collect();
        Ok(if lines.is_empty() { "No terminal is open.".into() } else { lines })
    })
}

dsh_abi::plugin!(apply, shared);

impl Terminals {
    fn get(&self, id: &str, call: &ToolContext) -> Rc<Mutex<Terminal>> {
        self.open.borrow_mut().entry([call.agent.clone(), id.into()]).or_default().clone()
    }

    async fn open(&self, Open { name, cwd, .. }: Open, call: &ToolContext) -> Result<String> {
        let env = [("TERM", "xterm-256color"), ("PS1", "\\W\\$ "), ("HISTFILE", "")];
        let spawn = Spawn {
            kind: KIND.into(),
            label: name.unwrap_or_default(),
            argv: ["bash", "--noprofile", "--norc", "-i"].map(String::from).into(),
            cwd: cwd.filter(|folder| !folder.as_os_str().is_empty()),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            io: Io::Terminal(ROWS.get(), COLUMNS.get()),
        };
        let id = call.call(&spawn).await?;
        // A new connection to a remote world counts from 1 again.
        let shared = self.get(&id, call);
        let mut terminal = shared.lock().await;
        *terminal = Terminal::default();
        terminal.follow(&id, self.config.silence_ms, call).await?;
        Ok(format!("Opened {id}, of {COLUMNS}x{ROWS}.\n{}", terminal.screen.take_new_text()))
    }

    async fn send(
        &self,
        Send { id, text, submit, run_in_background }: Send,
        call: &ToolContext,
    ) -> Result<String> {
        let shared = self.get(&id, call);
        let mut terminal = shared.lock().await;
        check_kind(&id, KIND)?;
        let takes_keys = terminal.follow(&id, 0, call).await?.takes_keys;
        if !takes_keys && text.lines().any(|line| line.len() > MAX_LINE_BYTES) {
            bail!(
                "a terminal drops what a line has beyond {MAX_LINE_BYTES} bytes; put the text in a file"
            );
        }
        let limit = Duration::from_millis(self.config.timeout_ms);
        let started = Instant::now();
        let keys = terminal.keys_for(&text, submit.unwrap_or(!text.is_empty()));
        let write = Write { id: id.clone(), bytes: keys.into() };
        let Some(written) = call.timeout(limit, call.call(&write)).await else {
            bail!("{id} takes no more input; its program is not reading");
        };
        written?;
        if run_in_background == Some(true) {
            return Ok("Sent. See the result with terminal_read.".into());
        }
        let notes = self.wait_until_quiet(&mut terminal, &id, started, call).await?;
        Ok(tail(&terminal.screen.take_new_text()) + &notes)
    }

    /// Gives the notes that follow the output: why the wait ended, and what the sandbox denied.
    async fn wait_until_quiet(
        &self,
        terminal: &mut Terminal,
        id: &str,
        started: Instant,
        call: &ToolContext,
    ) -> Result<String> {
        let limit = Duration::from_millis(self.config.timeout_ms);
        let mut last_output = Instant::now();
        let mut denial = None;
        let note = loop {
            let output = terminal.follow(id, PROMPT_SILENCE_MS, call).await?;
            denial = output.denial.or(denial);
            match output.exit {
                Some(exit) => break format!("\n[the terminal has ended, {exit}]"),
                None if started.elapsed() >= limit => break "\n[still running]".into(),
                None if !output.bytes.is_empty() => last_output = Instant::now(),
                None if output.takes_keys => break String::new(),
                None if last_output.elapsed().as_millis() >= self.config.silence_ms.into() => {
                    break "\n[quiet: it is still running, or waits for a line]".into();
                }
                None => {}
            }
        };
        let denial = denial.map(|text| format!("\n[{text}]")).unwrap_or_default();
        Ok(note + &denial)
    }

    async fn read(&self, Page { id, offset, count }: Page, call: &ToolContext) -> Result<String> {
        let shared = self.get(&id, call);
        let mut terminal = shared.lock().await;
        let ended = match terminal.follow(&id, 0, call).await?.exit {
            Some(exit) => format!("; the terminal has ended, {exit}"),
            None => String::new(),
        };
        let text = terminal.screen.text_from(0);
        let lines: Vec<_> = text.lines().collect();
        let end = lines.len().saturating_sub(offset.unwrap_or(0.0) as usize);
        let count = count.filter(|count| *count >= 1.0).unwrap_or(200.0) as usize;
        let start = end.saturating_sub(count);
        let page = tail(&lines[start..end].join("\n"));
        let first = end.min(start + 1);
        Ok(format!("{page}\n[lines {first}-{end} of {}{ended}]", lines.len()))
    }
}

impl Terminal {
    fn keys_for(&self, text: &str, submit: bool) -> String {
        let enter = if submit { "\r" } else { "" };
        let keys = text.replace("\r\n", "\r").replace('\n', "\r");
        // Typed, the tab of an indented line would ask for completion.
        if keys.contains("\r\t") && self.screen.takes_paste() {
            return format!("\x1b[200~{keys}\x1b[201~{enter}");
        }
        keys + enter
    }

    /// Gives the screen the output that it has not had yet.
    async fn follow(&mut self, id: &str, wait_ms: u64, ctx: &Context) -> Result<Output> {
        let output = ctx.call(&Read { id: id.into(), from: Some(self.shown), wait_ms }).await?;
        let answers = self.screen.show(&output.bytes);
        // What is shown again after a reload has been answered before.
        let is_replay = self.shown == 0;
        self.shown = output.end;
        if !is_replay && !answers.is_empty() {
            ctx.detach(Write { id: id.into(), bytes: answers.into() });
        }
        Ok(output)
    }
}

fn tail(text: &str) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(MAX_RESULT_BYTES)) {
        0 => text.into(),
        start => format!("[… {start} bytes cut; terminal_read pages back …]\n{}", &text[start..]),
    }
}
