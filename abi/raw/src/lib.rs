//! The binary interface between `dsh-host` and a plugin.
//!
//! Both sides only pass [`DshFrame`]s, one way and without waiting. The structs here are frozen for
//! the major version. The ABI grows by new frame kinds, which a receiver ignores if it does not
//! know them, and by entries after the end of a table, which its `size` announces.

#![warn(missing_docs)]

use abi_stable::StableAbi;
use std::ffi::{c_char, c_void};

pub use abi_stable;

/// Plugins load in every host with the same major version.
pub const DSH_ABI_MAJOR: u32 = 1;

/// How many items a call may send before it waits for [`DSH_CREDIT`].
pub const DSH_WINDOW: u64 = 16;

/// Starts a call. From a plugin: runs the interceptors of `name` and then its provider. `id` is
/// new, `parent` is the call being served or 0, `target` is a pin or 0, and `grant` holds
/// further restrictions, as JSON values with commas between them. To a plugin: `target` is the
/// registration to run, and `grant` is the JSON array of all restrictions. Every call is answered
/// by one [`DSH_REPLY`] or [`DSH_FAIL`].
pub const DSH_CALL: u32 = 1;
/// One item of the call `id`.
pub const DSH_ITEM: u32 = 2;
/// The result of the call or request `id`.
pub const DSH_REPLY: u32 = 3;
/// The failure of the call or request `id`: a JSON object with `code` and `message`.
pub const DSH_FAIL: u32 = 4;
/// The caller no longer wants the call, timer, wait or pin `id`. A callee still answers.
pub const DSH_CANCEL: u32 = 5;
/// The caller of `id` has consumed `target` more items.
pub const DSH_CREDIT: u32 = 6;
/// Like [`DSH_CALL`], to the rest of the waterfall that `parent` belongs to.
pub const DSH_NEXT: u32 = 7;
/// Notifies the listeners of `name`. There is no answer.
pub const DSH_EMIT: u32 = 8;
/// Like [`DSH_CALL`], to all listeners of `name` at once. The result is an array of theirs.
pub const DSH_PARALLEL: u32 = 9;
/// Like [`DSH_CALL`], to each listener of `name` in turn, until one answers other than `null`.
pub const DSH_SERIAL: u32 = 10;
/// Looks up the names in the JSON array now, for later calls that give `id` as their `target`.
pub const DSH_PIN: u32 = 11;

/// Registers `id` as the provider of `name` in `scope`. `json` describes it to those who list it.
pub const DSH_PROVIDE: u32 = 20;
/// Registers `id` as a listener of `name` in `scope`.
pub const DSH_LISTEN: u32 = 21;
/// Registers `id` as an interceptor of `name` in `scope`.
pub const DSH_INTERCEPT: u32 = 22;
/// Records `id` as an effect called `name`, which the plugin ends on [`DSH_UNDO`].
pub const DSH_EFFECT: u32 = 23;
/// From a plugin: forgets the registration or effect `id`. To a plugin: the registration `id` will
/// never be called again.
pub const DSH_RELEASE: u32 = 24;
/// While starting: the row needs the service `name`.
pub const DSH_NEED: u32 = 25;
/// While starting: the row has state, and answers [`DSH_SAVE`] and [`DSH_RESTORE`].
pub const DSH_STATEFUL: u32 = 26;

/// Asks for a reply to `id` after `target` milliseconds.
pub const DSH_TIMER: u32 = 30;
/// Asks for a reply to `id` when the frame's descriptor is readable, or with
/// [`DSH_FLAG_WRITABLE`] writable.
pub const DSH_READY: u32 = 31;
/// Comes straight back, on the host's thread.
pub const DSH_WAKE: u32 = 32;
/// A diagnostic: plain text in `json`, its source in `name`, and in `target` a level from 1
/// (error) to 5 (trace).
pub const DSH_LOG: u32 = 33;

/// Request `id`: read `config` and `row` from the JSON, and register. Calls are refused until
/// [`DSH_ACTIVATE`].
pub const DSH_START: u32 = 40;
/// The row is live, and its tasks may begin.
pub const DSH_ACTIVATE: u32 = 41;
/// Request `id`: end the effect `target`.
pub const DSH_UNDO: u32 = 42;
/// Request `id`: reply with the row's state, and leave it alone from now on.
pub const DSH_SAVE: u32 = 43;
/// Request `id`: take over the state in this frame.
pub const DSH_RESTORE: u32 = 44;
/// The reload was given up after [`DSH_SAVE`], and the state is this instance's again.
pub const DSH_RESUME: u32 = 45;

/// On a registration: its calls use the row's state. They queue during a hand-over, and are not
/// cancelled once they run.
pub const DSH_FLAG_STATEFUL: u32 = 1;
/// On a registration: a reload cancels its running calls and makes them again on the successor.
pub const DSH_FLAG_REATTACH: u32 = 2;
/// On [`DSH_NEED`]: restart the row when the service's provider is replaced.
pub const DSH_FLAG_HOLD: u32 = 4;
/// On [`DSH_READY`]: wait until the descriptor is writable.
pub const DSH_FLAG_WRITABLE: u32 = 8;
/// On [`DSH_PARALLEL`]: keep the answers' attachments, in order. Each answer numbers its own from 0,
/// so if there are any, a last blob is a JSON array with `[blobs, descriptors]` for each answer.
pub const DSH_FLAG_ATTACHMENTS: u32 = 16;

/// The head of a reference-counted allocation. Both functions may be called on any thread.
#[repr(C)]
#[derive(StableAbi)]
pub struct DshOwner {
    /// Adds a reference.
    pub retain: unsafe extern "C" fn(owner: *const DshOwner),
    /// Drops a reference. The side that allocated frees the memory with the last one.
    pub release: unsafe extern "C" fn(owner: *const DshOwner),
}

/// Immutable bytes, lent for the length of the function call that passes them.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct DshBytes {
    /// The first byte. May be null if `len` is 0. There is no terminating NUL.
    pub data: *const u8,
    /// The number of bytes.
    pub len: usize,
    /// Lets the receiver keep the bytes. If it is null, the receiver copies them.
    pub owner: *const DshOwner,
}

/// Everything that passes between host and plugin. Unused fields are zero.
#[repr(C)]
#[derive(StableAbi)]
pub struct DshFrame {
    /// What the frame means: one of the `DSH_` kinds.
    pub kind: u32,
    /// `DSH_FLAG_` bits.
    pub flags: u32,
    /// The call, request, registration or effect. Whoever starts it picks an unused id above 0.
    pub id: u64,
    /// The call on whose behalf this one is made.
    pub parent: u64,
    /// A scope. 0 is the parent's scope, or without a parent the row's.
    pub scope: u64,
    /// A second handle or a number, as the kind says.
    pub target: u64,
    /// A service, event or effect name, in UTF-8.
    pub name: DshBytes,
    /// The message. Empty means `null`.
    pub json: DshBytes,
    /// Restrictions, as JSON.
    pub grant: DshBytes,
    /// Raw bytes that the JSON refers to by index.
    pub blobs: *const DshBytes,
    /// The length of `blobs`.
    pub blob_count: usize,
    /// Descriptors that the JSON refers to by index. The receiver duplicates those that it keeps.
    pub descriptors: *const i32,
    /// The length of `descriptors`.
    pub descriptor_count: usize,
}

/// What the host offers. It stays valid until the process ends.
#[repr(C)]
#[derive(StableAbi)]
pub struct DshHost {
    /// The size of this table in bytes.
    pub size: usize,
    /// Queues a frame from the instance that was opened with `token`. May be called on any thread,
    /// at any time, and never calls back into the plugin.
    pub send: unsafe extern "C" fn(token: u64, frame: *const DshFrame),
}

/// What a plugin offers. A library exports it as `const DshPlugin *dsh_plugin(void)`. One with several
/// plugins exports such a function for each, as `dsh_plugin_NAME`, with `_` for each `-` in the name.
///
/// The host calls these functions on one thread, never two at once. They must not block or unwind.
#[repr(C)]
#[derive(StableAbi)]
pub struct DshPlugin {
    /// [`DSH_ABI_MAJOR`]. This field comes first in every version.
    pub abi_major: u32,
    /// The size of this table in bytes.
    pub size: usize,
    /// `abi_stable`'s description of this table. Null for a plugin that is not written in Rust.
    pub layout: *const c_void,
    /// The plugin's name, as a C string.
    pub name: *const c_char,
    /// The plugin's version, as a C string.
    pub version: *const c_char,
    /// Gives the JSON Schema of the config, and one reference to it if it has an owner.
    pub schema: Option<unsafe extern "C" fn() -> DshBytes>,
    /// Makes an instance for one row.
    pub open: unsafe extern "C" fn(host: *const DshHost, token: u64) -> *mut c_void,
    /// Gives a frame to an instance.
    pub deliver: unsafe extern "C" fn(instance: *mut c_void, frame: *const DshFrame),
    /// Frees an instance, which gets no more frames.
    pub close: unsafe extern "C" fn(instance: *mut c_void),
}

// SAFETY: the table is immutable, and its pointers lead to immutable statics.
unsafe impl Sync for DshPlugin {}
