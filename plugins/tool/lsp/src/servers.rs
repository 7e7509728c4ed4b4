//! Which server reads which files.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    /// The program and its arguments. It must speak over standard input and output.
    pub command: Vec<String>,
    /// The endings of its files, without the dot.
    pub extensions: Vec<String>,
    /// What it is given when it starts.
    #[serde(default)]
    pub initialization_options: Value,
}

impl Server {
    pub fn program(&self) -> &String {
        &self.command[0]
    }

    /// People write the dot all the same.
    pub fn bare_extensions(&self) -> impl Iterator<Item = &str> {
        self.extensions.iter().map(|extension| extension.trim_start_matches('.'))
    }

    pub fn reads(&self, extension: &str) -> bool {
        self.bare_extensions().any(|own| own == extension)
    }
}

/// Each command, and the endings of its files.
const KNOWN: [(&str, &str); 7] = [
    ("rust-analyzer", "rs"),
    ("clangd", "c h cc cpp cxx hh hpp m mm"),
    ("gopls", "go"),
    ("pyright-langserver --stdio", "py pyi"),
    ("pylsp", "py pyi"),
    ("typescript-language-server --stdio", "ts tsx mts cts js jsx mjs cjs"),
    ("zls", "zig"),
];

pub fn known() -> impl Iterator<Item = Server> {
    let words = |text: &str| text.split(' ').map(String::from).collect();
    KNOWN.into_iter().map(move |(command, extensions)| Server {
        command: words(command),
        extensions: words(extensions),
        initialization_options: Value::Null,
    })
}

/// The protocol's name for a language, where that is not the file's ending.
pub fn language_id(extension: &str) -> &str {
    match extension {
        "rs" => "rust",
        "py" | "pyi" => "python",
        "h" | "cc" | "cxx" | "hh" | "hpp" => "cpp",
        "m" => "objective-c",
        "mm" => "objective-cpp",
        "ts" | "mts" | "cts" => "typescript",
        "js" | "mjs" | "cjs" => "javascript",
        "tsx" => "typescriptreact",
        "jsx" => "javascriptreact",
        "rb" => "ruby",
        "cs" => "csharp",
        "kt" => "kotlin",
        "sh" => "shellscript",
        other => other,
    }
}
