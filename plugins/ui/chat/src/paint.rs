//! Styled text. All that comes from outside goes through `safe`, so the only control sequences that
//! reach the terminal are those made here.

use dsh_abi::transcript;
use std::sync::LazyLock;
use textwrap::core::display_width;

pub const BOLD: &str = "1";
pub const DIM: &str = "2";
pub const ITALIC: &str = "3";
pub const RED: &str = "31";
pub const GREEN: &str = "32";
pub const YELLOW: &str = "33";
pub const BLUE: &str = "34";
pub const MAGENTA: &str = "35";
pub const CYAN: &str = "36";

pub static COLOURED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()));

pub fn safe(text: &str) -> String {
    transcript::plain(text).replace('\t', "    ")
}

pub fn one_line(text: &str) -> String {
    safe(text).replace('\n', " ")
}

/// What a program printed, as a terminal would leave its lines, but with no colours.
pub fn printed(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.lines() {
        let visible = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default();
        lines.push(anstream::adapter::strip_str(visible).to_string());
    }
    safe(&lines.join("\n"))
}

/// Each word is styled by itself, so that a line can be broken anywhere.
pub fn paint(style: &str, text: &str) -> String {
    if style.is_empty() || !*COLOURED {
        return text.into();
    }
    let word = |word: &str| {
        if word.is_empty() { String::new() } else { format!("\x1b[{style}m{word}\x1b[m") }
    };
    let mut lines = Vec::new();
    for line in text.split('\n') {
        let words: Vec<_> = line.split(' ').map(word).collect();
        lines.push(words.join(" "));
    }
    lines.join("\n")
}

pub fn width(text: &str) -> usize {
    display_width(text)
}

/// `first` leads the first line, and `rest` each of the others.
pub fn wrap(text: &str, columns: usize, first: &str, rest: &str) -> Vec<String> {
    let options = textwrap::Options::new(columns.max(width(rest) + 10))
        .initial_indent(first)
        .subsequent_indent(rest)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .word_separator(textwrap::WordSeparator::AsciiSpace);
    textwrap::wrap(text, options).into_iter().map(Into::into).collect()
}

/// One line of at most this many columns.
pub fn cut(line: &str, columns: usize) -> String {
    if width(line) <= columns {
        return line.into();
    }
    let whole = textwrap::core::Word::from(line);
    let start =
        whole.break_apart(columns.saturating_sub(1).max(1)).next().map_or("", |part| part.word);
    format!("{start}{}…", if *COLOURED { "\x1b[m" } else { "" })
}
