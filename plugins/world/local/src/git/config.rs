//! Git's config files. They are read by git's own grammar, to the letter, since a line that we
//! took for a comment or a value could be a program to git.

use crate::paths::read_small;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub const MAX_BYTES: u64 = 1 << 20;

/// No setting in these sections names a program, or leads to more settings.
const HARMLESS_SECTIONS: &str = "advice branch color column extensions feature fetch index log pack pull \
    push rebase rerere status tag user";
const HARMLESS_KEYS: &str = "commit.gpgsign commit.verbose core.autocrlf core.bare core.eol core.filemode \
    core.ignorecase core.logallrefupdates core.precomposeunicode core.quotepath core.repositoryformatversion \
    core.safecrlf core.sparsecheckout core.sparsecheckoutcone core.symlinks core.untrackedcache core.whitespace \
    diff.algorithm diff.renames gc.auto init.defaultbranch lfs.access lfs.locksverify lfs.repositoryformatversion \
    maintenance.auto merge.conflictstyle merge.ff remote.fetch remote.gh-resolved remote.mirror \
    remote.partialclonefilter remote.promisor remote.prune remote.push remote.pushdefault remote.pushurl \
    remote.tagopt remote.url submodule.active submodule.branch submodule.ignore submodule.url";

/// These name a program, but none of the agent's if they have one of the usual values.
const TOOL_KEYS: &str = "core.editor core.pager diff.tool merge.tool sequence.editor";
const USUAL_TOOLS: [&str; 14] = [
    "cat",
    "code --wait",
    "delta",
    "emacs",
    "hx",
    "kdiff3",
    "less",
    "meld",
    "nano",
    "nvim",
    "nvimdiff",
    "vi",
    "vim",
    "vimdiff",
];

#[derive(Clone)]
pub struct Setting {
    /// Such as `remote.origin.url`. The first and the last part are in lower case.
    pub name: String,
    pub value: String,
    /// Its key and value in the file.
    pub span: Range<usize>,
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.value == other.value
    }
}

impl Setting {
    pub fn section(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub fn key(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    /// Whether one of these words is its section, or its section and key.
    pub fn is_among(&self, words: &str) -> bool {
        let fits = |word: &str| match word.split_once('.') {
            Some((section, key)) => section == self.section() && key == self.key(),
            None => word == self.section(),
        };
        words.split_whitespace().any(fits)
    }

    /// Only what is known counts, since git keeps gaining settings that run programs.
    pub fn is_harmless(&self) -> bool {
        let names_a_helper = self.value.split('/').next().is_some_and(|it| it.contains("::"));
        let is_usual_tool = self.is_among(TOOL_KEYS) && USUAL_TOOLS.contains(&&*self.value);
        let is_known = self.is_among(HARMLESS_SECTIONS) || self.is_among(HARMLESS_KEYS);
        is_usual_tool || (is_known && !names_a_helper)
    }

    /// The file that it includes, whatever the condition.
    pub fn included(&self, from: &Path) -> Option<PathBuf> {
        if !self.is_among("include.path includeif.path") {
            return None;
        }
        Some(from.with_file_name("").join(dsh_abi::in_home(&self.value)))
    }

    /// As lines of a file, with a header of its own.
    pub fn written(&self) -> String {
        let quote = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
        let section = self.section();
        let key = self.key();
        let header = match self.name.get(section.len() + 1..self.name.len() - key.len() - 1) {
            Some(subsection) => format!("{section} \"{}\"", quote(subsection)),
            None => section.into(),
        };
        format!("[{header}]\n\t{key} = \"{}\"\n", quote(&self.value).replace('\n', "\\n"))
    }
}

/// The files that git reads for every repository of this person's, in its order.
pub fn personal_files() -> Vec<PathBuf> {
    match std::env::var_os("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file.into()],
        None => vec![
            crate::settings::config_home().join("git/config"),
            dsh_abi::in_home("~/.gitconfig"),
        ],
    }
}

pub fn read(file: &Path) -> Option<Vec<Setting>> {
    parse(&read_small(file, MAX_BYTES)?)
}

/// Gives nothing for a file that git would refuse, or would cut at a zero byte.
pub fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    if bytes.contains(&0) {
        return None;
    }
    let at = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let mut reader = Reader { bytes, at };
    let mut section = None;
    let mut settings = Vec::new();
    while reader.at < bytes.len() {
        let start = reader.at;
        match reader.next() {
            byte if is_space(byte) => {}
            b'#' | b';' => reader.skip_line(),
            b'[' => section = Some(reader.header()?),
            byte if byte.is_ascii_alphabetic() => {
                reader.at = start;
                let (key, value) = reader.assignment()?;
                let name = format!("{}.{key}", section.as_ref()?);
                settings.push(Setting { name, value, span: start..reader.at });
            }
            _ => return None,
        }
    }
    Some(settings)
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

fn is_in_key(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    /// The end of the file is the end of a line.
    fn next(&mut self) -> u8 {
        let (byte, length) = match self.bytes[self.at..] {
            [] => (b'\n', 0),
            [b'\r', b'\n', ..] => (b'\n', 2),
            [byte, ..] => (byte, 1),
        };
        self.at += length;
        byte
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn header(&mut self) -> Option<String> {
        let mut name = Vec::new();
        let mut byte = self.next();
        while is_in_key(byte) || byte == b'.' {
            name.push(byte.to_ascii_lowercase());
            byte = self.next();
        }
        if is_space(byte) {
            while is_space(byte) && byte != b'\n' {
                byte = self.next();
            }
            if byte != b'"' {
                return None;
            }
            name.push(b'.');
            loop {
                match self.next() {
                    b'\n' => return None,
                    b'"' => break,
                    b'\\' => match self.next() {
                        b'\n' => return None,
                        escaped => name.push(escaped),
                    },
                    byte => name.push(byte),
                }
            }
            byte = self.next();
        }
        if byte != b']' || name.is_empty() {
            return None;
        }
        Some(String::from_utf8_lossy(&name).into())
    }

    fn assignment(&mut self) -> Option<(String, String)> {
        let mut key = String::new();
        let mut byte = self.next();
        while is_in_key(byte) {
            key.push(byte.to_ascii_lowercase().into());
            byte = self.next();
        }
        while matches!(byte, b' ' | b'\t') {
            byte = self.next();
        }
        match byte {
            b'\n' => Some((key, "true".into())),
            b'=' => Some((key, self.value()?)),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<String> {
        let mut value = Vec::new();
        // The length without the spaces that have come last.
        let mut kept = 0;
        let mut quoted = false;
        loop {
            match self.next() {
                b'\n' if quoted => return None,
                b'\n' => break,
                byte if is_space(byte) && !quoted => {
                    if !value.is_empty() {
                        value.push(byte);
                    }
                    continue;
                }
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    break;
                }
                b'"' => quoted = !quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            kept = value.len();
        }
        Some(String::from_utf8_lossy(&value[..kept]).into())
    }
}
