//! A request as an adapter takes it. Its header is most of it and seldom changes, so that is parsed
//! and encoded once.

use super::{Endpoint, Wire};
use crate::message::Chunk;
use crate::models::{CallConfig, Generate, Generated, Header};
use crate::{Bytes, RawJson, Result, Service};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

/// Agents with different prompts have different headers.
const KEPT: usize = 8;

pub type Request = Generate<RawJson>;

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawGenerate(pub Request);

impl Service for RawGenerate {
    const NAME: &'static str = Generate::NAME;
    type Item = Chunk;
    type Reply = Generated;
}

/// A body up to its messages.
pub struct Opening {
    header: RawJson,
    pub config: CallConfig,
    pub bytes: Bytes,
}

#[derive(Default)]
pub struct Openings(RefCell<VecDeque<Rc<Opening>>>);

impl Openings {
    pub fn of(
        &self,
        request: &Request,
        wire: &impl Wire,
        endpoint: &Endpoint,
    ) -> Result<Rc<Opening>> {
        let mut kept = self.0.borrow_mut();
        if let Some(opening) = kept.iter().find(|it| it.header.get() == request.header.get()) {
            return Ok(opening.clone());
        }
        let header: Header = serde_json::from_str(request.header.get())?;
        let mut settings = wire.settings(&header, header.config.max_tokens.or(endpoint.max_tokens));
        endpoint.body.iter().for_each(|(key, value)| settings[key] = value.clone());
        let mut bytes = serde_json::to_vec(&settings)?;
        bytes.pop();
        wire.opening(&header, &mut bytes)?;
        let opening = Rc::new(Opening {
            header: request.header.clone(),
            config: header.config,
            bytes: bytes.into(),
        });
        kept.truncate(KEPT - 1);
        kept.push_front(opening.clone());
        Ok(opening)
    }
}
