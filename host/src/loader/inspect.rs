//! Says what is wrong with a library, without running any of it.

use dsh_abi::wire::raw::abi_stable::abi_stability::abi_checking::{
    AbiInstability, AbiInstabilityErrors,
};
use dsh_abi::wire::raw::abi_stable::type_layout::TLFieldOrFunction;
use dsh_abi::{Error, Result, bail};
use object::{
    Architecture, BinaryFormat, FileKind, Object, ObjectKind, ObjectSection, ObjectSegment,
    ObjectSymbol, ReadCache,
};
use std::fs::File;
use std::path::Path;

const OWN_ARCHITECTURE: Option<Architecture> = cfg_select! {
    target_arch = "x86_64" => { Some(Architecture::X86_64) }
    target_arch = "aarch64" => { Some(Architecture::Aarch64) }
    _ => { None }
};

/// Mapping a file that ends early would kill the process that touches the missing part.
pub fn check_file(path: &Path) -> Result<()> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let contents = ReadCache::new(file);
    let truncated = || {
        Error::msg(format_args!(
            "it is truncated at {length} bytes, or still being written; build or copy it again"
        ))
    };
    let (system, native) = match FileKind::parse(&contents) {
        Ok(FileKind::Elf32 | FileKind::Elf64) => ("Linux", cfg!(target_os = "linux")),
        Ok(FileKind::MachOFat32 | FileKind::MachOFat64) if cfg!(target_os = "macos") => {
            return Ok(());
        }
        Ok(FileKind::MachO32 | FileKind::MachO64 | FileKind::MachOFat32 | FileKind::MachOFat64) => {
            ("macOS", cfg!(target_os = "macos"))
        }
        _ if length == 0 => return Err(truncated()),
        _ => bail!(
            "it is not a shared library; give what the build made (in Rust, with `crate-type = [\"cdylib\"]`)"
        ),
    };
    if !native {
        bail!("it was built for {system}; rebuild it on this machine");
    }
    let library = object::File::parse(&contents).map_err(|_| truncated())?;
    if let Some(own) = OWN_ARCHITECTURE.filter(|own| *own != library.architecture()) {
        let theirs = library.architecture();
        bail!(
            "it was built for another architecture ({theirs:?}), and this machine is {own:?}; rebuild it here"
        );
    }
    if library.kind() != ObjectKind::Dynamic {
        bail!("it is not a shared library; link it with `-shared`");
    }
    let mut ranges = library.segments().map(|segment| segment.file_range());
    if ranges.any(|(offset, size)| offset.saturating_add(size) > length) {
        return Err(truncated());
    }
    Ok(())
}

const SHARED_SYMBOL_START: &str = "dsh_plugin_";

/// What a plugin that shares its library is exported as.
pub fn symbol_of(plugin: &str) -> String {
    format!("{SHARED_SYMBOL_START}{}", plugin.replace('-', "_"))
}

/// The plugins that share a library, in the spelling of their symbols. A library that exports
/// `dsh_plugin` has only that one, and gives none here.
pub fn shared_plugins(path: &Path) -> Result<Vec<String>> {
    let contents = ReadCache::new(File::open(path)?);
    let Ok(library) = object::File::parse(&contents) else { return Ok(Vec::new()) };
    let mut names = Vec::new();
    for symbol in library.dynamic_symbols().chain(library.symbols()) {
        // Mach-O puts a `_` before each name.
        let name = symbol.name().unwrap_or_default().trim_start_matches('_');
        if !symbol.is_definition() || !symbol.is_global() {
            continue;
        }
        if name == "dsh_plugin" {
            return Ok(Vec::new());
        }
        names.extend(name.strip_prefix(SHARED_SYMBOL_START).map(String::from));
    }
    names.sort();
    names.dedup();
    Ok(names)
}

/// A library's platform, such as `linux-x86_64`, and the oldest glibc that it runs on.
pub fn platform_of(library: &[u8]) -> Result<(String, Option<String>)> {
    let file =
        object::File::parse(library).map_err(|_| Error::msg("it is not a whole shared library"))?;
    let system = if file.format() == BinaryFormat::MachO { "macos" } else { "linux" };
    let names =
        file.section_by_name(".dynstr").and_then(|section| section.data().ok()).unwrap_or_default();
    let versions = names
        .split(|byte| *byte == 0)
        .filter_map(|name| str::from_utf8(name).ok()?.strip_prefix("GLIBC_"));
    let glibc = versions.max_by_key(|version| version_numbers(version)).map(Into::into);
    Ok((format!("{system}-{:?}", file.architecture()).to_lowercase(), glibc))
}

pub fn version_numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|number| number.parse().ok()).collect()
}

pub fn layout_refusal(errors: &AbiInstabilityErrors) -> Error {
    let mut differences = Vec::new();
    for error in &errors.errors {
        let place = match error.stack_trace.last().map(|step| &step.expected) {
            Some(TLFieldOrFunction::Field(field)) => format!("`{}`", field.layout().name()),
            Some(TLFieldOrFunction::Function(function)) => {
                format!("the function `{}`", function.name)
            }
            None => "the table".into(),
        };
        differences.extend(error.errs.iter().map(|difference| match difference {
            AbiInstability::UnexpectedField(field) => {
                format!(
                    "{place} has the field `{}` where the host has `{}`",
                    field.found.name(),
                    field.expected.name()
                )
            }
            AbiInstability::Name(name) => {
                format!("{place} is a {} and not a {}", name.found, name.expected)
            }
            AbiInstability::FieldCountMismatch(count) => {
                format!("{place} has {} fields and not {}", count.found, count.expected)
            }
            AbiInstability::PackageVersion(version) => {
                format!(
                    "it has version {} of the tables, and the host {}",
                    version.found, version.expected
                )
            }
            _ => format!("{place} differs"),
        }));
    }
    differences.dedup();
    differences.truncate(4);
    let differences = differences.join("; ");
    Error::msg(format_args!(
        "its ABI layout is not this host's: {differences}; rebuild it with this host's SDK"
    ))
}
