//! Forwards this library's `tracing` events to the host, which has a different copy of `tracing`.

use super::gate::Port;
use crate::wire::{Frame, Message};
use dsh_abi_raw::DSH_LOG;
use std::cell::Cell;
use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use tracing::field::Field;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};

static LEVEL: AtomicU64 = AtomicU64::new(2);
/// Other threads cannot tell which row they work for, and speak for the one that ran last.
static LATEST: Mutex<Option<Port>> = Mutex::new(None);

thread_local! {
    static ON_HOST_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub fn install() {
    let _ = tracing::subscriber::set_global_default(Forwarder);
}

pub fn set_level(level: u64) {
    LEVEL.store(level, Ordering::Relaxed);
}

pub fn enter(port: Port) {
    ON_HOST_THREAD.set(true);
    *LATEST.lock().unwrap_or_else(PoisonError::into_inner) = Some(port);
}

pub fn on_host_thread() -> bool {
    ON_HOST_THREAD.get()
}

fn number(level: Level) -> u64 {
    match level {
        Level::ERROR => 1,
        Level::WARN => 2,
        Level::INFO => 3,
        Level::DEBUG => 4,
        Level::TRACE => 5,
    }
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::sometimes()
    }

    fn enabled(&self, about: &Metadata<'_>) -> bool {
        about.is_event() && number(*about.level()) <= LEVEL.load(Ordering::Relaxed)
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let about = event.metadata();
        let port = *LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(port) = port {
            port.send(Frame {
                target: number(*about.level()),
                name: about.target().into(),
                message: Message::json(text),
                ..Frame::new(DSH_LOG, 0)
            });
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
