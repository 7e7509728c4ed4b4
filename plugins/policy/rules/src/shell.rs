//! The simple commands in a shell script, wherever they stand in it.

use dsh_abi::{Error, Result};
use tree_sitter::{Node, Parser};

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
    script.add(text, &mut parser, 0).map(|()| script)
}

impl Script {
    fn add(&mut self, text: &str, parser: &mut Parser, depth: usize) -> Result<()> {
        let tree =
            parser.parse(text, None).ok_or_else(|| Error::msg("the shell parser gave up"))?;
        self.is_opaque |= tree.root_node().has_error() || depth == MAX_NESTING;
        let word = |node: Node| {
            let written = &text[node.byte_range()];
            shlex::split(written).map_or(written.into(), |parts| parts.join(" "))
        };
        let mut ahead = vec![tree.root_node()];
        let mut cursor = tree.walk();
        while let Some(node) = ahead.pop().filter(|_| depth < MAX_NESTING) {
            ahead.extend(node.named_children(&mut cursor));
            if node.kind() == "file_redirect" {
                self.redirections.extend(node.child_by_field_name("destination").map(word));
            }
            if let Some(name) =
                node.child_by_field_name("name").filter(|_| node.kind() == "command")
            {
                // The grammar takes the words behind a redirection for a part of it.
                let redirected =
                    node.parent().filter(|parent| parent.kind() == "redirected_statement");
                let redirects: Vec<_> = redirected
                    .map(|it| it.children_by_field_name("redirect", &mut cursor).collect())
                    .unwrap_or_default();
                let mut nodes: Vec<_> = [name]
                    .into_iter()
                    .chain(node.children_by_field_name("argument", &mut cursor))
                    .collect();
                redirects.iter().for_each(|it: &Node| {
                    nodes.extend(it.children_by_field_name("destination", &mut cursor).skip(1))
                });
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
                match rest.iter().position(|word| {
                    word.starts_with('-') && !word.starts_with("--") && word.contains('c')
                }) {
                    Some(flag) => rest[flag + 1..]
                        .iter()
                        .take(2)
                        .try_for_each(|script| self.add(script, parser, depth + 1))?,
                    // With no file it runs its input.
                    None => {
                        self.is_opaque |=
                            start == 0 && rest.iter().all(|word| word.starts_with('-'))
                    }
                }
            }
            self.commands.push(words[start..].into());
        }
        Ok(())
    }
}
