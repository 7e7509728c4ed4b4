//! A frame that owns what it carries, and its way across the boundary.

#![allow(unsafe_code)]

use super::{Bytes, Descriptor, Message};
use crate::{Error, Result, code};
use dsh_abi_raw::{DSH_FAIL, DSH_REPLY, DshFrame};
use std::os::fd::{AsRawFd, BorrowedFd};

/// See [`DshFrame`] for the fields.
#[derive(Clone, Default)]
pub struct Frame {
    pub kind: u32,
    pub flags: u32,
    pub id: u64,
    pub parent: u64,
    pub scope: u64,
    pub target: u64,
    pub name: Bytes,
    pub grant: Bytes,
    pub message: Message,
}

impl Frame {
    pub fn new(kind: u32, id: u64) -> Self {
        Self { kind, id, ..Self::default() }
    }

    pub fn answer(id: u64, result: Result<Message>) -> Self {
        match result {
            Ok(message) => Self { message, ..Self::new(DSH_REPLY, id) },
            Err(error) => {
                let message = Message::encode(&error).unwrap_or_default();
                Self { message, ..Self::new(DSH_FAIL, id) }
            }
        }
    }

    pub fn into_result(self) -> Result<Message> {
        if self.kind == DSH_REPLY {
            return Ok(self.message);
        }
        let unreadable = |_| Error::new(code::FAILED, self.message.json.text());
        Err(self.message.decode().unwrap_or_else(unreadable))
    }

    /// Runs `receive` with a raw view of this frame.
    pub fn lend<T>(&self, receive: impl FnOnce(&DshFrame) -> T) -> T {
        let blobs: Vec<_> = self.message.blobs.iter().map(Bytes::lend).collect();
        let descriptors: Vec<_> = self.message.descriptors.iter().map(|d| d.as_raw_fd()).collect();
        receive(&DshFrame {
            kind: self.kind,
            flags: self.flags,
            id: self.id,
            parent: self.parent,
            scope: self.scope,
            target: self.target,
            name: self.name.lend(),
            json: self.message.json.lend(),
            grant: self.grant.lend(),
            blobs: blobs.as_ptr(),
            blob_count: blobs.len(),
            descriptors: descriptors.as_ptr(),
            descriptor_count: descriptors.len(),
        })
    }

    /// # Safety
    /// Every pointer in `lent` must be valid as the raw ABI describes it.
    pub unsafe fn keep(lent: &DshFrame) -> Self {
        // SAFETY: the caller vouches for the pointers. Those of empty lists are not read.
        unsafe {
            let blobs = (0..lent.blob_count).map(|at| Bytes::keep(*lent.blobs.add(at)));
            // Indices must not shift, so the list ends at one that cannot be duplicated. A message
            // that refers past its end fails to decode.
            let descriptors = (0..lent.descriptor_count)
                .map(|at| *lent.descriptors.add(at))
                .take_while(|fd| *fd >= 0)
                .map_while(|fd| BorrowedFd::borrow_raw(fd).try_clone_to_owned().ok());
            Self {
                kind: lent.kind,
                flags: lent.flags,
                id: lent.id,
                parent: lent.parent,
                scope: lent.scope,
                target: lent.target,
                name: Bytes::keep(lent.name),
                grant: Bytes::keep(lent.grant),
                message: Message {
                    json: Bytes::keep(lent.json),
                    blobs: blobs.collect(),
                    descriptors: descriptors.map(Descriptor::from).collect(),
                },
            }
        }
    }
}
