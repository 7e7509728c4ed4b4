//! What a worker, or the far end of a remote world, may send.
#![no_main]

#[path = "../../../host/src/os.rs"]
mod os;
#[path = "../../../host/src/link/socket.rs"]
mod socket;

use dsh_abi::Bytes;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bytes = Bytes::from(bytes.to_vec());
    let _ = dsh_abi::unpack::<(serde_json::Value, Vec<Bytes>)>(&bytes);
    let encoded = |bytes: Bytes| {
        let frame = socket::decode(bytes, &mut Default::default())?;
        let mut out = Vec::new();
        socket::encode(&frame, &mut out);
        let _ = frame.into_result();
        Some(Bytes::from(out))
    };
    if let Some(once) = encoded(bytes) {
        assert_eq!(encoded(once.clone()), Some(once));
    }
});
