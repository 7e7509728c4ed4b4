//! The host in a real terminal, seen through an emulator.

use super::*;
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{LocalFlags, tcgetattr};
use pty_process::Size;
use pty_process::blocking::{Command, Pts, Pty};
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

pub struct Terminal {
    pty: Arc<Pty>,
    /// Kept open, so that the terminal outlives the host as it does under a shell.
    _other_end: Pts,
    shown: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    child: std::process::Child,
}

impl Rig {
    pub fn in_terminal(&self, args: &[&str]) -> Terminal {
        let (pty, other_end) = pty_process::blocking::open().unwrap();
        pty.resize(Size::new(30, 100)).unwrap();
        let mut command = Command::new(BINARY)
            .args(args)
            .current_dir(&self.workspace)
            .env_clear()
            .envs(self.env.clone());
        let child = command.spawn_borrowed(&other_end).unwrap();
        let parser = vt100::Parser::new(30.try_into().unwrap(), 100.try_into().unwrap(), 1000);
        let pty = Arc::new(pty);
        let shown = Arc::new(Mutex::new((parser, Vec::new())));
        let source = pty.clone();
        let screen = shown.clone();
        std::thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(count @ 1..) = (&*source).read(&mut piece) {
                let (parser, raw) = &mut *screen.lock().unwrap();
                parser.process(&piece[..count]);
                raw.extend(&piece[..count]);
            }
        });
        Terminal { pty, _other_end: other_end, shown, child }
    }
}

impl Terminal {
    pub fn screen(&self) -> String {
        self.shown.lock().unwrap().0.screen().contents()
    }

    /// Every byte that it was sent.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap().1).into()
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        wait_until(&format!("the screen shows {text:?}"), || self.screen().contains(text));
        self
    }

    pub fn press(&self, keys: &str) -> &Self {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Types a line, and sends it.
    #[track_caller]
    pub fn enter(&self, line: &str) -> &Self {
        self.press(line).shows(&format!("› {line}")).press("\r")
    }

    pub fn resize(&self, columns: u16) {
        let mut shown = self.shown.lock().unwrap();
        shown.0.screen_mut().set_size(30.try_into().unwrap(), columns.try_into().unwrap());
        self.pty.resize(Size::new(30, columns)).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(nix::unistd::Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    /// Waits for the host's end, checks that a shell would find the terminal as it left it, and gives
    /// the exit code.
    #[track_caller]
    pub fn ends(&mut self) -> Option<i32> {
        wait_until("the host ends", || self.child.try_wait().unwrap().is_some());
        let modes = tcgetattr(&*self.pty).unwrap().local_flags;
        assert!(
            modes.contains(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG),
            "{modes:?}"
        );
        wait_until("pastes are plain again", || {
            !self.shown.lock().unwrap().0.screen().bracketed_paste()
        });
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the screen was:\n{}", self.screen());
        }
        let _ = self.child.kill().and(self.child.wait());
    }
}
