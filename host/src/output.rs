//! What the host itself prints, and its exit codes.

use dsh_abi::plain;
use std::io::Write;

pub const USAGE_ERROR: u8 = 2;

pub fn complain(message: &dyn std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "dsh-host: {}", plain(&message.to_string()));
}

pub fn exit_code(error: &dsh_abi::Error) -> u8 {
    if error.is(dsh_abi::code::USAGE) { USAGE_ERROR } else { 1 }
}

/// Prints a command's output. A reader that has gone away is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        printed => Ok(printed?),
    }
}
