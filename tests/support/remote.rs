//! A real `sshd` on loopback.

use super::*;
use std::net::TcpListener;
use std::os::fd::OwnedFd;

const SSHD: &str = "/usr/sbin/sshd";

impl Rig {
    /// Moves the world behind ssh. The host itself then starts in an empty folder.
    pub fn over_ssh(mut self, installed_there: bool) -> Option<Self> {
        if !installed(&["ssh", "ssh-keygen", SSHD]) {
            return None;
        }
        // Root's sshd wants this folder, which its service would make.
        let _ = std::fs::create_dir("/run/sshd");
        self.exec("", "ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", "key"]);
        let root = self.root.display();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let passed = self.env.iter().filter(|(name, _)| ["PATH", "HOME", "TMPDIR"].contains(name));
        let passed: String = passed.map(|(name, value)| format!(" \"{name}={value}\"")).collect();
        let server = format!(
            "HostKey \"{root}/key\"\nAuthorizedKeysFile \"{root}/key.pub\"\nStrictModes no\nSetEnv{passed} \"{}\"\n",
            self.far_home()
        );
        let client = format!(
            "HostName 127.0.0.1\nPort {}\nIdentityFile \"{root}/key\"\nUserKnownHostsFile /dev/null\n\
             StrictHostKeyChecking no\nBatchMode yes\nLogLevel ERROR\nKexAlgorithms curve25519-sha256\n",
            listener.local_addr().unwrap().port()
        );
        let server = self.write("sshd_config", server);
        let client = self.write("ssh_config", client);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                socket.set_nodelay(true).unwrap();
                let mut sshd = std::process::Command::new(SSHD);
                sshd.args(["-i", "-f", &server])
                    .stdin(OwnedFd::from(socket.try_clone().unwrap()))
                    .stdout(OwnedFd::from(socket));
                std::thread::spawn(move || sshd.status());
            }
        });
        std::fs::create_dir(self.elsewhere.insert(self.root.join("elsewhere"))).unwrap();
        let config = json!({"command": ["ssh", "-F", client, "box"], "workspace": self.workspace, "binary": installed_there.then_some(BINARY)});
        Some(self.patched(json!([{"id": "world", "name": "world-remote", "config": config}])))
    }

    /// Reloads the world, of either kind.
    pub fn reload_world(&self) {
        self.reload("world", if self.elsewhere.is_none() { "world-local" } else { "world-remote" });
    }
}
