//! Drives a plugin through its table, in this process. CI also runs these under AddressSanitizer.

#![allow(unsafe_code)]

mod host;
mod plugin;

use crate::wire::Frame;
use crate::{Bytes, code};
use dsh_abi_raw::*;
use host::{Row, unowned};
use serde_json::{Value, json};
use std::ffi::CStr;
use std::io::Read;
use std::os::fd::AsRawFd;

fn live_row() -> Row {
    let mut row = Row::open(plugin::table());
    row.start(json!({})).unwrap();
    row.deliver(DSH_ACTIVATE, 0, 0, Value::Null);
    row.sent();
    row
}

fn only(mut frames: Vec<Frame>, kind: u32) -> Frame {
    assert_eq!(frames.iter().map(|frame| frame.kind).collect::<Vec<_>>(), [kind]);
    frames.remove(0)
}

fn bytes_of(row: &Row, id: u64) -> Bytes {
    row.answer(id).unwrap().decode().unwrap()
}

#[test]
fn the_table_names_the_plugin_and_gives_away_its_schema() {
    let table = plugin::table();
    assert_eq!((table.abi_major, table.size), (DSH_ABI_MAJOR, size_of::<DshPlugin>()));
    // SAFETY: the name is a C string, and the schema comes with one reference.
    let (name, schema) = unsafe {
        let given = table.schema.unwrap()();
        let schema = Bytes::keep(given);
        ((*given.owner).release)(given.owner);
        (CStr::from_ptr(table.name), schema)
    };
    assert_eq!(name, c"tested");
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    assert_eq!(schema["properties"]["start"]["type"], "string");
}

#[test]
fn a_start_only_registers_and_tasks_wait_until_the_row_is_live() {
    let mut row = Row::open(plugin::table());
    row.deliver(DSH_START, 1, 0, json!({"config": {}}));
    let mut kinds: Vec<_> = row.sent().iter().map(|frame| frame.kind).collect();
    kinds.dedup();
    assert_eq!(kinds, [DSH_EFFECT, DSH_PROVIDE, DSH_REPLY]);
    row.deliver(DSH_ACTIVATE, 0, 0, Value::Null);
    let frames = row.sent();
    assert_eq!((frames[0].kind, &*frames[0].name), (DSH_EMIT, &b"live"[..]));
    assert_eq!(row.start(json!({})).unwrap_err().message, "the row was started twice");
}

#[test]
fn a_start_that_goes_wrong_is_answered_with_its_cause() {
    for (config, code) in [
        (json!({"start": "fail"}), code::FAILED),
        (json!({"start": "panic"}), code::PANIC),
        (json!({"start": 1}), code::BAD_CONFIG),
    ] {
        assert_eq!(Row::open(plugin::table()).start(config).unwrap_err().code, code);
    }
}

#[test]
fn a_bad_call_fails_and_an_unknown_frame_is_ignored() {
    let row = live_row();
    row.call(2, "count", json!("three"));
    assert_eq!(row.failure(2).code, code::BAD_MESSAGE);
    row.call(3, "tail", json!(0));
    assert!(row.failure(3).message.contains("no blob 0"));
    row.deliver(DSH_RELEASE, row.provided["count"], 0, Value::Null);
    row.call(4, "count", json!(1));
    assert_eq!(row.failure(4).code, code::NO_SERVICE);
    for kind in [999, DSH_ITEM, DSH_REPLY, DSH_CANCEL, DSH_CREDIT] {
        row.deliver(kind, 77, 1, Value::Null);
    }
    assert_eq!(row.kinds(), []);
}

#[test]
fn items_stop_at_the_window_and_go_on_with_credit() {
    let row = live_row();
    row.call(2, "count", json!(DSH_WINDOW + 5));
    let numbers: Vec<u64> = row.sent().iter().map(|item| item.message.decode().unwrap()).collect();
    assert_eq!(numbers, Vec::from_iter(0..DSH_WINDOW));
    row.deliver(DSH_CREDIT, 2, 3, Value::Null);
    assert_eq!(row.kinds(), [(DSH_ITEM, 2); 3]);
    row.deliver(DSH_CREDIT, 2, u64::MAX, Value::Null);
    assert_eq!(row.kinds(), [(DSH_ITEM, 2), (DSH_ITEM, 2), (DSH_REPLY, 2)]);
}

#[test]
fn a_caller_gives_credit_for_what_it_has_read() {
    let row = live_row();
    row.call(2, "sum", json!(DSH_WINDOW));
    let inner = only(row.sent(), DSH_CALL);
    assert_eq!((inner.parent, &*inner.name), (2, &b"count"[..]));
    for number in 0..DSH_WINDOW {
        row.deliver(DSH_ITEM, inner.id, 0, json!(number));
    }
    let credits: Vec<_> = row.sent().iter().map(|it| (it.kind, it.id, it.target)).collect();
    assert_eq!(credits, [(DSH_CREDIT, inner.id, DSH_WINDOW / 2); 2]);
    row.deliver(DSH_REPLY, inner.id, 0, Value::Null);
    assert_eq!(row.reply(2), (0..DSH_WINDOW).sum::<u64>());
}

#[test]
fn cancelling_drops_the_future_and_its_calls_and_answers_once() {
    let row = live_row();
    let blob = row.call_with_blob(2, "hold", b"held");
    assert!(blob.strong_count() > 0);
    row.deliver(DSH_CANCEL, 2, 0, Value::Null);
    assert_eq!(row.failure(2).code, code::ABORTED);
    assert_eq!(blob.strong_count(), 0);

    row.call(3, "sum", json!(1));
    let inner = only(row.sent(), DSH_CALL);
    row.deliver(DSH_CANCEL, 3, 0, Value::Null);
    assert_eq!(row.kinds(), [(DSH_CANCEL, inner.id), (DSH_FAIL, 3)]);
    row.deliver(DSH_CANCEL, 3, 0, Value::Null);
    row.deliver(DSH_REPLY, inner.id, 0, Value::Null);
    assert_eq!(row.kinds(), []);
}

#[test]
fn a_panic_fails_its_call_alone_also_when_it_comes_from_a_drop() {
    let row = live_row();
    row.call(2, "sum", json!(0));
    let inner = only(row.sent(), DSH_CALL);
    let blob = row.call_with_blob(3, "panic", b"out of ideas");
    let error = row.failure(3);
    assert_eq!(error.code, code::PANIC);
    assert!(error.message.contains("plugin.rs:") && error.message.ends_with("out of ideas"));
    assert_eq!(blob.strong_count(), 0);

    row.call_with_blob(4, "hold", b"panic");
    row.deliver(DSH_CANCEL, 4, 0, Value::Null);
    assert_eq!(row.failure(4).code, code::ABORTED);
    row.deliver(DSH_REPLY, inner.id, 0, Value::Null);
    assert_eq!(row.reply(2), 0);
}

#[test]
fn a_task_that_is_always_ready_lets_the_host_and_other_calls_go_on() {
    let row = live_row();
    row.call(2, "spin", json!(1000));
    assert_eq!(row.kinds(), [(DSH_WAKE, 0)]);
    row.call(3, "count", json!(0));
    assert_eq!(row.kinds(), [(DSH_REPLY, 3), (DSH_WAKE, 0)]);
    row.deliver(DSH_WAKE, 0, 0, Value::Null);
    assert_eq!(row.reply(2), Value::Null);
}

#[test]
fn a_blob_is_shared_uncopied_and_outlives_the_instance_on_other_threads() {
    let mut row = live_row();
    let blob = row.call_with_blob(2, "tail", b"-shared");
    let tail = bytes_of(&row, 2);
    row.close();
    assert_eq!(blob.strong_count(), 1);
    std::thread::scope(|threads| {
        for _ in 0..4 {
            let own = tail.clone();
            threads.spawn(move || {
                for _ in 0..1000 {
                    assert_eq!(&*own.slice(1..6), b"hared");
                }
            });
        }
        drop(tail);
    });
    assert_eq!(blob.strong_count(), 0);
}

#[test]
fn a_blob_without_an_owner_is_copied() {
    let row = live_row();
    let mut lent = b"first".to_vec();
    row.deliver_with(DSH_CALL, 2, row.provided["swap"], json!(0), &[unowned(&lent)], &[]);
    lent.fill(0);
    drop(lent);
    row.call_with_blob(3, "swap", b"second");
    assert_eq!(&*bytes_of(&row, 3), b"first");
}

#[test]
fn another_thread_takes_a_blob_and_wakes_the_call() {
    let mut row = live_row();
    let blob = row.call_with_blob(2, "reverse", b"abc");
    let reversed = bytes_of(&row, 2);
    assert_eq!(blob.strong_count(), 0);
    row.close();
    assert_eq!(std::thread::spawn(move || reversed.to_vec()).join().unwrap(), b"cba");
}

#[test]
fn a_descriptor_is_duplicated_and_closed_with_its_call() {
    let row = live_row();
    let (mut source, sink) = std::io::pipe().unwrap();
    row.deliver_with(DSH_CALL, 2, row.provided["write-later"], json!(0), &[], &[sink.as_raw_fd()]);
    drop(sink);
    let timer = only(row.sent(), DSH_TIMER);
    assert_eq!(timer.target, 7);
    row.deliver(DSH_REPLY, timer.id, 0, Value::Null);
    assert_eq!(row.reply(2), Value::Null);
    let mut written = String::new();
    source.read_to_string(&mut written).unwrap();
    assert_eq!(written, "later");

    row.deliver_with(DSH_CALL, 3, row.provided["write-later"], json!(0), &[], &[-1]);
    assert!(row.failure(3).message.contains("a descriptor did not arrive"));
}

#[test]
fn closing_frees_what_handlers_and_calls_hold_past_a_panic() {
    let mut row = live_row();
    let blobs = [
        row.call_with_blob(2, "swap", b"kept"),
        row.call_with_blob(3, "hold", b"held"),
        row.call_with_blob(4, "hold", b"panic"),
        row.call_with_blob(5, "hold", b"held too"),
    ];
    row.call(6, "count", json!(DSH_WINDOW + 1));
    row.call(7, "sum", json!(1));
    assert!(blobs.iter().all(|blob| blob.strong_count() > 0));
    row.close();
    assert_eq!(blobs.map(|blob| blob.strong_count()), [0; 4]);
}
