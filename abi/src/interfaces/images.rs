//! Pictures for models.

use crate::message::{Block, Image};
use crate::models::Choose;
use crate::{Bytes, Context, Error, Result, bail, code, service};
use base64::prelude::*;
use serde::{Deserialize, Serialize};

/// The largest file that is taken for a picture.
pub const MAX_FILE_BYTES: usize = 64 << 20;

/// Checks a picture, and scales it down to what every provider accepts. One that a provider refuses
/// would stay in the history, and break every later request.
#[derive(Serialize, Deserialize)]
pub struct Prepare {
    /// A PNG, JPEG, GIF or WebP file.
    pub file: Bytes,
}

service!(Prepare = "images/prepare" -> Image);

impl Context {
    /// Refuses unless the agent's model is known to take pictures. Call it in the agent's scope.
    pub async fn check_takes_images(&self, agent: &str) -> Result<()> {
        let model = self.call(&Choose { agent: agent.into(), ..Choose::default() }).await?;
        if !self.about_provider(&model.provider).await?.takes_images(&model.model) {
            bail!(code::USAGE => "{model} is not known to take images; pick another, or name it in `imageModels` of its provider's row");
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
}
