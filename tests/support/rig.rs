//! A throwaway home, workspace and model.

use super::*;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub const BINARY: &str = env!("CARGO_BIN_EXE_dsh-host");
pub const KEY: &str = "test-key-0123456789";

pub struct Rig {
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// Where the host starts, if the workspace is remote.
    pub elsewhere: Option<PathBuf>,
    pub model: Model,
    pub env: Vec<(&'static str, String)>,
    /// The user to run the host as, if not ours.
    user: Option<u32>,
    _folder: tempfile::TempDir,
}

impl Rig {
    pub fn new() -> Self {
        // Commands see nothing of `/tmp`, and many tests give them files beside the workspace.
        Self::below("/var/tmp")
    }

    pub fn below(parent: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("rig é ").tempdir_in(parent).unwrap();
        let root = folder.path().canonicalize().unwrap();
        let home = root.join("user/state");
        let workspace = root.join("workspace");
        // Unpacking the bundled libraries for every test would take most of the time.
        let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lib");
        for folder in [&home, &workspace, &root.join("tmp"), &unpacked] {
            fs::create_dir_all(folder).unwrap();
        }
        std::os::unix::fs::symlink(unpacked, home.join("lib")).unwrap();
        let model = Model::start();
        let path = |folder: &Path| folder.display().to_string();
        let env = vec![
            ("PATH", std::env::var("PATH").unwrap()),
            ("HOME", path(&root.join("user"))),
            ("DSH_HOME", path(&home)),
            ("TMPDIR", path(&root.join("tmp"))),
            ("DEEPSEEK_BASE_URL", model.url.clone()),
            ("DEEPSEEK_API_KEY", KEY.into()),
            ("DSH_SKIP_INVARIANTS", "false".into()),
        ];
        Self { root, home, elsewhere: None, workspace, model, env, user: None, _folder: folder }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// Lets cargo work as it does for whoever runs the tests, with one build folder for all rigs.
    pub fn with_cargo(mut self) -> Self {
        for (name, folder) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            let usual = || std::env::home_dir().unwrap().join(folder).display().to_string();
            self.env.push((name, std::env::var(name).unwrap_or_else(|_| usual())));
        }
        let passed = ["RUSTUP_TOOLCHAIN", "SSL_CERT_FILE", "HTTPS_PROXY", "https_proxy"];
        self.env
            .extend(passed.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))));
        self.with(
            "CARGO_TARGET_DIR",
            Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins").display(),
        )
    }

    /// Runs a program that may take minutes, in a folder below the root.
    #[track_caller]
    pub fn exec(&self, folder: &str, program: &str, args: &[&str]) -> String {
        let output =
            self.command(program, args).current_dir(self.root.join(folder)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    #[track_caller]
    pub fn replace(&self, name: &str, old: &str, new: &str) {
        let text = String::from_utf8(self.read(name)).unwrap();
        assert_has(&text, &[old]);
        self.write(name, text.replace(old, new));
    }

    /// Saves a file below the root by renaming, as editors do, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.root.join(name);
        let draft = self.root.join("draft");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path.display().to_string()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.root.join(name)).unwrap()
    }

    pub fn layer(&self, name: &str, entries: Value) -> String {
        self.write(name, entries.to_string().replace('$', "$$"))
    }

    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(self.elsewhere.as_ref().unwrap_or(&self.workspace))
            .env_clear()
            .envs(self.env.clone())
            .stdin(Stdio::null());
        command
    }

    pub fn start(&self, args: &[&str]) -> Process {
        let Some(user) = self.user else { return Process::start(&mut self.command(BINARY, args)) };
        self.exec("", "chown", &["-hR", &format!("{user}:{user}"), "."]);
        Process::start(
            self.command(self.root.join("dsh-host").to_str().unwrap(), args).uid(user).gid(user),
        )
    }

    /// Runs a script in the workspace, as the person would in another terminal.
    #[track_caller]
    pub fn person(&self, script: &str) -> String {
        let mut command = self.command("bash", &["-ec", script]);
        if let Some(user) = self.user {
            self.exec("", "sh", &["-c", &format!("chown -fhR --from=0 {user}:{user} .; true")]);
            command.uid(user).gid(user);
        }
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// Has root run the host as an ordinary user, who may not be able to reach the build folder.
    pub fn unprivileged(mut self) -> Self {
        const NOBODY: u32 = 65534;
        if !nix::unistd::geteuid().is_root() {
            return self;
        }
        self.user = Some(NOBODY);
        fs::remove_file(self.home.join("lib")).unwrap();
        let is_open = |folder: &Path| folder.metadata().unwrap().mode() & 1 == 1;
        if Path::new(BINARY).ancestors().all(is_open) {
            let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).join("lib-of-nobody");
            fs::create_dir_all(&unpacked).unwrap();
            std::os::unix::fs::chown(&unpacked, Some(NOBODY), Some(NOBODY)).unwrap();
            std::os::unix::fs::symlink(unpacked, self.home.join("lib")).unwrap();
            std::os::unix::fs::symlink(BINARY, self.root.join("dsh-host")).unwrap();
        } else {
            // Copied by another process, since a fork of ours could inherit the open file and make it busy.
            self.exec("", "cp", &[BINARY, "dsh-host"]);
        }
        // Root's own toolchains are out of that user's reach.
        self.with("PATH", "/usr/local/bin:/usr/bin:/bin")
    }

    pub fn run(&self, args: &[&str]) -> Ended {
        self.start(args).wait()
    }

    /// Runs a profile with no `main`, and waits until it answers.
    pub fn serve(&self, profile: &str) -> Process {
        let mut host = self.start(&["run", profile]);
        wait_until("the host answers", || {
            assert!(host.is_running(), "the host ended: {}", host.stderr());
            self.run(&["ctl", "--pid", &host.pid().to_string(), "status"]).code == 0
        });
        host
    }

    pub fn ctl(&self, args: &[&str]) -> Ended {
        self.run(&[&["ctl"], args].concat())
    }

    /// The answer of a `ctl` command that must succeed.
    #[track_caller]
    pub fn ask(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ctl(args).success().stdout).unwrap()
    }

    pub fn status(&self) -> Value {
        self.ask(&["status", "--json"])
    }

    pub fn row(&self, id: &str) -> Value {
        self.status()["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["id"] == id)
            .cloned()
            .unwrap_or_default()
    }

    /// A patch in which a scripted model makes these calls, one a step, and then stops.
    pub fn script(&self, calls: &[(&str, Value)]) -> String {
        let steps = calls
            .iter()
            .map(|(name, arguments)| json!({"calls": [{"name": name, "arguments": arguments}]}));
        let script: Vec<_> = steps.chain([json!({"text": "Done."})]).collect();
        let row = json!({"id": "scripted", "name": "model-replay", "config": {"script": script}});
        self.layer(
            "script.yml",
            json!([{"insert": [row]}, {"id": "models", "config": {"default": "scripted/any"}}]),
        )
    }

    /// What the model reads as the result of each of these calls.
    #[track_caller]
    pub fn tools(&self, calls: &[(&str, Value)]) -> Vec<String> {
        self.run(&["headless", "--patch", &self.script(calls), "--json", "go"])
            .success()
            .tool_results()
    }

    #[track_caller]
    pub fn tool(&self, name: &str, arguments: Value) -> String {
        self.tools(&[(name, arguments)]).remove(0)
    }

    #[track_caller]
    pub fn bash(&self, command: &str) -> String {
        self.tool("bash", json!({ "command": command }))
    }

    /// A second home, for the far end of a remote world.
    pub fn far_home(&self) -> String {
        let home = self.root.join("user/far");
        fs::create_dir(&home).unwrap();
        std::os::unix::fs::symlink(self.home.join("lib"), home.join("lib")).unwrap();
        format!("DSH_HOME={}", home.display())
    }

    /// Changes rows for every run.
    pub fn patched(self, entries: Value) -> Self {
        self.patch(entries);
        self
    }

    pub fn patch(&self, entries: Value) {
        let earlier = fs::read_to_string(self.home.join("patch.yml")).unwrap_or("[]".into());
        let all: Vec<Value> = serde_json::from_str(&earlier.replace("$$", "$")).unwrap();
        self.layer(
            "user/state/patch.yml",
            [all, entries.as_array().unwrap().clone()].concat().into(),
        );
    }

    /// Starts a task whose model the test plays.
    pub fn converse(&self, args: &[&str]) -> Conversation<'_> {
        self.converse_with(self.start(&[&["headless"], args, &["go"]].concat()))
    }

    pub fn converse_with(&self, host: Process) -> Conversation<'_> {
        Conversation { host, request: Some(self.model.next()), model: &self.model }
    }

    /// A named pipe. A command that reads it runs until the test lets it go.
    pub fn gate(&self) -> Gate {
        let mut paths = (1..).map(|number| self.root.join(format!("gate-{number}")));
        let path = paths.find(|path| !path.exists()).unwrap();
        let _ = nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU);
        Gate { command: format!("cat '{}'", path.display()), path }
    }
}

pub fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({ "command": command }))
}

pub fn read(path: &str) -> (&'static str, Value) {
    ("read", json!({ "file_path": path }))
}

/// The same call, asking for more than the sandbox allows.
pub fn escalated(
    (tool, arguments): (&'static str, Value),
    permissions: &str,
) -> (&'static str, Value) {
    (
        tool,
        with(
            with(arguments, "sandbox_permissions", permissions),
            "justification",
            "It needs that.",
        ),
    )
}

pub struct Gate {
    pub command: String,
    path: PathBuf,
}

impl Gate {
    /// Waits until the command runs. It ends when the file is dropped.
    pub fn reached(&self) -> fs::File {
        use std::os::unix::fs::OpenOptionsExt;
        let mut file = None;
        wait_until("the command runs", || {
            file = fs::File::options()
                .write(true)
                .custom_flags(nix::libc::O_NONBLOCK)
                .open(&self.path)
                .ok();
            file.is_some()
        });
        file.unwrap()
    }
}

pub struct Conversation<'a> {
    pub host: Process,
    request: Option<Request>,
    model: &'a Model,
}

impl Conversation<'_> {
    /// The request that waits for the model.
    pub fn request(&self) -> &Request {
        self.request.as_ref().unwrap()
    }

    /// Calls a tool, and gives what the model reads next.
    #[track_caller]
    pub fn call(&mut self, name: &str, arguments: Value) -> String {
        self.request.take().unwrap().call(name, arguments);
        self.resume()
    }

    #[track_caller]
    pub fn bash(&mut self, command: &str) -> String {
        self.call("bash", json!({ "command": command }))
    }

    /// Runs a command that asks for more than the sandbox allows.
    #[track_caller]
    pub fn bash_with(&mut self, permissions: &str, command: &str) -> String {
        self.call("bash", escalated(bash(command), permissions).1)
    }

    #[track_caller]
    pub fn job(&mut self, command: &str) -> String {
        self.call("bash", json!({"command": command, "run_in_background": true}))
    }

    /// Calls a tool, and leaves it running.
    pub fn begin(&mut self, name: &str, arguments: Value) {
        self.request.take().unwrap().call(name, arguments);
    }

    pub fn answer(&mut self, text: &str) {
        self.request.take().unwrap().answer(text);
    }

    /// Waits for the next request, and gives its last message.
    #[track_caller]
    pub fn resume(&mut self) -> String {
        self.request.insert(self.model.next()).last_text().into()
    }

    #[track_caller]
    pub fn end(mut self) -> Ended {
        self.answer("Done.");
        self.host.wait()
    }
}
