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
    #[serde(rename = "Send")]
    SendMessage {
        text: String,
        pictures: Vec<Image>,
        queue: Queue,
    },
    Withdraw(String),
    Command(String),
    Cancel,
    Respond(Respond),
    StoreKey {
        provider: String,
        name: String,
        value: String,
    },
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

impl Performed {
    fn with_reply(reply: Result<Reply>) -> Self {
        Self { typed: String::new(), returned: Vec::new(), reply }
    }

    fn returning(messages: Result<Vec<Message>>) -> Self {
        match messages {
            Ok(returned) => Self { returned, ..Self::with_reply(Ok(Reply::default())) },
            Err(error) => Self::with_reply(Err(error)),
        }
    }
}

pub async fn perform(Perform(agent, action): Perform, ctx: Context) -> Result<()> {
    let performed = match action {
        Action::SendMessage { text, pictures, queue } => {
            let mut message = Message::user(&text);
            message.content.extend(pictures.into_iter().map(Block::Image));
            let Err(error) = send(agent, message.clone(), queue, &ctx).await else { return Ok(()) };
            Performed { returned: vec![message], ..Performed::with_reply(Err(error)) }
        }
        Action::Withdraw(id) => {
            Performed::returning(ctx.call(&Withdraw { agent, message: Some(id) }).await)
        }
        Action::Command(line) => {
            let reply = ctx.run_command(&agent, &line).await;
            if reply.is_ok() && line.starts_with("/model ") {
                sessions::remember_model(&agent, &ctx).await?;
            }
            Performed { typed: line, ..Performed::with_reply(reply) }
        }
        Action::Cancel => Performed::returning(ctx.stop_agent(&agent).await),
        Action::Respond(response) => match ctx.call(&response).await {
            Ok(()) => Performed::with_reply(Ok(Reply::default())),
            Err(error) => Performed::with_reply(Err(error)),
        },
        Action::StoreKey { provider, name, value } => {
            Performed::with_reply(store_key(&agent, &provider, name, value, &ctx).await)
        }
    };
    ctx.emit(&performed)
}

fn named_pictures(text: &str) -> impl Iterator<Item = &str> {
    text.split('@').skip(1).filter_map(leading_path).filter(|path| is_picture(path))
}

/// What is in quotes, or else the first word.
fn leading_path(text: &str) -> Option<&str> {
    match text.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => text.split_whitespace().next(),
    }
}

fn is_picture(path: &str) -> bool {
    let path = path.to_lowercase();
    [".png", ".jpg", ".jpeg", ".gif", ".webp"].iter().any(|ending| path.ends_with(ending))
}

/// A picture that is named with `@` goes along, if the model can see.
async fn send(agent: String, mut message: Message, queue: Queue, ctx: &Context) -> Result<()> {
    for path in named_pictures(&message.text()) {
        let world = ctx.as_agent(&agent).await?;
        let model = world.call(&Choose { agent: agent.clone(), ..Choose::default() }).await?;
        let takes_images = world.model_facts(&model).await.images == Some(true);
        let read = world.read_file(path, MAX_FILE_BYTES).await;
        if takes_images && let Ok((file, _)) = read {
            let image = ctx.call(&Prepare { file: file.into() }).await.context(|| path)?;
            message.content.push(Block::Image(image));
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
                for block in message.content {
                    if let Block::Image(picture) = block {
                        self.pictures.push(picture);
                    }
                }
            }
            texts.push(text);
        }
        let draft = self.editor.set(String::new());
        if !draft.is_empty() {
            texts.push(draft);
        }
        self.editor.insert(&texts.join("\n"));
    }

    pub fn conclude(&mut self, Performed { typed, returned, reply }: Performed) {
        if !returned.is_empty() {
            self.put_in_draft(returned);
        }
        self.stale = true;
        let text = match &reply {
            Ok(reply) => &reply.text,
            Err(error) => &error.message,
        };
        // A reload reports itself.
        if text.starts_with("reloaded in ") || text.starts_with("reload rolled back") {
            return;
        }
        if dsh_abi::commands::split(&typed).is_some() {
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
                for line in safe(&text).lines() {
                    self.transcript.push(wrap(line, self.transcript.columns, "  ", "      "));
                }
                if !choices.is_empty() {
                    self.open(Menu::commands(choices));
                }
            }
        }
    }
}
