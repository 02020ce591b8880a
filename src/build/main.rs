//! Has the linker keep the code that every node runs together. The kernel maps a program in large pieces, so a node
//! would otherwise hold most of the code that it never runs.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=src/build/common.ld");
    let is = |name, value| var(name).is_ok_and(|set| set == value);
    // Not every linker takes such a script, so one that the user has chosen is left alone.
    let own_linker = var("RUSTC_LINKER").is_ok()
        || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link") || flags.contains("fuse-ld"));
    if is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") && !own_linker {
        let root = var("CARGO_MANIFEST_DIR").expect("Cargo sets it");
        println!("cargo::rustc-link-arg-bin=leveret=-T{root}/src/build/common.ld");
    }
}
