//! A request as an adapter takes it. Its header is most of it and seldom changes, so that is parsed
//! and encoded once.

use super::{Endpoint, Wire};
use crate::catalogue::ModelFacts;
use crate::message::Chunk;
use crate::models::{CallConfig, Generate, Generated, Header};
use crate::{Bytes, RawJson, Result, Service};
use serde::{Deserialize, Serialize};
use serde_json::Value;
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

/// A body up to its messages, and the wire for the rest.
pub struct Opening<W> {
    header: RawJson,
    pub facts: ModelFacts,
    pub config: CallConfig,
    pub bytes: Bytes,
    /// Nothing if the row's own wire will do.
    pub wire: Option<W>,
}

pub struct Openings<W>(RefCell<VecDeque<Rc<Opening<W>>>>);

impl<W: Wire> Openings<W> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn of(&self, request: &Request, usual: &W, endpoint: &Endpoint) -> Result<Rc<Opening<W>>> {
        let mut kept = self.0.borrow_mut();
        let fits = |it: &&Rc<Opening<W>>| {
            it.header.get() == request.header.get() && it.facts == request.facts
        };
        if let Some(opening) = kept.iter().find(fits) {
            return Ok(opening.clone());
        }
        let mut header: Header = serde_json::from_str(request.header.get())?;
        // The catalogue may know that of the provider, or this session may have found it out.
        let mut facts = request.facts.clone();
        facts.quirks.strict_history |= header.config.strict_history;
        header.config.strict_history = facts.quirks.strict_history;
        let quirks = &facts.quirks;
        let special = usual.for_model(&facts);
        let wire = special.as_ref().unwrap_or(usual);
        let max_tokens = header.config.max_tokens.or(endpoint.max_tokens).or(quirks.max_tokens);
        let mut settings = wire.settings(&header, max_tokens);
        if let Value::Object(fields) = &mut settings {
            fields.extend(quirks.body.clone());
            fields.retain(|_, value| !value.is_null());
            fields.extend(endpoint.body.clone());
        }
        let mut bytes = serde_json::to_vec(&settings)?;
        // The object stays open.
        bytes.pop();
        wire.opening(&header, &mut bytes)?;
        let opening = Rc::new(Opening {
            header: request.header.clone(),
            facts: request.facts.clone(),
            config: header.config,
            bytes: bytes.into(),
            wire: special,
        });
        kept.truncate(KEPT - 1);
        kept.push_front(opening.clone());
        Ok(opening)
    }
}
