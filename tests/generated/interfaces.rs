//! The reference of services, events and log events, from the SDK's source.

use crate::support::repository;
use quote::ToTokens;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use syn::{Attribute, Fields, Item, Visibility};

fn code(tokens: impl ToTokens) -> String {
    tokens.to_token_stream().to_string().replace(' ', "").replace(',', ", ").replace("crate::", "")
}

fn docs(attributes: &[Attribute]) -> String {
    let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(text), .. }) => {
            Some(text.value().trim().to_owned())
        }
        _ => None,
    };
    let text = attributes
        .iter()
        .filter_map(line)
        .take_while(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join(" ");
    // Links into rustdoc become plain code.
    let parts = text
        .split("`](")
        .enumerate()
        .map(|(at, part)| if at == 0 { part } else { part.split_once(')').unwrap().1 });
    parts.collect::<Vec<_>>().join("`").replace("[`", "`").replace("`]", "`")
}

fn serde_of(attributes: &[Attribute]) -> String {
    attributes
        .iter()
        .filter(|attribute| attribute.path().is_ident("serde"))
        .map(|it| code(&it.meta))
        .collect()
}

fn setting<'a>(serde: &'a str, key: &str) -> Option<&'a str> {
    serde.split_once(&format!("{key}=\""))?.1.split('"').next()
}

fn spelled(name: &str, style: Option<&str>) -> String {
    let mut out = String::new();
    for (at, c) in name.char_indices() {
        match style {
            Some("camelCase") if c == '_' => {}
            Some("camelCase") if name[..at].ends_with('_') => out.push(c.to_ascii_uppercase()),
            Some("kebab-case") if c.is_uppercase() && at > 0 => {
                out.extend(['-', c.to_ascii_lowercase()])
            }
            Some(_) => out.push(c.to_ascii_lowercase()),
            None => out.push(c),
        }
    }
    out
}

/// The name on the wire, the type and the description of each field.
fn fields(fields: &Fields, style: Option<&str>) -> Vec<(String, String, String)> {
    let field = |field: &syn::Field| {
        let serde = serde_of(&field.attrs);
        let own = field.ident.as_ref().map(|name| spelled(&name.to_string(), style));
        let name = setting(&serde, "rename")
            .map(Into::into)
            .or(own.filter(|_| !serde.contains("flatten")));
        (
            name.map_or("(inline)".into(), |name| format!("`{name}`")),
            code(&field.ty),
            docs(&field.attrs),
        )
    };
    fields.iter().map(field).collect()
}

/// What each type is to the kernel or to the log.
fn roles(files: &[(String, syn::File)]) -> BTreeMap<(String, String), Vec<String>> {
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for (module, item) in
        files.iter().flat_map(|(module, file)| file.items.iter().map(move |item| (module, item)))
    {
        let (kind, declarations) = match item {
            Item::Macro(item) if item.mac.path.is_ident("known_events") => (
                "Log event",
                code(&item.mac.tokens).split_terminator(", ").map(Into::into).collect(),
            ),
            Item::Macro(item) if item.mac.path.is_ident("service") => {
                ("Service", vec![code(&item.mac.tokens)])
            }
            Item::Macro(item) if item.mac.path.is_ident("event") => {
                ("Event", vec![code(&item.mac.tokens)])
            }
            Item::Impl(item)
                if item.trait_.as_ref().is_some_and(|(_, path, _)| path.is_ident("LogEvent")) =>
            {
                (
                    "Ignorable log event",
                    vec![format!(
                        "{}=\"{}\"",
                        code(&item.self_ty),
                        code(&item.items[0]).split('"').nth(1).unwrap()
                    )],
                )
            }
            _ => continue,
        };
        for declaration in declarations {
            let [owner, name, rest] = declaration.split('"').collect::<Vec<_>>()[..] else {
                panic!("{declaration}")
            };
            let owner = owner.trim_end_matches('=');
            let gives = rest.strip_prefix("->").map(|types| {
                format!(", giving `{}`", types.replace(", yields", "` after items of `"))
            });
            let defines = |file: &syn::File| {
                file.items.iter().any(|item| matches!(item, Item::Struct(it) if it.ident == owner))
            };
            // An enum that a macro makes is not described here.
            let homes = || files.iter().filter(|(_, file)| defines(file)).map(|(name, _)| name);
            let home = homes().find(|home| *home == module).or(homes().next()).unwrap_or(module);
            roles
                .entry((home.clone(), owner.into()))
                .or_default()
                .push(format!("{kind} `{name}`{}.", gives.unwrap_or_default()));
        }
    }
    roles
}

fn entries(folder: &Path) -> BTreeSet<PathBuf> {
    folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect()
}

/// A folder's files count as one module, since its `mod.rs` exports their items.
fn source(module: &Path) -> String {
    if module.is_file() {
        return std::fs::read_to_string(module).unwrap();
    }
    let root = module.join("mod.rs");
    let mut parts = entries(module);
    parts.remove(&root);
    parts.iter().fold(source(&root), |all, part| all + &source(part).replace("//!", "//"))
}

#[test]
fn reference_of_interfaces() {
    let parse = |path: PathBuf| {
        (path.file_stem().unwrap().display().to_string(), syn::parse_file(&source(&path)).unwrap())
    };
    let modules = entries(&repository().join("abi/src/interfaces")).into_iter().map(parse);
    let files: Vec<_> = modules.filter(|(name, _)| name != "mod" && name != "open_enum").collect();
    let roles = roles(&files);
    let mut page = String::from("# Interfaces and events\n\n");
    page += "Generated from the SDK. Each table gives a message's JSON. An `Option` may be left out, and a `Bytes` or \
             `Descriptor` is an index into the frame's attachments.\n";
    for (module, file) in &files {
        writeln!(page, "\n## {module}\n\n{}", docs(&file.attrs)).unwrap();
        for item in &file.items {
            let (name, attributes, rows) = match item {
                Item::Struct(it) if matches!(it.vis, Visibility::Public(_)) => (
                    &it.ident,
                    &it.attrs,
                    fields(&it.fields, setting(&serde_of(&it.attrs), "rename_all")),
                ),
                Item::Enum(it) => {
                    let serde = serde_of(&it.attrs);
                    let variant = |variant: &syn::Variant| {
                        let inner = fields(&variant.fields, setting(&serde, "rename_all_fields"));
                        let inner: Vec<_> = inner
                            .iter()
                            .map(|(name, kind, _)| format!("{}: {kind}", name.replace('`', "")))
                            .collect();
                        let name =
                            spelled(&variant.ident.to_string(), setting(&serde, "rename_all"));
                        let tag = setting(&serde, "tag")
                            .map(|tag| format!("{tag}: "))
                            .unwrap_or_default();
                        (
                            format!("`{tag}\"{name}\"`"),
                            inner.join(", ").replace("(inline): ", ""),
                            docs(&variant.attrs),
                        )
                    };
                    (&it.ident, &it.attrs, it.variants.iter().map(variant).collect())
                }
                _ => continue,
            };
            if !attributes.iter().any(|attribute| code(&attribute.meta).contains("Serialize")) {
                continue;
            }
            let role = roles
                .get(&(module.clone(), name.to_string()))
                .map(|roles| roles.join(" ") + " ")
                .unwrap_or_default();
            writeln!(page, "\n### {module}::{name}\n\n{role}{}", docs(attributes)).unwrap();
            page += if rows.is_empty() {
                ""
            } else {
                "\n| Name | Type | Meaning |\n| --- | --- | --- |\n"
            };
            for (name, kind, meaning) in rows {
                writeln!(
                    page,
                    "| {name} | {} | {meaning} |",
                    format!("`{kind}`").replace("``", "")
                )
                .unwrap();
            }
        }
    }
    super::check("docs/reference/interfaces.md", &page);
}
