//! Any file as a profile and as a patch. What composes must dump as a layer that gives the same rows.
#![no_main]

#[path = "../../../host/src/bundle.rs"]
mod bundle;
#[path = "../../../host/src/home.rs"]
mod home;
#[path = "../../../host/src/layers/mod.rs"]
mod layers;
#[path = "../../../host/src/os.rs"]
mod os;
#[path = "../../../host/src/suggest.rs"]
mod suggest;

use bundle::{Bundle, Embedded};
use std::path::Path;

const BASE: Embedded = Embedded { name: "base", hash: "", size: ROWS.len(), bytes: ROWS };
const ROWS: &[u8] = b"- insert: [{id: loop, name: loop-react}]";
const BUNDLE: Bundle = Bundle { libraries: &[], plugins: &[], profiles: &[BASE], sources: &[] };

fn compose(profile: &str, patches: &[&str], bytes: &[u8]) -> dsh_abi::Result<Vec<layers::Row>> {
    let patches = patches.iter().map(Into::into).collect();
    let sources = layers::Sources { profile: profile.into(), patches, ..Default::default() };
    let mut read = |path: &Path| Ok((path == Path::new("/own.yml")).then(|| bytes.into()));
    layers::compose(&sources, &BUNDLE, Path::new("/home"), &mut read)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let plain = |rows: &[layers::Row]| -> Vec<_> {
        let config = |row: &layers::Row| row.config.clone().map(|it| it.value);
        rows.iter().map(|row| (row.id.value.clone(), row.plugin(), config(row))).collect()
    };
    for rows in [compose("/own.yml", &[], bytes), compose("base", &["/own.yml"], bytes)]
        .into_iter()
        .flatten()
    {
        rows.iter()
            .flat_map(|row| &row.config)
            .for_each(|it| _ = layers::expand(&it.value, &it.origin));
        let dumped = layers::dump(&rows).unwrap();
        assert_eq!(
            plain(&compose("/own.yml", &[], dumped.as_bytes()).expect(&dumped)),
            plain(&rows)
        );
    }
});
