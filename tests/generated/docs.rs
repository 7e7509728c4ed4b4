//! What the docs point to is there.

use crate::support::*;
use std::path::{Path, PathBuf};

fn files(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let below = |path: PathBuf| match path.extension() {
        None if path.is_dir() && !path.ends_with("target") => files(&path, ending),
        other => Vec::from_iter((other == Some(ending.as_ref())).then(|| path.clone())),
    };
    folder.read_dir().unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}

fn text(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

#[test]
fn each_law_names_tests_that_exist() {
    let tests: String = files(&repository().join("tests"), "rs").iter().map(text).collect();
    let page = text("docs/laws.md");
    let rows = page.lines().skip_while(|it| !it.starts_with("| A1"));
    let named = rows.take_while(|it| it.starts_with('|')).flat_map(|row| {
        let names: Vec<_> = row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect();
        assert!(!names.is_empty(), "{row}");
        names
    });
    let missing: Vec<_> =
        named.filter(|name| !tests.contains(&format!("#[test]\nfn {name}"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    for page in
        files(&repository().join("docs"), "md").into_iter().chain([repository().join("README.md")])
    {
        let written = text(&page);
        let links = written.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let is_wanted = |line: &str| {
                let words = line.strip_prefix('#').unwrap_or_default().to_lowercase();
                words.replace(['#', '`', ','], "").trim().replace(' ', "-") == anchor
            };
            let found =
                target.exists() && (anchor.is_empty() || text(&target).lines().any(is_wanted));
            assert!(found, "{}: {link}", page.display());
        }
    }
}
