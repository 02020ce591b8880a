//! The readers of the log, the segments and the manifest, on the simulated disk.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| leveret::journal::recover_from_edits(input));
