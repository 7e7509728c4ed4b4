//! A stored log, damaged in any way. What a cut leaves must be whole lines from its start.
#![no_main]

#[path = "../../../plugins/store/jsonl/src/frames.rs"]
mod frames;

fn read(stored: &[u8]) -> dsh_abi::Result<Vec<u8>> {
    frames::Lines::of(frames::split(stored)?.readable)?.all()
}

libfuzzer_sys::fuzz_target!(|input: (u16, u8, &[u8])| {
    let (place, byte, bytes) = input;
    let _ = (read(bytes), frames::tail(bytes, place.into()), frames::salvage(bytes));

    let lines = [bytes, b"\n"].concat();
    let first = frames::sealed(b"header\n").unwrap();
    let second = frames::sealed(&lines).unwrap();
    let mut stored = [first, second].concat();
    let whole = [b"header\n", &*lines].concat();
    assert_eq!(read(&stored).unwrap(), whole);
    let place = usize::from(place) % stored.len();
    if let Ok(left) = read(&stored[..place]) {
        assert!(whole.starts_with(&left) && left.last().is_none_or(|last| *last == b'\n'));
    }
    stored[place] ^= byte;
    let _ = (read(&stored), frames::salvage(&stored));
});
