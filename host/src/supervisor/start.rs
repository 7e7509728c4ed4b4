//! Stages one instance, in this process or in a child.

use super::Host;
use crate::kernel::{Birth, Id, ROOT};
use crate::link::{Child, Link, Local};
use crate::loader::Library;
use dsh_abi::Result;
use dsh_abi::host::Launch;
use dsh_abi::wire::{Bytes, Start};
use serde_json::Value;
use std::cell::Cell;
use std::rc::Rc;

pub struct Recipe<'a> {
    pub row: String,
    pub library: &'a Library,
    pub config: &'a Value,
    /// Set for an instance that has a process of its own.
    pub launch: Option<Launch>,
    pub scope: Id,
    /// The place of the top-level row, and whether this is a child of it.
    pub place: (Rc<Cell<usize>>, bool),
    pub confine: Option<Vec<String>>,
    pub restriction: Bytes,
}

impl<'a> Recipe<'a> {
    pub fn top_level(
        row: &str,
        library: &'a Library,
        config: &'a Value,
        place: Rc<Cell<usize>>,
    ) -> Self {
        let row = row.into();
        let restriction = Bytes::default();
        Self {
            row,
            library,
            config,
            launch: None,
            scope: ROOT,
            place: (place, false),
            confine: None,
            restriction,
        }
    }
}

impl Host {
    pub(super) async fn stage(&self, recipe: &Recipe<'_>) -> Result<Id> {
        let is_new = self.libraries.get(recipe.library).is_none();
        if is_new {
            recipe.library.check_file()?;
            // A start only registers, so it is safe to rehearse where a crash or a hang is harmless.
            if recipe.launch.is_none() && !recipe.library.is_bundled() {
                let rehearsal = self.stage_with(recipe, Some(&Launch::default())).await?;
                self.kernel.unload(rehearsal, false).await;
            }
        }
        let instance = self.stage_with(recipe, recipe.launch.as_ref()).await?;
        // A start touches most of a library, and many rows are never called.
        self.libraries.get(recipe.library).filter(|_| is_new).inspect(|it| it.give_back_pages());
        Ok(instance)
    }

    async fn stage_with(&self, recipe: &Recipe<'_>, launch: Option<&Launch>) -> Result<Id> {
        let id = self.kernel.state().new_id();
        let start = Start {
            row: recipe.row.clone(),
            config: recipe.config.clone(),
            home: self.home.clone(),
            library: recipe.library.path.clone(),
            log_level: crate::logging::row_level(),
            prelude: None,
        };
        let link = match launch {
            Some(launch) => Link::Child(Child::spawn(id, &start, launch).await?),
            None => Link::Local(Local::open(self.libraries.load(recipe.library)?, id)),
        };
        let (place, is_child) = recipe.place.clone();
        let birth = Birth {
            id,
            link,
            library: recipe.library.clone(),
            scope: recipe.scope,
            order: (place, if is_child { id } else { 0 }),
            confine: recipe.confine.clone(),
            restriction: recipe.restriction.clone(),
            start,
        };
        self.kernel.stage(birth).await.map(|()| id)
    }
}
