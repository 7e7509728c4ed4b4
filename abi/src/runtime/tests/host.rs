//! A host that only delivers the frames that a test gives it, and keeps those that come back.

use crate::wire::{Frame, Message};
use crate::{Error, Result};
use dsh_abi_raw::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::Duration;

static HOST: DshHost = DshHost { size: size_of::<DshHost>(), send };
/// By token.
static INBOXES: Mutex<Vec<Sender<Frame>>> = Mutex::new(Vec::new());

unsafe extern "C" fn send(token: u64, frame: *const DshFrame) {
    // SAFETY: the ABI makes the frame valid for this call.
    let frame = unsafe { Frame::keep(&*frame) };
    // A record goes to the instance that ran last, which may be another test's.
    if frame.kind != DSH_LOG {
        let _ = INBOXES.lock().unwrap()[token as usize].send(frame);
    }
}

pub struct Row {
    table: &'static DshPlugin,
    /// Null once it is closed.
    instance: *mut c_void,
    inbox: Receiver<Frame>,
    /// The registration of each service.
    pub provided: BTreeMap<String, u64>,
}

impl Row {
    pub fn open(table: &'static DshPlugin) -> Self {
        let (sender, inbox) = channel();
        let mut inboxes = INBOXES.lock().unwrap();
        let token = inboxes.len() as u64;
        inboxes.push(sender);
        drop(inboxes);
        keep_failures_in_sight(table);
        // SAFETY: the host's table is static.
        let instance = unsafe { (table.open)(&HOST, token) };
        Self { table, instance, inbox, provided: BTreeMap::new() }
    }

    pub fn start(&mut self, config: Value) -> Result<Value> {
        self.deliver(DSH_START, 1, 0, json!({"row": "tested", "config": config}));
        let mut frames = self.sent();
        let answer = frames.pop().unwrap();
        for frame in frames.iter().filter(|frame| frame.kind == DSH_PROVIDE) {
            self.provided.insert(frame.name.text().into(), frame.id);
        }
        answer.into_result()?.decode()
    }

    pub fn call(&self, id: u64, service: &str, request: Value) {
        self.deliver(DSH_CALL, id, self.provided[service], request);
    }

    pub fn deliver(&self, kind: u32, id: u64, target: u64, json: Value) {
        self.deliver_with(kind, id, target, json, &[], &[]);
    }

    /// The JSON has no owner, and is freed as soon as the plugin returns.
    pub fn deliver_with(
        &self,
        kind: u32,
        id: u64,
        target: u64,
        json: Value,
        blobs: &[DshBytes],
        descriptors: &[i32],
    ) {
        assert!(!self.instance.is_null());
        let json = json.to_string();
        let nothing = DshBytes { data: std::ptr::null(), len: 0, owner: std::ptr::null() };
        let frame = DshFrame {
            kind,
            flags: 0,
            id,
            parent: 0,
            scope: 0,
            target,
            name: nothing,
            json: unowned(json.as_bytes()),
            grant: nothing,
            blobs: if blobs.is_empty() { std::ptr::null() } else { blobs.as_ptr() },
            blob_count: blobs.len(),
            descriptors: descriptors.as_ptr(),
            descriptor_count: descriptors.len(),
        };
        // SAFETY: the instance is open, and all that the frame points to outlives the call.
        unsafe { (self.table.deliver)(self.instance, &frame) };
    }

    /// What the plugin has sent since the last look.
    pub fn sent(&self) -> Vec<Frame> {
        self.inbox.try_iter().collect()
    }

    /// The same, as each frame's kind and id.
    pub fn kinds(&self) -> Vec<(u32, u64)> {
        self.sent().iter().map(|frame| (frame.kind, frame.id)).collect()
    }

    /// Waits for the answer to a call, and meanwhile returns each wake frame.
    pub fn answer(&self, id: u64) -> Result<Message> {
        loop {
            let frame = self.inbox.recv_timeout(Duration::from_secs(30)).unwrap();
            match frame.kind {
                DSH_WAKE => self.deliver(DSH_WAKE, 0, 0, Value::Null),
                DSH_REPLY | DSH_FAIL if frame.id == id => return frame.into_result(),
                _ => {}
            }
        }
    }

    pub fn reply(&self, id: u64) -> Value {
        self.answer(id).unwrap().decode().unwrap()
    }

    pub fn failure(&self, id: u64) -> Error {
        self.answer(id).err().unwrap()
    }

    pub fn close(&mut self) {
        let instance = std::mem::replace(&mut self.instance, std::ptr::null_mut());
        if !instance.is_null() {
            // SAFETY: the instance is open, and is not used again.
            unsafe { (self.table.close)(instance) };
        }
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        self.close();
    }
}

/// The first `open` sets a panic hook that prints nothing, and would hide why a test has failed.
fn keep_failures_in_sight(table: &DshPlugin) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let print = std::panic::take_hook();
        // SAFETY: the instance is closed once, and gets no frame.
        unsafe { (table.close)((table.open)(&HOST, 0)) };
        let record = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print(panic);
            record(panic);
        }));
    });
}

pub fn unowned(bytes: &[u8]) -> DshBytes {
    DshBytes { data: bytes.as_ptr(), len: bytes.len(), owner: std::ptr::null() }
}

/// Bytes of another allocator than the SDK's. The last reference frees them.
#[repr(C)]
pub struct Foreign {
    owner: DshOwner,
    bytes: Box<[u8]>,
}

unsafe extern "C" fn retain(owner: *const DshOwner) {
    // SAFETY: only an `Arc<Foreign>` starts with this function.
    unsafe { Arc::increment_strong_count(owner.cast::<Foreign>()) }
}

unsafe extern "C" fn release(owner: *const DshOwner) {
    // SAFETY: as for `retain`.
    unsafe { Arc::decrement_strong_count(owner.cast::<Foreign>()) }
}

impl Row {
    /// Calls with one blob, which the host lets go of at once. The result counts who still has it.
    pub fn call_with_blob(&self, id: u64, service: &str, bytes: &[u8]) -> Weak<Foreign> {
        let blob = Arc::new(Foreign { owner: DshOwner { retain, release }, bytes: bytes.into() });
        let lent = DshBytes { owner: Arc::as_ptr(&blob).cast(), ..unowned(&blob.bytes) };
        self.deliver_with(DSH_CALL, id, self.provided[service], json!(0), &[lent], &[]);
        Arc::downgrade(&blob)
    }
}
