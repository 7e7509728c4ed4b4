//! Commands about one agent.

use dsh_abi::agents::Withdraw;
use dsh_abi::budget::{CompactionRequested, cost};
use dsh_abi::commands::{Command, Reply};
use dsh_abi::log::SandboxChosen;
use dsh_abi::models::{Choose, Generate};
use dsh_abi::world::SandboxMode;
use dsh_abi::{Context, Error, Result, bail, code, session};
use std::collections::BTreeMap;

pub fn register(ctx: &Context) -> Result<()> {
    ctx.command("help", "List the commands", async |_, ctx| {
        let line = |(name, about): (String, dsh_abi::commands::About)| {
            format!("{:34}{}", format!("/{name} {}", about.hint), about.description)
        };
        Ok(ctx.commands().await?.into_iter().map(line).collect::<Vec<_>>().join("\n"))
    })?;
    ctx.command(
        "model [PROVIDER/MODEL] [EFFORT]",
        "Switch the model, or how hard it thinks",
        model,
    )?;
    ctx.command("sandbox [MODE]", "Change what the agent may do", sandbox)?;
    ctx.command("queue [remove ID]", "List the messages that wait, or remove one", queue)?;
    ctx.command("cost", "Show the tokens and the cost so far", spent)?;
    ctx.command("compact", "Summarise the history", async |command, ctx| {
        ctx.log(&command.agent).append(&CompactionRequested {}).await?;
        Ok("The history will be summarised before the next request.".to_owned())
    })
}

async fn model(Command { agent, words }: Command, ctx: Context) -> Result<Reply> {
    let chosen = ctx.call(&Choose::from_words(&agent, &words)?).await?;
    if !words.is_empty() {
        return Ok(format!("The model is now {chosen}.").into());
    }
    let known = ctx.prices().await;
    let mut providers = Vec::new();
    let mut choices = Vec::new();
    for provider in ctx.members::<Generate>().await?.into_iter().map(|it| it.name) {
        if ctx.missing_secret(ctx.about_provider(&provider).await?.required_key).await?.is_none() {
            let own = known.iter().filter(|(name, _)| name.split('/').next() == Some(&provider));
            choices.extend(own.map(|(name, price)| {
                (
                    format!("{name:40}${} in, ${} out", price.input, price.output),
                    format!("/model {name}"),
                )
            }));
        }
        providers.push(provider);
    }
    let text = format!(
        "The model is {chosen}. `/model PROVIDER/MODEL` takes any model of {}.",
        providers.join(", ")
    );
    Ok(Reply { text, choices, session: None })
}

async fn sandbox(Command { agent, words }: Command, ctx: Context) -> Result<Reply> {
    let log = ctx.log(&agent);
    if words.is_empty() {
        let choice = |mode: SandboxMode| {
            (format!("{:20}{}", mode.to_string(), mode.meaning()), format!("/sandbox {mode}"))
        };
        let text = format!("The sandbox is {}.", log.state().await?.mode);
        return Ok(Reply { text, choices: SandboxMode::ALL.map(choice).into(), session: None });
    }
    let mode = words.join(" ").parse().map_err(|error| Error::new(code::USAGE, error))?;
    log.append(&SandboxChosen { mode }).await?;
    Ok(format!("The sandbox is now {mode}. What is already running keeps the one that it has.")
        .into())
}

async fn queue(Command { agent, words }: Command, ctx: Context) -> Result<Reply> {
    let mut lines = Vec::new();
    match &words[..] {
        [] => {}
        [verb, id] if verb == "remove" => {
            let withdraw = Withdraw { agent: agent.clone(), message: Some(id.clone()) };
            match ctx.call(&withdraw).await?.first() {
                Some(message) => lines.push(format!("Removed: {}", message.text())),
                None => {
                    bail!(code::USAGE => "that message is not waiting; the model may have read it")
                }
            }
        }
        _ => bail!(code::USAGE => "use /queue, and choose from its list"),
    }
    let mut choices = Vec::new();
    for (_, message) in ctx.call(&session::Peek { session: agent }).await?.queued {
        if message.is_persons() {
            lines.push(format!("Waiting: {}", message.text()));
            choices.push((
                format!("Remove: {:.60}", message.text()),
                format!("/queue remove {}", message.id),
            ));
        }
    }
    if lines.is_empty() {
        lines.push("No message is waiting.".into());
    }
    Ok(Reply { text: lines.join("\n"), choices, session: None })
}

async fn spent(Command { agent, .. }: Command, ctx: Context) -> Result<String> {
    let used = ctx.call(&session::Used { session: agent }).await?;
    let prices = ctx.prices().await;
    let line = |(model, usage): (String, dsh_abi::message::Usage)| {
        let price = cost(&BTreeMap::from([(model.clone(), usage)]), &prices)
            .map_or("no known price".into(), |cost| {
                format!("{}${cost:.4}", if usage.estimated { "~" } else { "" })
            });
        let input = usage.total() - usage.output_tokens;
        let about = if usage.estimated { "about " } else { "" };
        format!(
            "{model}: {about}{input} tokens in ({} from the cache), {} out, {price}",
            usage.cache_read_tokens, usage.output_tokens
        )
    };
    Ok(if used.is_empty() {
        "Nothing has been used yet.".into()
    } else {
        used.into_iter().map(line).collect::<Vec<_>>().join("\n")
    })
}
