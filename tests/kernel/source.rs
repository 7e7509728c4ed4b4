//! The shape of the source, which the compiler does not hold us to.

use crate::support::*;
use std::path::{Path, PathBuf};

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// Every name in a path that starts with `crate::`, also inside its braces.
fn names_from_crate(source: &str) -> Vec<&str> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    let mut names = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let end =
            if rest.starts_with('{') { rest.find(';') } else { rest.find(|c| !is_in_name(c)) };
        names.extend(rest[..end.unwrap()].split(|c| !is_in_name(c)));
    }
    names
}

#[test]
fn each_layer_of_the_host_uses_only_those_before_it() {
    let source = repository().join("host/src");
    let root = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let layers: Vec<_> =
        root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(layers.len() > 10, "{layers:?}");
    for (at, layer) in layers.iter().enumerate() {
        let folder = source.join(layer);
        let files = rust_files(&if folder.is_dir() { folder } else { folder.with_extension("rs") });
        for file in files {
            let text = std::fs::read_to_string(&file).unwrap();
            let higher =
                names_from_crate(&text).into_iter().find(|name| layers[at + 1..].contains(name));
            assert_eq!(higher, None, "{} uses a higher layer", file.display());
            assert!(!text.contains("super::super"), "{} must say `crate::`", file.display());
        }
    }
}
