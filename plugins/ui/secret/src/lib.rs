//! `dsh-host secret`: stores keys in the home, so that they need not be exported.

use dsh_abi::host::Main;
use dsh_abi::secrets::{Names, Set, is_name};
use dsh_abi::{Call, Context, Descriptor, Result, bail, code};
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use std::io::{Read, Write};

const HELP: &str = "\
Store a key where only you can read it. A variable of the same name comes first.

Usage:
  dsh-host secret set NAME     The value is asked for, or read from standard input
  dsh-host secret remove NAME
  dsh-host secret list

Example:
  pass show deepseek | dsh-host secret set DEEPSEEK_API_KEY
";
const MAX_BYTES: usize = 64 << 10;

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<Set>();
    ctx.reattaching().provide(main);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn main(main: Main, call: Call<Main>) -> Result<u8> {
    let words: Vec<_> = main.args.iter().map(String::as_str).collect();
    let printed = match words[..] {
        ["set", name] if is_name(name) => {
            let value = Some(read_value(name, &main.stdin, &call).await?);
            call.call(&Set { name: name.into(), value }).await?;
            format!("Stored {name}.\n")
        }
        ["remove", name] => {
            if !call.call(&Names {}).await?.contains(name) {
                bail!("no secret `{name}` is stored; see `dsh-host secret list`");
            }
            call.call(&Set { name: name.into(), value: None }).await?;
            format!("Removed {name}.\n")
        }

        ["list"] => call.call(&Names {}).await?.iter().map(|name| format!("{name}\n")).collect(),
        ["-h" | "--help"] => HELP.into(),
        ["set", _, _] => {
            bail!(code::USAGE => "a value on the command line stays in the shell's history; leave it out, and type or pipe it")
        }
        _ => bail!(code::USAGE => "{}", HELP.trim_end()),
    };
    (&*main.stdout).write_all(printed.as_bytes())?;
    Ok(0)
}

async fn read_value(name: &str, stdin: &Descriptor, ctx: &Context) -> Result<String> {
    let silent = Silent::begin(stdin);
    if silent.is_some() {
        eprint!("Value of {name}: ");
    }
    let mut bytes = Vec::new();
    let mut piece = [0; 4096];
    while !(silent.is_some() && bytes.ends_with(b"\n")) {
        ctx.readable(stdin).await?;
        let count = (&**stdin).read(&mut piece)?;
        if count == 0 {
            break;
        }
        bytes.extend_from_slice(&piece[..count]);
        if bytes.len() > MAX_BYTES {
            bail!(code::USAGE => "a secret may have {} KiB", MAX_BYTES >> 10);
        }
    }
    let text = str::from_utf8(&bytes).unwrap_or_default();
    let value = text.trim_start_matches('\u{feff}').trim();
    if value.is_empty() || value.contains('\0') {
        bail!(code::USAGE => "the value is empty or not UTF-8, so nothing was stored");
    }
    Ok(value.into())
}

/// A terminal that does not show what is typed.
struct Silent<'a> {
    terminal: &'a Descriptor,
    /// The modes to go back to.
    before: Termios,
}

impl<'a> Silent<'a> {
    fn begin(terminal: &'a Descriptor) -> Option<Self> {
        let before = tcgetattr(&**terminal).ok()?;
        let mut silent = before.clone();
        silent.local_flags = (silent.local_flags - LocalFlags::ECHO) | LocalFlags::ECHONL;
        tcsetattr(&**terminal, SetArg::TCSANOW, &silent).ok()?;
        Some(Self { terminal, before })
    }
}

impl Drop for Silent<'_> {
    fn drop(&mut self) {
        let _ = tcsetattr(&**self.terminal, SetArg::TCSANOW, &self.before);
    }
}
