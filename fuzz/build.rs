//! Gives the model check the ring's own source, with loom's atomics in place of the standard ones.

use std::path::Path;
use std::{env, fs};

const RING: &str = "../native-hook/wire/src/ring.rs";

fn main() {
    println!("cargo::rerun-if-changed={RING}");
    let mut source = fs::read_to_string(RING).expect("the ring's source is readable");
    // Each edit keeps the line numbers, by which the model names an ordering.
    for (from, to) in [
        (
            "use std::sync::atomic::AtomicU64;",
            "use crate::mapping::Word as AtomicU64;",
        ),
        ("mod tests;", "mod tests {}"),
        ("//!", "//"),
    ] {
        assert!(source.contains(from), "{RING} no longer has `{from}`");
        source = source.replace(from, to);
    }
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("ring.rs"), source).expect("OUT_DIR is writable");
}
