//! Rebuilds on every save.
//!
//! A build runs the source's own scripts outside any sandbox. So the source is held like a layer
//! when an agent may have changed it, and what is built is a copy in the home, which no agent can
//! reach.

use super::build;
use crate::files::{Files, tree};
use crate::home::{RunFolder, create_private_folder};
use crate::{control, output};
use dsh_abi::{Error, Result, ResultExt};
use nix::sys::signal::{Signal, kill};
use notify::{RecursiveMode, Watcher};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const DEBOUNCE: Duration = Duration::from_millis(30);
/// How often it looks at signals, at its host, and at whether a held change has been accepted.
const ROUND: Duration = Duration::from_millis(200);

struct Dev<'a> {
    home: &'a Path,
    source: PathBuf,
    dev_folder: PathBuf,
    files: Files,
    /// What was last copied to the folder that is built.
    mirrored: Vec<tree::Entry>,
    /// The hash of the source that was last built.
    built: Option<String>,
    /// The host that this command has started, if none was running.
    host: Option<Child>,
}

pub fn run(dir: &Path, home: &Path) -> Result<u8> {
    let source = dir.canonicalize().context(|| dir.display())?;
    if !["Cargo.toml", "Makefile"].iter().any(|name| source.join(name).exists()) {
        // This fails, and says what is missing.
        build::build(&source, false, true)?;
        return Ok(1);
    }
    let dev_folder = tree::dev_folder(home, &source);
    let run_folder = RunFolder::create(home).map_err(Error::msg)?;
    create_private_folder(&dev_folder)?;
    let lock = fs::File::open(&dev_folder)?;
    lock.try_lock().map_err(|_| {
        Error::msg(format_args!("`plugin dev` is already running for {}", source.display()))
    })?;
    // Every host of this home guards the folders that are linked in this way.
    let link = dev_folder.join(tree::SOURCE_LINK);
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(&source, &link)?;

    let files = Files::new(home, &run_folder);
    let mut dev =
        Dev { home, source, dev_folder, files, mirrored: Vec::new(), built: None, host: None };
    let ended = dev.follow();
    if let Some(host) = &mut dev.host
        && host.try_wait()?.is_none()
    {
        kill(nix::unistd::Pid::from_raw(host.id() as i32), Signal::SIGTERM)?;
        host.wait()?;
    }
    fs::remove_file(link).and(fs::remove_dir_all(&run_folder.path))?;
    ended
}

fn may_change_source(event: notify::Result<notify::Event>) -> bool {
    let Ok(event) = event else { return true };
    !event.kind.is_access() && event.paths.iter().any(|path| tree::is_source(path))
}

impl Dev<'_> {
    fn follow(&mut self) -> Result<u8> {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
            signal_hook::flag::register(signal as i32, interrupted.clone())?;
        }
        let (touch, touched) = std::sync::mpsc::channel();
        let mut watcher = notify::recommended_watcher(move |event| {
            if may_change_source(event) {
                let _ = touch.send(());
            }
        })?;
        let mut due = true;
        while !interrupted.load(Ordering::Relaxed) {
            if due {
                let paths = tree::walk(&self.source).context(|| self.source.display())?;
                for folder in paths.iter().filter(|path| path.is_dir()) {
                    let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
                }
                if let Err(error) = self.rebuild() {
                    output::complain(&format_args!(
                        "{error}; the last good build keeps serving, and the next save is tried"
                    ));
                }
            }
            if let Some(host) = &mut self.host
                && let Some(status) = host.try_wait()?
            {
                return Ok(status.code().map_or(1, |code| code as u8));
            }
            due = touched.recv_timeout(ROUND).is_ok() || self.files.held().next().is_some();
            while due && touched.recv_timeout(DEBOUNCE).is_ok() {}
        }
        Ok(130)
    }

    fn rebuild(&mut self) -> Result<()> {
        let started = Instant::now();
        let snapshot = self.files.read_tree(&self.source)?;
        if let Some(held) = self.files.newly_held() {
            output::complain(&format_args!("build held: {held}"));
        }
        let Some(snapshot) = snapshot else { return Ok(()) };
        if self.built.as_deref() == Some(&snapshot.hash) {
            return Ok(());
        }
        self.built = Some(snapshot.hash.to_string());
        let copy = self.dev_folder.join("build");
        self.mirrored = tree::mirror(snapshot.path(), &self.mirrored, &copy)?;
        let library = build::build(&copy, false, true)?;
        let place = self.source.join(library.strip_prefix(copy.canonicalize()?)?);
        self.publish(&library, &place)?;
        output::complain(&format_args!("built in {:.1} s", started.elapsed().as_secs_f64()));
        let own = self.host.as_ref().map(Child::id);
        let hosts = control::swap_everywhere(self.home, &library, own);
        if hosts == 0 && self.host.is_none() {
            self.start_host()?;
        }
        Ok(())
    }

    fn start_host(&mut self) -> Result<()> {
        let program = std::env::current_exe()?;
        let profile = self.source.join("profile.yml");
        self.host = Some(Command::new(program).arg("run").arg(&profile).spawn()?);
        output::complain(&format_args!(
            "running {}. From another terminal:\n  dsh-host ctl call TOOL KEY=VALUE...  call a tool, with no model\n  \
                 dsh-host ctl send TASK               give the agent work, and follow it with `ctl tail`",
            profile.display()
        ));
        Ok(())
    }

    /// Puts the library where a build in the source folder would, and where its profile looks.
    fn publish(&self, library: &Path, place: &Path) -> Result<()> {
        let folder = place.parent().unwrap_or(&self.source);
        // An agent may have put a link on the way, and we are not confined.
        let mut steps = folder.ancestors().take_while(|step| *step != self.source);
        if let Some(link) = steps.find(|step| step.is_symlink()) {
            dsh_abi::bail!("{} is a link, so the library is not copied there", link.display());
        }
        fs::create_dir_all(folder)?;
        let mut fresh = tempfile::Builder::new().suffix("~").tempfile_in(folder)?;
        std::io::copy(&mut fs::File::open(library)?, &mut fresh)?;
        fresh.as_file().set_permissions(library.metadata()?.permissions())?;
        fresh.persist(place)?;
        Ok(())
    }
}
