//! Tests a plugin as it will really run: its own library, in a real host, with a scripted model.
//!
//! The host is `$DSH_HOST_BIN`, or else `dsh-host` on the `PATH`.
//!
//! ```no_run
//! use dsh_abi::testing::{Kit, json};
//!
//! let run = Kit::new().calls("greet", json!({"name": "Ada"})).says("Done.").run("Greet Ada");
//! assert_eq!(run.tool_results(), ["Hello, Ada!"]);
//! ```

use crate::log::{LogEvent, Record, ToolResult};
use crate::message::{new_id, text_of};
use serde_json::Value;
pub use serde_json::json;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs};

/// Sets up one run, in a throwaway home and workspace. Its methods panic on failure, as tests do.
pub struct Kit {
    root: PathBuf,
    row: Value,
    replaces: bool,
    /// The layer's entries for the plugins that were picked before this one.
    earlier: Vec<Value>,
    script: Vec<Value>,
    arguments: Vec<String>,
    command: Command,
}

/// What happened in a run.
pub struct Run {
    /// The host's exit code.
    pub code: Option<i32>,
    /// Its progress and diagnostics.
    pub stderr: String,
    /// The session's log.
    pub events: Vec<Record>,
    kit: Kit,
}

impl Default for Kit {
    fn default() -> Self {
        Self::new()
    }
}

impl Kit {
    /// Builds the package whose test is running, and gives its library a row beside `headless`.
    pub fn new() -> Self {
        let root = env::temp_dir().join(format!("dsh-test-{}", new_id()));
        fs::create_dir_all(root.join("workspace")).expect("the temporary folder is writable");
        let mut command = Command::new(host());
        command
            .current_dir(root.join("workspace"))
            .env("DSH_HOME", root.join("home"))
            .env("DSH_SKIP_INVARIANTS", "false")
            .stdin(Stdio::null());
        let row = json!({"id": "plugin", "name": own_library()});
        let arguments = vec!["--model=scripted/any".into()];
        Self {
            root,
            row,
            replaces: false,
            earlier: Vec::new(),
            script: Vec::new(),
            arguments,
            command,
        }
    }

    /// Gives a row to one of the library's several plugins. `config` and `replacing` are for the last.
    pub fn plugin(mut self, name: &str) -> Self {
        if self.row["name"] != json!(own_library()) {
            self.earlier.push(self.entry());
        }
        self.row = json!({"id": name, "name": format!("{}#{name}", own_library().display())});
        self.replaces = false;
        self
    }

    fn entry(&self) -> Value {
        if self.replaces { self.row.clone() } else { json!({"insert": [self.row]}) }
    }

    /// Sets the plugin's config.
    pub fn config(mut self, config: Value) -> Self {
        self.row["config"] = config;
        self
    }

    /// Puts the plugin in the place of a row, such as `loop`.
    pub fn replacing(mut self, row: &str) -> Self {
        self.row["id"] = row.into();
        self.replaces = true;
        self
    }

    /// Puts a file in the workspace.
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.root.join("workspace").join(path);
        fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| fs::write(&path, content))
            .expect("the file is written");
        self
    }

    /// Sets a variable for the host.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Adds an argument for `headless`, such as `--model=mine/any` or `--allow=tool:deploy`.
    pub fn arg(mut self, argument: &str) -> Self {
        self.arguments.push(argument.into());
        self
    }

    /// The model's next reply calls a tool.
    pub fn calls(mut self, tool: &str, arguments: Value) -> Self {
        self.script.push(json!({"calls": [{"name": tool, "arguments": arguments}]}));
        self
    }

    /// The model's next reply is this text.
    pub fn says(mut self, text: &str) -> Self {
        self.script.push(json!({ "text": text }));
        self
    }

    /// Runs one turn.
    pub fn run(mut self, task: &str) -> Run {
        let model =
            json!({"id": "scripted", "name": "model-replay", "config": {"script": self.script}});
        let patch = self.root.join("patch.yml");
        let mut entries = vec![json!({"insert": [model]})];
        entries.append(&mut self.earlier);
        entries.push(self.entry());
        let layer = Value::from(entries);
        fs::write(&patch, layer.to_string().replace('$', "$$")).expect("the layer is written");
        self.command
            .args(["headless", "--patch"])
            .arg(patch)
            .arg("--json")
            .args(&self.arguments)
            .args(["--", task]);
        let output =
            self.command.output().expect("`dsh-host` is on the PATH, or DSH_HOST_BIN names it");
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        // The test harness shows this if the test fails.
        eprint!("{stderr}");
        let events = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        Run {
            code: output.status.code(),
            stderr,
            events: events.map(|event| event.expect("the host prints events")).collect(),
            kit: self,
        }
    }
}

impl Drop for Kit {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.root);
    }
}

impl Run {
    /// The logged events of one type.
    pub fn all<E: LogEvent>(&self) -> Vec<E> {
        self.events
            .iter()
            .filter(|event| event.mask().is_none())
            .filter_map(|event| event.read().expect("the event is valid"))
            .collect()
    }

    /// What the model read as the result of each tool call.
    pub fn tool_results(&self) -> Vec<String> {
        let results = self.all::<ToolResult>();
        results.iter().filter_map(|result| Some(text_of(result.message.answer()?.1))).collect()
    }

    /// The model's last reply.
    pub fn answer(&self) -> String {
        self.all::<crate::log::AssistantMessage>()
            .pop()
            .map(|reply| reply.message.text())
            .unwrap_or_default()
    }

    /// The workspace, which lasts as long as this value.
    pub fn workspace(&self) -> PathBuf {
        self.kit.root.join("workspace")
    }
}

/// A host that was built into the same folder as the test comes before the one on the `PATH`.
fn host() -> PathBuf {
    let beside =
        env::current_exe().ok().and_then(|test| Some(test.parent()?.with_file_name("dsh-host")));
    let named = env::var_os("DSH_HOST_BIN").map(PathBuf::from);
    named.or(beside.filter(|host| host.exists())).unwrap_or_else(|| "dsh-host".into())
}

/// `cargo test` does not build a `cdylib` for the package's own tests.
fn own_library() -> &'static Path {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        let variable = |name| env::var_os(name).expect("cargo runs the test");
        let mut cargo = Command::new(variable("CARGO"));
        let package = PathBuf::from(variable("CARGO_MANIFEST_DIR"));
        cargo
            .args(["build", "--quiet", "--message-format=json-render-diagnostics"])
            .current_dir(&package);
        let output = cargo.stderr(Stdio::inherit()).output().expect("cargo starts");
        built_library(&String::from_utf8_lossy(&output.stdout), &package)
            .expect("the package builds as a `cdylib`")
    })
}

/// Finds the shared library of a package below `folder` among cargo's JSON messages.
#[doc(hidden)]
pub fn built_library(messages: &str, folder: &Path) -> Option<PathBuf> {
    let messages =
        messages.lines().rev().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let ours = |message: &Value| {
        let is_cdylib = message["target"]["kind"]
            .as_array()
            .is_some_and(|kinds| kinds.contains(&"cdylib".into()));
        is_cdylib
            && message["manifest_path"]
                .as_str()
                .is_some_and(|path| Path::new(path).starts_with(folder))
    };
    let files = messages
        .filter(ours)
        .find_map(|mut message| message["filenames"].as_array_mut().map(std::mem::take))?;
    files
        .iter()
        .filter_map(Value::as_str)
        .find(|file| file.ends_with(env::consts::DLL_SUFFIX))
        .map(Into::into)
}
