//! What the person's keys ask of other rows. An action holds none of the chat's state while it runs,
//! so a command can even reload the chat itself.

use crate::app::App;
use crate::menu::Menu;
use crate::paint::*;
use crate::{keys, sessions};
use dsh_abi::agents::{SendMessage, Withdraw};
use dsh_abi::commands::Reply;
use dsh_abi::feed::Respond;
use dsh_abi::images::{MAX_FILE_BYTES, Prepare};
use dsh_abi::log::Queue;
use dsh_abi::message::{Block, Image, Message};
use dsh_abi::models::Choose;
use dsh_abi::{Context, Result, ResultExt, event, secrets};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Action {
    Send { text: String, pictures: Vec<Image>, queue: Queue },
    Withdraw(String),
    Command(String),
    Cancel,
    Respond(Respond),
    StoreKey { provider: String, name: String, value: String },
}

/// With the agent that it is for.
#[derive(Serialize, Deserialize)]
pub struct Perform(pub String, pub Action);

event!(Perform = "ui-chat/perform");

#[derive(Serialize, Deserialize)]
pub struct Performed {
    /// What was typed, for a command.
    typed: String,
    /// The person's messages that go back into the draft.
    returned: Vec<Message>,
    pub reply: Result<Reply>,
}

event!(Performed = "ui-chat/performed");

pub async fn perform(Perform(agent, action): Perform, ctx: Context) -> Result<()> {
    let nothing = |()| Reply::default();
    let mut returned = Vec::new();
    let mut give_back = |messages| {
        returned = messages;
        Reply::default()
    };
    let (typed, reply) = match action {
        Action::Send { text, pictures, queue } => {
            let mut message = Message::user(&text);
            message.content.extend(pictures.into_iter().map(Block::Image));
            let Err(error) = send(agent, message.clone(), queue, &ctx).await else { return Ok(()) };
            give_back(vec![message]);
            (String::new(), Err(error))
        }
        Action::Withdraw(id) => {
            let withdrawn = ctx.call(&Withdraw { agent, message: Some(id) }).await;
            (String::new(), withdrawn.map(give_back))
        }
        Action::Command(line) => {
            let reply = ctx.run_command(&agent, &line).await;
            if reply.is_ok() && line.starts_with("/model ") {
                sessions::remember_model(&agent, &ctx).await?;
            }
            (line, reply)
        }
        Action::Cancel => (String::new(), ctx.stop_agent(&agent).await.map(give_back)),
        Action::Respond(response) => (String::new(), ctx.call(&response).await.map(nothing)),
        Action::StoreKey { provider, name, value } => {
            (String::new(), store_key(&agent, &provider, name, value, &ctx).await)
        }
    };
    ctx.emit(&Performed { typed, returned, reply })
}

fn named_pictures(text: &str) -> impl Iterator<Item = &str> {
    let is_picture = |path: &&str| {
        [".png", ".jpg", ".jpeg", ".gif", ".webp"]
            .iter()
            .any(|ending| path.to_lowercase().ends_with(ending))
    };
    let named = text.split('@').skip(1).filter_map(|rest| {
        rest.strip_prefix('"')
            .map_or(rest.split_whitespace().next(), |quoted| quoted.split('"').next())
    });
    named.filter(is_picture)
}

/// A picture that is named with `@` goes along, if the model can see.
async fn send(agent: String, mut message: Message, queue: Queue, ctx: &Context) -> Result<()> {
    for path in named_pictures(&message.text()) {
        let world = ctx.as_agent(&agent).await?;
        let model = world.call(&Choose { agent: agent.clone(), ..Choose::default() }).await?;
        if let (true, Ok((file, _))) = (
            world.about_provider(&model.provider).await?.takes_images(&model.model),
            world.read_file(path, MAX_FILE_BYTES).await,
        ) {
            message.content.push(Block::Image(
                ctx.call(&Prepare { file: file.into() }).await.context(|| path)?,
            ));
        }
    }
    ctx.call(&SendMessage { agent, message, queue, wake: true }).await
}

async fn store_key(
    agent: &str,
    provider: &str,
    name: String,
    value: String,
    ctx: &Context,
) -> Result<Reply> {
    let stored = format!("{name} is stored.");
    ctx.call(&secrets::Set { name, value: Some(value) }).await?;
    if ctx.call(&Choose { agent: agent.into(), ..Choose::default() }).await?.provider == provider {
        return Ok(stored.into());
    }
    let mut models = ctx.run_command(agent, "/model").await?;
    models.choices.retain(|(_, command)| command.starts_with(&format!("/model {provider}/")));
    Ok(Reply {
        text: format!("{stored} Now choose a model: `/model {provider}/NAME` takes any."),
        ..models
    })
}

impl App {
    fn put_in_draft(&mut self, messages: Vec<Message>) {
        let mut texts = Vec::new();
        for message in messages {
            let text = message.text();
            // Those are read again when it is sent.
            if named_pictures(&text).next().is_none() {
                self.pictures.extend(message.content.into_iter().filter_map(|block| match block {
                    Block::Image(picture) => Some(picture),
                    _ => None,
                }));
            }
            texts.push(text);
        }
        let draft = self.editor.set(String::new());
        texts.extend(Some(draft).filter(|draft| !draft.is_empty()));
        self.editor.insert(&texts.join("\n"));
    }

    pub fn conclude(&mut self, Performed { typed, returned, reply }: Performed) {
        if !returned.is_empty() {
            self.put_in_draft(returned);
        }
        self.stale = true;
        let is_command = dsh_abi::commands::split(&typed).is_some();
        // A reload reports itself.
        let is_reload =
            |text: &str| text.starts_with("reloaded in ") || text.starts_with("reload rolled back");
        if is_reload(reply.as_ref().map_or_else(|error| &error.message, |reply| &reply.text)) {
            return;
        }
        if is_command {
            self.transcript.note("›", CYAN, &typed);
        }
        match reply {
            Err(error) => {
                self.transcript.note("✗", RED, &error.message);
                if self.editor.text.is_empty()
                    && error.message.starts_with("there is no command")
                    && typed.contains(' ')
                {
                    self.editor.set(typed);
                }
            }
            Ok(Reply { mut text, choices, .. }) => {
                if typed == "/help" {
                    text += &format!("\n\n{}", keys::HELP);
                }
                if !text.is_empty() {
                    let lines = safe(&text)
                        .lines()
                        .flat_map(|line| wrap(line, self.transcript.columns, "  ", "      "))
                        .collect::<Vec<_>>();
                    self.transcript.push(lines);
                }
                if !choices.is_empty() {
                    self.open(Menu::commands(choices));
                }
            }
        }
    }
}
