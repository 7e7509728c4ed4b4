//! The simple commands in a shell script, wherever they stand in it.

use dsh_abi::{Error, Result};
use tree_sitter::{Node, Parser, TreeCursor};

/// Programs that run the rest of their arguments as a command.
const WRAPPERS: [&str; 16] = [
    "sudo", "doas", "env", "command", "builtin", "exec", "nohup", "nice", "time", "timeout",
    "xargs", "setsid", "stdbuf", "watch", "find", "busybox",
];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];
const MAX_NESTING: usize = 8;
const MAX_WRAPPED_WORDS: usize = 32;

#[derive(Default)]
pub struct Script {
    /// The words of each, without their quotes.
    pub commands: Vec<Vec<String>>,
    pub redirections: Vec<String>,
    /// It does not parse, or works out the name of a program as it runs.
    pub is_opaque: bool,
}

pub fn parse(text: &str) -> Result<Script> {
    let mut parser = Parser::new();
    let mut script = Script::default();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into())?;
    script.add(text, &mut parser, 0)?;
    Ok(script)
}

impl Script {
    fn add(&mut self, text: &str, parser: &mut Parser, depth: usize) -> Result<()> {
        let tree =
            parser.parse(text, None).ok_or_else(|| Error::msg("the shell parser gave up"))?;
        self.is_opaque |= tree.root_node().has_error() || depth == MAX_NESTING;
        if depth >= MAX_NESTING {
            return Ok(());
        }
        let word = |node: Node| {
            let written = &text[node.byte_range()];
            shlex::split(written).map_or(written.into(), |parts| parts.join(" "))
        };
        let mut ahead = vec![tree.root_node()];
        let mut cursor = tree.walk();
        while let Some(node) = ahead.pop() {
            ahead.extend(node.named_children(&mut cursor));
            if node.kind() == "file_redirect" {
                self.redirections.extend(node.child_by_field_name("destination").map(word));
            }
            if node.kind() == "command"
                && let Some(name) = node.child_by_field_name("name")
            {
                let nodes = words_of(node, name, &mut cursor);
                self.add_command(nodes.into_iter().map(word).collect(), parser, depth)?;
            }
        }
        Ok(())
    }

    /// We do not know each wrapper's options, so any of its next words may be the program.
    fn add_command(&mut self, words: Vec<String>, parser: &mut Parser, depth: usize) -> Result<()> {
        let program = |at: usize| words[at].rsplit('/').next().unwrap_or_default();
        self.is_opaque |= program(0).contains(['$', '`', '*', '?', '{']);
        let starts =
            if WRAPPERS.contains(&program(0)) { words.len().min(MAX_WRAPPED_WORDS) } else { 1 };
        for start in 0..starts {
            let rest = &words[start + 1..];
            if program(start) == "eval" {
                self.add(&rest.join(" "), parser, depth + 1)?;
            } else if SHELLS.contains(&program(start)) {
                if let Some(flag) = rest.iter().position(|word| is_script_flag(word)) {
                    for script in rest[flag + 1..].iter().take(2) {
                        self.add(script, parser, depth + 1)?;
                    }
                } else if start == 0 && rest.iter().all(|word| word.starts_with('-')) {
                    // With no file it runs its input.
                    self.is_opaque = true;
                }
            }
            self.commands.push(words[start..].into());
        }
        Ok(())
    }
}

/// A shell's `-c`, alone or among other letters.
fn is_script_flag(word: &str) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.contains('c')
}

/// The name and the arguments of a command.
fn words_of<'a>(command: Node<'a>, name: Node<'a>, cursor: &mut TreeCursor<'a>) -> Vec<Node<'a>> {
    let mut words = vec![name];
    words.extend(command.children_by_field_name("argument", cursor));
    // The grammar takes the words behind a redirection for a part of it.
    if let Some(parent) = command.parent()
        && parent.kind() == "redirected_statement"
    {
        let redirects: Vec<_> = parent.children_by_field_name("redirect", cursor).collect();
        for redirect in redirects {
            words.extend(redirect.children_by_field_name("destination", cursor).skip(1));
        }
    }
    words
}
