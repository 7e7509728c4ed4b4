//! Bytes that any library can keep without copying, and that only their allocator frees.

#![allow(unsafe_code)]

use dsh_abi_raw::{DshBytes, DshOwner};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::sync::Arc;

/// Immutable, reference-counted bytes. In a message they travel beside the JSON, uncopied.
pub struct Bytes(DshBytes);

// SAFETY: the bytes are immutable, and the ABI lets owners be counted on any thread.
unsafe impl Send for Bytes {}
// SAFETY: as for `Send`.
unsafe impl Sync for Bytes {}

#[repr(C)]
struct Allocation {
    owner: DshOwner,
    bytes: Vec<u8>,
}

unsafe extern "C" fn retain(owner: *const DshOwner) {
    // SAFETY: this function is only stored at the start of an `Arc<Allocation>`.
    unsafe { Arc::increment_strong_count(owner.cast::<Allocation>()) }
}

unsafe extern "C" fn release(owner: *const DshOwner) {
    // SAFETY: as for `retain`, and the caller gives up one reference.
    unsafe { Arc::decrement_strong_count(owner.cast::<Allocation>()) }
}

extern "C" fn uncounted(_: *const DshOwner) {}

/// Libraries are never closed, so their statics outlive every holder.
static FOREVER: DshOwner = DshOwner { retain: uncounted, release: uncounted };

/// Valid text, which nearly all is, passes a plain check several times faster than the lossy one.
pub fn lossy_text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into)
}

impl Bytes {
    /// Wraps a constant, without allocating.
    pub fn from_static(bytes: &'static [u8]) -> Self {
        Self(DshBytes { data: bytes.as_ptr(), len: bytes.len(), owner: &FOREVER })
    }

    /// A part of these bytes, which shares their allocation.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let part = &self[range];
        let mut shared = self.clone();
        shared.0.data = part.as_ptr();
        shared.0.len = part.len();
        shared
    }

    /// The bytes as text, with replacement characters where they are not UTF-8.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        lossy_text(self)
    }

    #[doc(hidden)]
    pub fn lend(&self) -> DshBytes {
        self.0
    }

    /// # Safety
    /// `lent` must describe readable bytes, and its owner must be null or keep them alive.
    #[doc(hidden)]
    pub unsafe fn keep(lent: DshBytes) -> Self {
        if lent.len == 0 {
            return Self::default();
        }
        // SAFETY: the caller vouches for the bytes and the owner.
        unsafe {
            if lent.owner.is_null() {
                return std::slice::from_raw_parts(lent.data, lent.len).to_vec().into();
            }
            ((*lent.owner).retain)(lent.owner);
        }
        Self(lent)
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        let data = bytes.as_ptr();
        let len = bytes.len();
        let allocation = Arc::new(Allocation { owner: DshOwner { retain, release }, bytes });
        Self(DshBytes { data, len, owner: Arc::into_raw(allocation).cast() })
    }
}

impl From<String> for Bytes {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&'static str> for Bytes {
    fn from(text: &'static str) -> Self {
        Self::from_static(text.as_bytes())
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::from_static(&[])
    }
}

impl Clone for Bytes {
    fn clone(&self) -> Self {
        // SAFETY: every constructor sets an owner, and `self` holds a reference to it.
        unsafe { ((*self.0.owner).retain)(self.0.owner) };
        Self(self.0)
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        // SAFETY: gives up the one reference that `self` holds.
        unsafe { ((*self.0.owner).release)(self.0.owner) }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `data` is never null here, and the owner keeps it alive.
        unsafe { std::slice::from_raw_parts(self.0.data, self.0.len) }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::borrow::Borrow<[u8]> for Bytes {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Bytes {}

impl Hash for Bytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text(), out)
    }
}
