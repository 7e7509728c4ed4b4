//! A real Chromium, driven over its debugging pipe.

use super::*;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --remote-debugging-pipe";

pub struct Browser {
    pipe: BufReader<UnixStream>,
    child: std::process::Child,
    /// The tab that commands go to.
    pub tab: Value,
    /// What its pages have logged as errors, and each address that they have asked for.
    pub errors: Vec<String>,
    pub fetched: Vec<String>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Option<Self> {
        installed(&["chromium"]).then_some(())?;
        let (ours, theirs) = UnixStream::pair().unwrap();
        let profile = tempfile::tempdir().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        // It does not start as root otherwise.
        let sandbox = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
        let script = format!(
            "exec chromium {FLAGS} {sandbox} --user-data-dir=\"$0\" 3<&0 4<&0 >/dev/null 2>&1"
        );
        let child = std::process::Command::new("sh")
            .args(["-c", &script])
            .arg(profile.path())
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        Some(Self {
            pipe: BufReader::new(ours),
            child,
            tab: Value::Null,
            errors: Vec::new(),
            fetched: Vec::new(),
            _profile: profile,
        })
    }

    #[track_caller]
    pub fn command(&mut self, method: &str, params: Value) -> Value {
        let request = json!({"id": 1, "method": method, "params": params});
        let request = if method.starts_with("Target.") {
            request
        } else {
            with(request, "sessionId", self.tab.clone())
        };
        self.pipe.get_mut().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.pipe.read_until(0, &mut bytes).unwrap();
            let message: Value = serde_json::from_slice(&bytes[..bytes.len() - 1]).unwrap();
            let about = &message["params"];
            match message["method"].as_str() {
                None => return message["result"].clone(),
                Some("Network.requestWillBeSent") => {
                    self.fetched.push(about["request"]["url"].as_str().unwrap().into())
                }
                Some("Runtime.exceptionThrown") => self.errors.push(about.to_string()),
                _ if about["type"] == "error" || about["entry"]["level"] == "error" => {
                    self.errors.push(about.to_string())
                }
                _ => {}
            }
        }
    }

    /// Opens a window, and gives its tab.
    pub fn open(&mut self, url: &str) -> Value {
        let target =
            self.command("Target.createTarget", json!({"url": "about:blank", "newWindow": true}));
        self.tab =
            self.command("Target.attachToTarget", with(target, "flatten", true))["sessionId"]
                .take();
        for method in ["Runtime.enable", "Log.enable", "Network.enable"] {
            self.command(method, json!({}));
        }
        self.resize(1280, 860).command("Page.navigate", json!({ "url": url }));
        self.tab.clone()
    }

    pub fn resize(&mut self, width: u32, height: u32) -> &mut Self {
        self.command(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        );
        self
    }

    pub fn run(&mut self, script: &str) -> Value {
        self.command(
            "Runtime.evaluate",
            json!({"expression": script, "returnByValue": true, "awaitPromise": true}),
        )["result"]["value"]
            .take()
    }

    pub fn text(&mut self) -> String {
        self.run("document.body.innerText").as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        wait_until(&format!("the page shows {text:?}"), || self.text().contains(text));
        self
    }

    #[track_caller]
    pub fn hides(&mut self, text: &str) -> &mut Self {
        wait_until(&format!("{text:?} has gone"), || !self.text().contains(text));
        self
    }

    /// Clicks the last control that has this text or label, and leaves the focus there.
    #[track_caller]
    pub fn click(&mut self, name: &str) -> &mut Self {
        let script = format!(
            "(it => it ? (it.focus(), it.dispatchEvent(new MouseEvent('click', {{bubbles: true}})), true) : false)(\
             [...document.querySelectorAll('a, button, summary, input, textarea, [role=button]')].findLast(it => it.checkVisibility() && !it.disabled && \
             [it.textContent, it.ariaLabel, it.dataset.row, it.labels?.[0]?.firstChild.textContent, it.value].includes({})))",
            json!(name)
        );
        wait_until(&format!("{name:?} can be clicked"), || self.run(&script) == true);
        self
    }

    /// Replaces what a field has.
    #[track_caller]
    pub fn write(&mut self, label: &str, text: &str) -> &mut Self {
        self.click(label).run("document.activeElement.select()");
        self.command("Input.insertText", json!({ "text": text }));
        self
    }

    #[track_caller]
    pub fn say(&mut self, text: &str) -> &mut Self {
        self.write("Message", text)
            .command("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": "Enter"}));
        wait_until("it is sent", || self.run("document.querySelector('textarea').value") == "");
        self
    }

    /// Fails on what axe-core finds serious, in both themes and at the width of a phone. If
    /// `DSH_SCREENSHOTS` names a folder, each look is saved there.
    #[track_caller]
    pub fn audit(&mut self, view: &str) -> &mut Self {
        let axe =
            std::fs::read_to_string(repository().join(".ci/node_modules/axe-core/axe.min.js"));
        assert!(axe.is_ok() || std::env::var_os("CI").is_none(), "CI must install axe-core");
        let Ok(axe) = axe else { return self };
        self.run(&axe);
        for (theme, width) in [("dark", 390), ("dark", 1280), ("light", 1280)] {
            self.resize(width, 860)
                .run(&format!("document.documentElement.dataset.theme = '{theme}'"));
            let script = "axe.run({preload: false}).then(({violations}) => violations.filter(it => /serious|critical/.test(it.impact)).map(it => [it.id, it.nodes[0].html]))";
            assert_eq!(self.run(script), json!([]), "{view}, {theme}, {width}");
            assert_eq!(self.run("document.documentElement.scrollWidth"), width);
            if let Some(folder) = std::env::var_os("DSH_SCREENSHOTS") {
                let data = self.command("Page.captureScreenshot", json!({}))["data"].take();
                let picture = base64::Engine::decode(
                    &base64::prelude::BASE64_STANDARD,
                    data.as_str().unwrap(),
                )
                .unwrap();
                std::fs::write(
                    std::path::Path::new(&folder).join(format!("{view}-{theme}-{width}.png")),
                    picture,
                )
                .unwrap();
            }
        }
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the page showed:\n{:.3000}\n{:?}", self.text(), self.errors);
        }
        // It ends with its pipe, and takes its own children along.
        let _ = self.pipe.get_ref().shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}
