//! The binary: the host, with the bundled plugins and profiles as data.

use dsh_host::Bundle;
use std::process::ExitCode;

static BUNDLE: Bundle = Bundle {
    libraries: &dsh_embed::libraries!(),
    plugins: &dsh_embed::plugins!(),
    profiles: &dsh_embed::profiles!(),
    sources: &dsh_embed::sources!(),
};

fn main() -> ExitCode {
    dsh_host::main(&BUNDLE).into()
}
