//! The functions that the host calls. No panic gets past them.

#![allow(unsafe_code, missing_docs)]

use super::instance::{Apply, Instance};
use super::{Context, config, logging};
use crate::wire::{Bytes, Frame};
use crate::{Error, Result, code};
use dsh_abi_raw::abi_stable::StableAbi;
use dsh_abi_raw::abi_stable::type_layout::TypeLayout;
use dsh_abi_raw::{DSH_ABI_MAJOR, DshFrame};
pub use dsh_abi_raw::{DshBytes, DshHost, DshPlugin};
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::RefCell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Once;

/// Exports `async fn(Context, Config) -> Result<()>` as a plugin.
///
/// - `plugin!(apply)` makes it the library's only plugin, with the name of the package.
/// - `plugin!(apply, shared)` lets the crate be linked into one library with other such crates.
/// - `plugin!(apply, shared = greet)` is for one of several plugins in a crate, and names it.
///
/// A row picks one of a library's plugins as `libtools.so#greet`.
#[macro_export]
macro_rules! plugin {
    ($apply:path) => {
        $crate::plugin!(@export $apply, env!("CARGO_PKG_NAME"), "dsh_plugin");
    };
    ($apply:path, shared) => {
        $crate::plugin!(@export $apply, env!("CARGO_PKG_NAME"), concat!("dsh_plugin_", env!("CARGO_CRATE_NAME")));
    };
    ($apply:path, shared = $name:ident) => {
        $crate::plugin!(@export $apply, stringify!($name), concat!("dsh_plugin_", stringify!($name)));
    };
    (@export $apply:path, $name:expr, $symbol:expr) => {
        const _: () = {
            use $crate::gate;

            extern "C" fn open(host: *const gate::DshHost, token: u64) -> *mut ::std::ffi::c_void {
                gate::open(host, token, $name, $apply)
            }

            extern "C" fn schema() -> gate::DshBytes {
                gate::schema($apply)
            }

            static TABLE: gate::DshPlugin = gate::table(
                concat!($name, "\0"),
                concat!(env!("CARGO_PKG_VERSION"), "\0"),
                open,
                schema,
            );

            #[unsafe(export_name = $symbol)]
            extern "C" fn dsh_plugin() -> *const gate::DshPlugin {
                &TABLE
            }
        };
    };
}

/// The plugins of a library share it, so the host checks it once.
static LAYOUT: TypeLayout = *DshPlugin::LAYOUT;

pub const fn table(
    name: &'static str,
    version: &'static str,
    open: unsafe extern "C" fn(*const DshHost, u64) -> *mut c_void,
    schema: unsafe extern "C" fn() -> DshBytes,
) -> DshPlugin {
    DshPlugin {
        abi_major: DSH_ABI_MAJOR,
        size: size_of::<DshPlugin>(),
        layout: (&raw const LAYOUT).cast(),
        name: name.as_ptr().cast(),
        version: version.as_ptr().cast(),
        schema: Some(schema),
        open,
        deliver,
        close,
    }
}

/// The way to the host for one instance. It works on any thread.
#[derive(Clone, Copy)]
pub(super) struct Port {
    send: unsafe extern "C" fn(u64, *const DshFrame),
    token: u64,
}

impl Port {
    pub fn send(self, frame: Frame) {
        // SAFETY: the frame is valid during the call, and the host checks the token.
        frame.lend(|lent| unsafe { (self.send)(self.token, lent) });
    }
}

#[expect(clippy::not_unsafe_ptr_arg_deref, reason = "only `plugin!` calls it, for the host")]
pub fn open<C: DeserializeOwned + JsonSchema + 'static>(
    host: *const DshHost,
    token: u64,
    name: &'static str,
    apply: impl AsyncFnOnce(Context, C) -> Result<()> + 'static,
) -> *mut c_void {
    static SET_UP: Once = Once::new();
    SET_UP.call_once(|| {
        record_panics();
        logging::install();
    });
    // SAFETY: the host passes its table, which is never freed.
    let port = Port { send: unsafe { (*host).send }, token };
    let apply: Apply = Box::new(|ctx, config| {
        Box::pin(async move {
            let config = crate::secrets::declare_those_in(|| config::parse(config), &ctx)?;
            apply(ctx, config).await
        })
    });
    Rc::into_raw(Instance::new(port, name, apply)).cast_mut().cast()
}

pub fn schema<C: JsonSchema>(_apply: impl AsyncFnOnce(Context, C) -> Result<()>) -> DshBytes {
    let json = contain(|| schemars::schema_for!(C).as_value().to_string()).unwrap_or_default();
    std::mem::ManuallyDrop::new(Bytes::from(json)).lend()
}

unsafe extern "C" fn deliver(instance: *mut c_void, frame: *const DshFrame) {
    // SAFETY: the host passes a pointer from `open` that it has not closed, and a valid frame.
    let (instance, frame) = unsafe {
        Rc::increment_strong_count(instance.cast::<Instance>());
        (Rc::from_raw(instance.cast::<Instance>()), Frame::keep(&*frame))
    };
    contain_and_log(|| instance.deliver(frame));
}

unsafe extern "C" fn close(instance: *mut c_void) {
    // SAFETY: the host passes a pointer from `open`, once.
    let instance = unsafe { Rc::from_raw(instance.cast::<Instance>()) };
    contain_and_log(move || instance.close());
}

thread_local! {
    static LAST_PANIC: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Each library has its own standard library, so this hook sees only the panics of its plugins.
fn record_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|at| format!(" at {at}")).unwrap_or_default();
        let payload = panic.payload();
        let said = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref().copied());
        let text = format!("panicked{place}: {}", said.unwrap_or("no message"));
        if !logging::on_host_thread() {
            tracing::error!("a thread {text}");
        }
        // Only with `RUST_BACKTRACE`. It goes to the person, and the model gets the short text.
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            tracing::error!("{text}\n{backtrace}");
        }
        let _ = LAST_PANIC.try_with(|last| last.replace(text));
    }));
}

fn last_panic() -> Error {
    Error::new(code::PANIC, LAST_PANIC.take())
}

pub(super) fn contain<T>(run: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|_| last_panic())
}

pub(super) fn contain_and_log(run: impl FnOnce()) {
    if let Err(error) = contain(run) {
        tracing::error!("{error}");
    }
}

pub(super) async fn contained<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|_| Err(last_panic()))
}
