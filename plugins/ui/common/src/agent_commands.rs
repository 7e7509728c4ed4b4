//! Commands about one agent.

use dsh_abi::agents::Withdraw;
use dsh_abi::budget::{CompactionRequested, Price, cost};
use dsh_abi::catalogue::ListProviders;
use dsh_abi::commands::{About, Command, Reply};
use dsh_abi::log::SandboxChosen;
use dsh_abi::message::Usage;
use dsh_abi::models::Choose;
use dsh_abi::world::SandboxMode;
use dsh_abi::{Context, Error, Result, bail, code, session};
use std::collections::BTreeMap;

pub fn register(ctx: &Context) -> Result<()> {
    ctx.command("help", "List the commands", help)?;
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

async fn help(_: Command, ctx: Context) -> Result<String> {
    let mut lines = Vec::new();
    for (name, About { hint, description, .. }) in ctx.commands().await? {
        let usage = format!("/{name} {hint}");
        lines.push(format!("{usage:34}{description}"));
    }
    Ok(lines.join("\n"))
}

async fn model(Command { agent, words }: Command, ctx: Context) -> Result<Reply> {
    let chosen = ctx.call(&Choose::from_words(&agent, &words)?).await?;
    if !words.is_empty() {
        return Ok(format!("The model is now {chosen}.").into());
    }
    let providers: Vec<_> =
        ctx.call(&ListProviders {}).await?.into_iter().map(|it| it.name).collect();
    let mut choices = Vec::new();
    for (name, facts) in ctx.usable_models().await? {
        let price = facts.price.map(|it| format!("${} in, ${} out", it.input, it.output));
        choices
            .push((format!("{name:39} {}", price.unwrap_or_default()), format!("/model {name}")));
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
            let withdrawn = ctx.call(&withdraw).await?;
            let Some(message) = withdrawn.first() else {
                bail!(code::USAGE => "that message is not waiting; the model may have read it");
            };
            lines.push(format!("Removed: {}", message.text()));
        }
        _ => bail!(code::USAGE => "use /queue, and choose from its list"),
    }
    let mut choices = Vec::new();
    for (_, message) in ctx.call(&session::Peek { session: agent }).await?.queued {
        if message.is_persons() {
            lines.push(format!("Waiting: {}", message.text()));
            let label = format!("Remove: {:.60}", message.text());
            choices.push((label, format!("/queue remove {}", message.id)));
        }
    }
    if lines.is_empty() {
        lines.push("No message is waiting.".into());
    }
    Ok(Reply { text: lines.join("\n"), choices, session: None })
}

async fn spent(Command { agent, .. }: Command, ctx: Context) -> Result<String> {
    let used = ctx.call(&session::Used { session: agent }).await?;
    let prices = ctx.prices_of(used.keys()).await;
    if used.is_empty() {
        return Ok("Nothing has been used yet.".into());
    }
    let lines: Vec<_> =
        used.into_iter().map(|(model, usage)| usage_line(&model, usage, &prices)).collect();
    Ok(lines.join("\n"))
}

fn usage_line(model: &str, usage: Usage, prices: &BTreeMap<String, Price>) -> String {
    let price = match cost(&BTreeMap::from([(model.to_owned(), usage)]), prices) {
        Ok(cost) if usage.estimated => format!("~${cost:.4}"),
        Ok(cost) => format!("${cost:.4}"),
        Err(_) => "no known price".into(),
    };
    let input = usage.total() - usage.output_tokens;
    let about = if usage.estimated { "about " } else { "" };
    format!(
        "{model}: {about}{input} tokens in ({} from the cache), {} out, {price}",
        usage.cache_read_tokens, usage.output_tokens
    )
}
