//! `dsh-host models`: what can be used now, and what the other providers still need.

use dsh_abi::catalogue::{ListModels, ListProviders, ModelFacts, Provider, Refresh};
use dsh_abi::host::Main;
use dsh_abi::{Call, Context, Result, bail, code, plain};
use serde_json::json;
use std::io::{ErrorKind, Write};

const HELP: &str = "\
List the models that you can use: those of each provider that has its key, and of each local server
that answers.

Usage: dsh-host models [OPTIONS] [WORD]...

Only models with every WORD in their name are listed.

Options:
      --all      Also those of providers that are not set up
      --json     One object a line
      --refresh  First renew the catalogue from models.dev
  -h, --help     Print this
";

#[derive(Default)]
struct Options<'a> {
    all: bool,
    json: bool,
    refresh: bool,
    words: Vec<&'a str>,
}

async fn apply(ctx: Context, _config: ()) -> Result<()> {
    ctx.needs::<ListModels>();
    ctx.provide(main);
    Ok(())
}

dsh_abi::plugin!(apply, shared);

async fn main(main: Main, call: Call<Main>) -> Result<u8> {
    let mut options = Options::default();
    for word in &main.args {
        match &**word {
            "--all" => options.all = true,
            "--json" => options.json = true,
            "--refresh" => options.refresh = true,
            "-h" | "--help" => return print(HELP, &main),
            other if other.starts_with('-') => {
                bail!(code::USAGE => "there is no option {other}; see `dsh-host models --help`")
            }
            word => options.words.push(word),
        }
    }
    if options.refresh {
        eprintln!("The catalogue now has {} models.", call.call(&Refresh {}).await?);
    }
    print(&list(&options, &call).await?, &main)
}

fn print(text: &str, main: &Main) -> Result<u8> {
    match (&*main.stdout).write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

async fn list(options: &Options<'_>, ctx: &Context) -> Result<String> {
    let mut models = Vec::new();
    let mut unusable = String::new();
    // All are asked at once, since a server may take its time.
    let mut asked = Vec::new();
    for provider in ctx.call(&ListProviders {}).await? {
        let lack = lack_of(&provider);
        let request = ListModels { provider: provider.name, ask_server: lack.is_none() };
        asked.push((ctx.call(&request), request.provider, lack));
    }
    for (answer, provider, mut lack) in asked {
        let listed = answer.await.unwrap_or_else(|error| {
            lack = Some(format!("does not answer: {error}"));
            Default::default()
        });
        if let Some(lack) = &lack {
            unusable += &format!("  {provider:11} {lack}\n");
        }
        for (model, facts) in listed {
            let name = format!("{provider}/{model}");
            if (options.all || lack.is_none())
                && options.words.iter().all(|word| name.contains(word))
            {
                models.push((name, facts, lack.is_none()));
            }
        }
    }
    if options.json {
        return Ok(models
            .iter()
            .map(|(name, facts, usable)| json_line(name, facts, *usable))
            .collect());
    }
    let mut text = table(&models);
    if models.is_empty() && !options.words.is_empty() {
        text = "No usable model has that in its name. With --all, those of other providers are listed too.\n".into();
    }
    if !unusable.is_empty() {
        text += &format!("\nNot usable yet:\n{unusable}");
    }
    Ok(plain(&text))
}

fn lack_of(provider: &Provider) -> Option<String> {
    match (&provider.missing_key, &provider.missing_variable) {
        (Some(key), Some(variable)) => Some(format!("needs {key} and {variable}")),
        (Some(name), None) | (None, Some(name)) => Some(format!("needs {name}")),
        (None, None) => None,
    }
}

fn json_line(name: &str, facts: &ModelFacts, usable: bool) -> String {
    let (provider, model) = name.split_once('/').unwrap_or_default();
    let mut line = json!({ "id": name, "provider": provider, "model": model, "usable": usable });
    for (key, value) in json!(facts).as_object().into_iter().flatten() {
        line[key] = value.clone();
    }
    format!("{line}\n")
}

fn table(models: &[(String, ModelFacts, bool)]) -> String {
    let Some(width) = models.iter().map(|(name, ..)| name.len()).max() else {
        return "No model is usable. Export a key, or store it with `dsh-host secret set NAME`.\n"
            .into();
    };
    let mut text = format!(
        "{:width$}  {:>7}  {:>7}  {:>7}  {:6}  EFFORTS\n",
        "MODEL", "CONTEXT", "$/M IN", "$/M OUT", "IMAGES"
    );
    for (name, facts, _) in models {
        let window =
            facts.context_window.map(|tokens| format!("{}k", tokens / 1000)).unwrap_or_default();
        let input = facts.price.map(|price| price.input.to_string()).unwrap_or_default();
        let output = facts.price.map(|price| price.output.to_string()).unwrap_or_default();
        let images = if facts.images == Some(true) { "yes" } else { "" };
        let mut efforts = facts.efforts.clone().unwrap_or_default().join(" ");
        if facts.tools == Some(false) {
            efforts += " (cannot call tools)";
        }
        let line = format!(
            "{name:width$}  {window:>7}  {input:>7}  {output:>7}  {images:6}  {}",
            efforts.trim()
        );
        text += line.trim_end();
        text.push('\n');
    }
    text
}
