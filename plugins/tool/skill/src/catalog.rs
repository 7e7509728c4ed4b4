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
const MAX_DESCRIPTION_CHARS: usize = 1024;

enum Root {
    /// Read through the world, so that a link there cannot put a private file into the prompt.
    Workspace(PathBuf),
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
    let mut skills = BTreeMap::new();
    let mut troubles = Vec::new();
    let above = ctx.up_to_repository().await;
    let near = above.iter().flat_map(|up| IN_WORKSPACE.map(|it| Root::Workspace(up.join(it))));
    for root in near.chain(own.iter().cloned().map(Root::Own)) {
        let (Root::Workspace(folder) | Root::Own(folder)) = &root;
        let mut note = |path: &Path, error: Error| {
            let harmless = [NOT_FOUND, code::NO_SERVICE].contains(&&*error.code)
                || error.message.contains("Not a directory");
            troubles.extend((!harmless).then(|| (path.to_owned(), error)));
        };
        for entry in
            root.names(folder, &ctx).await.map_err(|error| note(folder, error)).unwrap_or_default()
        {
            let (name, mut file) = match entry.strip_suffix(".md") {
                _ if entry.starts_with('.') || entry == "README.md" => continue,
                Some(name) => (name, folder.join(&entry)),
                None => (&*entry, folder.join(&entry).join("SKILL.md")),
            };
            if skills.len() == MAX_SKILLS {
                note(
                    folder,
                    Error::msg(format_args!(
                        "there may be {MAX_SKILLS} skills, so the rest is not read"
                    )),
                );
                break;
            }
            let mut bytes = root.bytes(&file, &ctx).await;
            // A skill that was written on a Mac works there in either case.
            if name == entry && bytes.as_ref().is_err_and(|error| error.is(NOT_FOUND)) {
                file.set_file_name("skill.md");
                bytes = root.bytes(&file, &ctx).await;
            }
            match bytes.and_then(|bytes| parse(name, &bytes, &file)) {
                Ok(Some((name, skill))) => _ = skills.entry(name).or_insert(skill),
                Ok(None) => {}
                Err(error) => note(&file, error),
            }
        }
    }
    for (path, error) in troubles {
        let text = format!("the skill in {} is left out: {error}", path.display());
        ctx.log(&about.agent).append(&Notice { text }).await?;
    }
    Ok(skills.into())
}

impl Root {
    async fn names(&self, folder: &Path, ctx: &Context) -> Result<BTreeSet<String>> {
        match self {
            Self::Workspace(_) => ctx.call(&ReadFolder { path: folder.into() }).await,
            Self::Own(_) => Ok(folder
                .read_dir()
                .map_err(own)?
                .flatten()
                .filter_map(|it| it.file_name().into_string().ok())
                .collect()),
        }
    }

    async fn bytes(&self, file: &Path, ctx: &Context) -> Result<Vec<u8>> {
        if let Self::Workspace(_) = self {
            return Ok(ctx.read_file(file, MAX_BYTES).await?.0);
        }
        let mut bytes = Vec::new();
        if std::fs::File::open(file)
            .map_err(own)?
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?
            > MAX_BYTES
        {
            bail!("it is over the limit of {MAX_BYTES} bytes");
        }
        Ok(bytes)
    }
}

fn own(error: std::io::Error) -> Error {
    Error::new(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { code::FAILED }, error)
}

fn parse(name: &str, bytes: &[u8], file: &Path) -> Result<Option<(String, Skill)>> {
    let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
        bail!("it is not UTF-8; save it in that encoding");
    };
    let text = text.replace("\r\n", "\n");
    let opened = text.trim_start_matches('\u{feff}').trim_start().strip_prefix("---");
    let Some((front, body)) = opened.and_then(|rest| rest.split_once("\n---")) else {
        bail!("it must start with `name:` and `description:`, between two lines of `---`");
    };
    // What other programs put there is often not YAML.
    let mut ours = true;
    let keep = |line: &str| {
        if line.starts_with(|c: char| c.is_ascii_alphabetic()) {
            ours = ["name", "description", "disable-model-invocation"]
                .iter()
                .any(|key| line.starts_with(key));
        }
        // People leave a description unquoted, whatever is in it.
        match line.strip_prefix("description:").map(str::trim) {
            Some(text) if text.contains(": ") && !text.starts_with(['"', '\'', '|', '>']) => {
                format!("description: >\n {text}")
            }
            _ if ours => line.to_owned(),
            _ => String::new(),
        }
    };
    let front = front.lines().map(keep).collect::<Vec<_>>().join("\n");
    let front: FrontMatter =
        serde_yaml::from_str(&front).context(|| "its front matter is not YAML")?;
    let one_line = |text: &str, most| {
        text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(most).collect::<String>()
    };
    let description = one_line(&front.description, MAX_DESCRIPTION_CHARS);
    if description.is_empty() {
        bail!("it has no `description`");
    }
    let skill = Skill { description, body: body.trim().into(), file: file.into() };
    Ok((!front.disable_model_invocation)
        .then(|| (one_line(front.name.as_deref().unwrap_or(name), 64), skill)))
}
