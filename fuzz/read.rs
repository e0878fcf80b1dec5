//! One program for all the fuzz targets, so that the crates are built and linked once. `READER` names the target.

#![no_main]

use std::sync::LazyLock;

static READER: LazyLock<fn(&[u8]) -> bool> =
    LazyLock::new(|| jobtile_fuzz::named(&std::env::var("READER").expect("READER names a reader")));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    READER(bytes);
});
