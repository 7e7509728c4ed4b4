//! Stages one instance, in this process or in a child.

use super::Host;
use crate::kernel::{Id, NewInstance, ROOT};
use crate::link::{Child, Link, Local};
use crate::loader::Library;
use dsh_abi::Result;
use dsh_abi::host::Launch;
use dsh_abi::wire::{Bytes, Start};
use serde_json::Value;
use std::cell::Cell;
use std::rc::Rc;

pub struct StartOptions<'a> {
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

impl<'a> StartOptions<'a> {
    pub fn top_level(
        row: &str,
        library: &'a Library,
        config: &'a Value,
        place: Rc<Cell<usize>>,
    ) -> Self {
        Self {
            row: row.into(),
            library,
            config,
            launch: None,
            scope: ROOT,
            place: (place, false),
            confine: None,
            restriction: Bytes::default(),
        }
    }
}

impl Host {
    pub(super) async fn stage(&self, options: &StartOptions<'_>) -> Result<Id> {
        let is_loaded = self.libraries.has(options.library);
        if !is_loaded {
            options.library.check_file()?;
        }
        // A start only registers, so it is safe to rehearse where a crash or a hang is harmless.
        let plugin = (options.library.hash.clone(), options.library.member.clone());
        if options.launch.is_none()
            && !options.library.is_bundled()
            && !self.rehearsed.borrow().contains(&plugin)
        {
            let rehearsal = self.stage_with(options, Some(&Launch::default())).await?;
            self.kernel.unload(rehearsal, false).await;
            self.rehearsed.borrow_mut().insert(plugin);
        }
        self.stage_with(options, options.launch.as_ref()).await
    }

    async fn stage_with(&self, options: &StartOptions<'_>, launch: Option<&Launch>) -> Result<Id> {
        let id = self.kernel.state().new_id();
        let start = Start {
            row: options.row.clone(),
            config: options.config.clone(),
            home: self.home.clone(),
            library: options.library.path.clone(),
            log_level: crate::logging::row_level(),
            prelude: None,
        };
        let link: Box<dyn Link> = match launch {
            Some(launch) => Box::new(Child::spawn(id, options.library, launch).await?),
            None => Box::new(Local::open(self.libraries.load(options.library)?, id)),
        };
        let (place, is_child) = options.place.clone();
        let new = NewInstance {
            id,
            link,
            library: options.library.clone(),
            scope: options.scope,
            order: (place, if is_child { id } else { 0 }),
            confine: options.confine.clone(),
            restriction: options.restriction.clone(),
            start,
        };
        self.kernel.stage(new).await.map(|()| id)
    }
}
