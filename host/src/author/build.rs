//! Builds a source folder with its own build system, whose messages go to the person.

use dsh_abi::{Error, Result, ResultExt, bail};
use std::env::consts::DLL_EXTENSION;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Gives the library. With `in_place`, nothing is written outside the folder.
pub fn build(dir: &Path, release: bool, in_place: bool) -> Result<PathBuf> {
    let dir = dir.canonicalize().context(|| dir.display())?;
    if dir.join("Cargo.toml").exists() {
        return build_with_cargo(&dir, release, in_place);
    }
    if !dir.join("Makefile").exists() {
        bail!(
            "{} has neither a Cargo.toml nor a Makefile; start a plugin with `dsh-host plugin new`",
            dir.display()
        );
    }
    build_with_make(&dir)
}

fn build_with_cargo(dir: &Path, release: bool, in_place: bool) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--message-format=json-render-diagnostics"]);
    if release {
        cargo.arg("--release");
    }
    if in_place {
        cargo.args(["--target-dir", "target"]);
    }
    let messages = run(cargo.current_dir(dir))?;
    let Some(library) = dsh_abi::testing::built_library(&messages, dir) else {
        bail!("cargo built no shared library; its package needs `crate-type = [\"cdylib\"]`");
    };
    Ok(library)
}

fn build_with_make(dir: &Path) -> Result<PathBuf> {
    run(Command::new("make").current_dir(dir).stdout(std::io::stderr()))?;
    let files = dir.read_dir()?.flatten().map(|entry| entry.path());
    let libraries =
        files.filter(|file| file.extension().is_some_and(|ending| ending == DLL_EXTENSION));
    let newest =
        libraries.max_by_key(|file| file.metadata().and_then(|about| about.modified()).ok());
    newest.ok_or_else(|| {
        Error::msg(format_args!("`make` left no .{DLL_EXTENSION} file in {}", dir.display()))
    })
}

/// Gives what the program printed on standard output.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.context(|| format!("cannot run `{program}`; is it installed?"))?;
    if !output.status.success() {
        bail!("`{program}` failed, with the messages above");
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
