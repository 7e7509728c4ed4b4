//! A model's stream, on each wire. Where it is split must make no difference.
#![no_main]

#[path = "../../../plugins/model/anthropic/src/decode.rs"]
mod anthropic;
#[path = "../../../plugins/model/openai/src/chat/mod.rs"]
mod chat;
#[path = "../../../plugins/model/openai/src/config.rs"]
mod config;
#[path = "../../../plugins/model/openai/src/responses/mod.rs"]
mod responses;
#[path = "../../../abi/src/kits/adapter/sse.rs"]
mod sse;
#[path = "../../../plugins/model/openai/src/usage.rs"]
mod usage;

use dsh_abi::adapter::{Decoded, Decoder, Wire};
use dsh_abi::{Result, bail, models};

fn events(pieces: &[&[u8]]) -> Vec<Vec<u8>> {
    let mut splitter = sse::Events::default();
    let mut found = Vec::new();
    for piece in pieces.iter().copied().map(Some).chain([None]) {
        let keep = |event: &[u8]| {
            found.push(event.to_vec());
            Ok(())
        };
        splitter.feed(piece, keep).unwrap();
    }
    found
}

fn decode(mut decoder: impl Decoder, events: &[Vec<u8>]) {
    let mut reply = Decoded::default();
    events.iter().for_each(|event| _ = decoder.accept(&String::from_utf8_lossy(event), &mut reply));
    decoder.replay_state();
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = events(&[bytes]);
    assert_eq!(whole, events(&bytes.chunks(bytes.len() % 23 + 1).collect::<Vec<_>>()));
    decode(<chat::Chat as Wire>::Decoder::default(), &whole);
    decode(<responses::Responses as Wire>::Decoder::default(), &whole);
    decode(anthropic::Events::default(), &whole);
});
