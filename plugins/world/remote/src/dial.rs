//! Starts the far end, after copying this program there if need be.
//!
//! The command only ever gets the word `sh`, and the script goes to that on standard input. So it does
//! not matter whether the command quotes its arguments, as `docker exec` does, or not, as `ssh`.

use crate::Config;
use crate::wire::{GREETING, Reader};
use dsh_abi::{Context, Descriptor, Result, ResultExt, bail};
use std::env::consts::{ARCH, OS};
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};

const MISSING: &str = "dsh-world missing";

/// The command, which is killed and reaped when this is dropped.
pub struct Carrier(Child);

/// Our ends of its standard streams.
pub struct Pipes {
    pub input: Descriptor,
    pub output: Descriptor,
    pub errors: Descriptor,
}

impl Carrier {
    pub fn start(config: &Config) -> Result<(Self, Pipes)> {
        let mut command = Command::new(&config.command[0]);
        command
            .args(&config.command[1..])
            .arg("sh")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut carrier = Self(command.spawn().context(|| "cannot run it")?);
        let Child { stdin, stdout, stderr, .. } = &mut carrier.0;
        let (Some(input), Some(output), Some(errors)) =
            (stdin.take(), stdout.take(), stderr.take())
        else {
            bail!("it has no pipes")
        };
        let pipes = Pipes {
            input: Descriptor::nonblocking(input.into())?,
            output: Descriptor::nonblocking(output.into())?,
            errors: Descriptor::nonblocking(errors.into())?,
        };
        Ok((carrier, pipes))
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "'\\''"))
}

/// One line, which the shell has read whole before anything else is sent.
fn start_script(config: &Config, program: &Metadata) -> String {
    let size = program.size();
    let name = format!("{}-{size}-{}", env!("CARGO_PKG_VERSION"), program.mtime());
    match &config.binary {
        Some(binary) => format!("exec {} world\n", quoted(binary)),
        None => format!(
            "d=\"${{XDG_CACHE_HOME:-$HOME/.cache}}/dsh-host\"; f=\"$d/{name}\"; if [ ! -x \"$f\" ]; then \
             mkdir -p \"$d\" && printf '\\n%s %s\\n' '{MISSING}' \"$(uname -sm)\" && head -c {size} > \"$f.$$\" && \
             [ $(wc -c < \"$f.$$\") -eq {size} ] && chmod 700 \"$f.$$\" && mv \"$f.$$\" \"$f\" || {{ rm -f \"$f.$$\"; exit 1; }}; \
             find \"$d\" -type f -mtime +7 -exec rm -f {{}} +; fi; exec \"$f\" world\n"
        ),
    }
}

/// Whether what `uname -sm` has printed names this machine's system and processor.
fn is_own_platform(uname: &str) -> bool {
    let platform =
        uname.trim().to_lowercase().replace("darwin", "macos").replace("arm64", "aarch64");
    platform == format!("{OS} {ARCH}")
}

pub async fn greet(
    config: &Config,
    input: &Descriptor,
    output: &mut Reader,
    ctx: &Context,
) -> Result<()> {
    let mut program =
        File::open(std::env::current_exe()?).context(|| "this program's file cannot be read")?;
    let script = start_script(config, &program.metadata()?);
    ctx.write_all(input, script.as_bytes()).await?;
    loop {
        let line = output.line(ctx).await?;
        if line == GREETING {
            return Ok(());
        }
        let Some(platform) = line.strip_prefix(MISSING) else { continue };
        if !is_own_platform(platform) {
            bail!(
                "it is{platform}, so this program cannot run there; install dsh-host there, and name it as `binary`"
            );
        }
        let mut piece = vec![0; 1 << 20];
        while let count @ 1.. = program.read(&mut piece)? {
            ctx.write_all(input, &piece[..count]).await?;
        }
    }
}
