//! Acting on an agent for the person.

use crate::agents::{Cancel, Withdraw};
use crate::catalogue::{ListModels, ListProviders, ModelFacts};
use crate::commands::{About, Command, Reply, split};
use crate::images::Prepare;
use crate::message::{Block, Message};
use crate::models::Choose;
use crate::secrets::IsSet;
use crate::{Context, Error, Result, bail, code};
use base64::prelude::*;

impl Context {
    /// A context that reaches the world as an open agent does, under its base grant.
    pub async fn as_agent(&self, id: &str) -> Result<Self> {
        self.of_agent(id).await?.restricted(&self.log(id).state().await?.grant())
    }

    /// Stops an agent for the person, and gives the messages that they had queued for it.
    pub async fn stop_agent(&self, agent: &str) -> Result<Vec<Message>> {
        let queued = self.call(&Withdraw { agent: agent.into(), message: None }).await?;
        self.call(&Cancel::by_user(agent.into())).await.map(|()| queued)
    }

    /// The commands that this scope has, by name.
    pub async fn commands(&self) -> Result<Vec<(String, About)>> {
        let members = self.members::<Command>().await?.into_iter();
        Ok(members
            .map(|it| (it.name, serde_json::from_str(it.about.get()).unwrap_or_default()))
            .collect())
    }

    /// Runs a line that the person typed for an agent.
    pub async fn run_command(&self, agent: &str, line: &str) -> Result<Reply> {
        let (name, rest) = split(line).unwrap_or_default();
        let ctx = self.of_agent(agent).await?;
        if !ctx.commands().await?.iter().any(|(known, _)| known == name) {
            bail!(code::USAGE => "there is no command /{name}; see /help, or start with a space to send it as text");
        }
        ctx.call_member(
            name,
            &Command {
                agent: agent.into(),
                words: rest.split_whitespace().map(Into::into).collect(),
            },
        )
        .await
    }

    /// The catalogue's models whose providers have all that they need, as `PROVIDER/MODEL`.
    pub async fn usable_models(&self) -> Result<Vec<(String, ModelFacts)>> {
        let mut usable = Vec::new();
        for provider in self.call(&ListProviders {}).await? {
            if provider.missing_key.is_some() || provider.missing_variable.is_some() {
                continue;
            }
            let request = ListModels { provider: provider.name, ask_server: false };
            for (model, facts) in self.call(&request).await? {
                usable.push((format!("{}/{model}", request.provider), facts));
            }
        }
        Ok(usable)
    }

    /// Refuses unless the agent's model is known to take pictures. Call it in the agent's scope.
    pub async fn check_takes_images(&self, agent: &str) -> Result<()> {
        let model = self.call(&Choose { agent: agent.into(), ..Choose::default() }).await?;
        if self.model_facts(&model).await.images != Some(true) {
            bail!(code::USAGE => "{model} is not known to take images; pick another, or give it `images: true` under `models` of row `models`");
        }
        Ok(())
    }

    /// Checks what a client sends as a person's message: text, and pictures, which are prepared.
    pub async fn prepare_content(&self, mut blocks: Vec<Block>) -> Result<Vec<Block>> {
        for block in &mut blocks {
            match block {
                Block::Text { .. } => {}
                Block::Image(image) => {
                    let prepared = async {
                        self.call(&Prepare { file: BASE64_STANDARD.decode(&image.data)?.into() })
                            .await
                    };
                    *image = prepared.await.map_err(|error| {
                        Error::new(code::USAGE, format_args!("a picture: {error}"))
                    })?;
                }
                _ => bail!(code::USAGE => "a message has only text and pictures"),
            }
        }
        blocks.retain(|block| !matches!(block, Block::Text { text } if text.trim().is_empty()));

        Ok(blocks)
    }

    /// The name, if no secret has it.
    pub async fn missing_secret(&self, name: Option<String>) -> crate::Result<Option<String>> {
        let Some(name) = name else { return Ok(None) };
        let is_set = self.call(&IsSet { name: name.clone() }).await?;
        Ok(if is_set { None } else { Some(name) })
    }
}
