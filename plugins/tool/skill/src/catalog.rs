//! Finding and reading skills.

use dsh_abi::log::Notice;
use dsh_abi::prompt::Assemble;
use dsh_abi::world::{NOT_FOUND, ReadFolder};
use dsh_abi::{Context, Error, Result, ResultExt, bail, code};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

const IN_WORKSPACE: [&str; 2] = [".dsh/skills", ".agents/skills"];
const MAX_SKILLS: usize = 500;
const MAX_BYTES: usize = 256 << 10;
const MAX_NAME_CHARS: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;
const KNOWN_FIELDS: [&str; 3] = ["name", "description", "disable-model-invocation"];

enum Root {
    /// Read through the world, so that a link there cannot put a private file into the prompt.
    Workspace(PathBuf),
    /// A folder of the person's, on this machine.
    Own(PathBuf),
}

pub struct Skill {
    pub description: String,
    pub body: String,
    pub file: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct FrontMatter {
    name: Option<String>,
    description: String,
    disable_model_invocation: bool,
}

/// The first root that has a name wins.
pub async fn read(
    own: &[PathBuf],
    about: &Assemble,
    ctx: &Context,
) -> Result<Rc<BTreeMap<String, Skill>>> {
    let ctx = ctx.restricted(&about.grant())?.at_workspace()?;
    let mut catalog = Catalog::default();
    let above = ctx.up_to_repository().await;
    let near = above.iter().flat_map(|up| IN_WORKSPACE.map(|it| Root::Workspace(up.join(it))));
    for root in near.chain(own.iter().cloned().map(Root::Own)) {
        catalog.add_root(&root, &ctx).await;
    }
    for (path, error) in catalog.errors {
        let text = format!("the skill in {} is left out: {error}", path.display());
        ctx.log(&about.agent).append(&Notice { text }).await?;
    }
    Ok(catalog.skills.into())
}

#[derive(Default)]
struct Catalog {
    skills: BTreeMap<String, Skill>,
    /// What could not be read, which the person is told.
    errors: Vec<(PathBuf, Error)>,
}

impl Catalog {
    async fn add_root(&mut self, root: &Root, ctx: &Context) {
        let (Root::Workspace(folder) | Root::Own(folder)) = root;
        let entries = match root.names(folder, ctx).await {
            Ok(entries) => entries,
            Err(error) => return self.note(folder, error),
        };
        for entry in entries {
            if entry.starts_with('.') || entry == "README.md" {
                continue;
            }
            if self.skills.len() == MAX_SKILLS {
                let text = format!("there may be {MAX_SKILLS} skills, so the rest is not read");
                self.note(folder, Error::msg(text));
                break;
            }
            let (name, mut file) = match entry.strip_suffix(".md") {
                Some(name) => (name, folder.join(&entry)),
                None => (&*entry, folder.join(&entry).join("SKILL.md")),
            };
            let mut bytes = root.bytes(&file, ctx).await;
            // A skill that was written on a Mac works there in either case.
            if name == entry && bytes.as_ref().is_err_and(|error| error.is(NOT_FOUND)) {
                file.set_file_name("skill.md");
                bytes = root.bytes(&file, ctx).await;
            }
            match bytes.and_then(|bytes| parse(name, &bytes, &file)) {
                Ok(Some((name, skill))) => {
                    self.skills.entry(name).or_insert(skill);
                }
                Ok(None) => {}
                Err(error) => self.note(&file, error),
            }
        }
    }

    fn note(&mut self, path: &Path, error: Error) {
        let is_absent = [NOT_FOUND, code::NO_SERVICE].contains(&&*error.code)
            || error.message.contains("Not a directory");
        if !is_absent {
            self.errors.push((path.to_owned(), error));
        }
    }
}

impl Root {
    async fn names(&self, folder: &Path, ctx: &Context) -> Result<BTreeSet<String>> {
        match self {
            Self::Workspace(_) => ctx.call(&ReadFolder { path: folder.into() }).await,
            Self::Own(_) => {
                let entries = folder.read_dir().map_err(io_error)?.flatten();
                Ok(entries.filter_map(|it| it.file_name().into_string().ok()).collect())
            }
        }
    }

    async fn bytes(&self, file: &Path, ctx: &Context) -> Result<Vec<u8>> {
        if let Self::Workspace(_) = self {
            return Ok(ctx.read_file(file, MAX_BYTES).await?.0);
        }
        let mut bytes = Vec::new();
        let file = std::fs::File::open(file).map_err(io_error)?;
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_BYTES {
            bail!("it is over the limit of {MAX_BYTES} bytes");
        }
        Ok(bytes)
    }
}

fn io_error(error: std::io::Error) -> Error {
    Error::new(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { code::FAILED }, error)
}

/// Gives the skill with its name, or nothing if it is not for the model.
fn parse(name: &str, bytes: &[u8], file: &Path) -> Result<Option<(String, Skill)>> {
    let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
        bail!("it is not UTF-8; save it in that encoding");
    };
    let text = text.replace("\r\n", "\n");
    let opened = text.trim_start_matches('\u{feff}').trim_start().strip_prefix("---");
    let Some((front, body)) = opened.and_then(|rest| rest.split_once("\n---")) else {
        bail!("it must start with `name:` and `description:`, between two lines of `---`");
    };
    let front: FrontMatter =
        serde_yaml::from_str(&known_fields(front)).context(|| "its front matter is not YAML")?;
    let description = one_line(&front.description, MAX_DESCRIPTION_CHARS);
    if description.is_empty() {
        bail!("it has no `description`");
    }
    if front.disable_model_invocation {
        return Ok(None);
    }
    let name = one_line(front.name.as_deref().unwrap_or(name), MAX_NAME_CHARS);
    Ok(Some((name, Skill { description, body: body.trim().into(), file: file.into() })))
}

/// Blanks the fields of other programs, since what they put there is often not YAML.
fn known_fields(front: &str) -> String {
    let mut lines = Vec::new();
    let mut is_known = true;
    for line in front.lines() {
        if line.starts_with(|c: char| c.is_ascii_alphabetic()) {
            is_known = KNOWN_FIELDS.iter().any(|key| line.starts_with(key));
        }
        // People leave a description unquoted, whatever is in it.
        lines.push(match line.strip_prefix("description:").map(str::trim) {
            Some(text) if text.contains(": ") && !text.starts_with(['"', '\'', '|', '>']) => {
                format!("description: >\n {text}")
            }
            _ if is_known => line.to_owned(),
            _ => String::new(),
        });
    }
    lines.join("\n")
}

fn one_line(text: &str, max_chars: usize) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    words.join(" ").chars().take(max_chars).collect()
}
