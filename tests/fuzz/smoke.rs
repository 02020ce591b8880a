//! Builds the fuzz targets without instrumentation, and runs each on a few inputs. With `--workspace` they use the
//! library that `tests/run` has built: `cargo test --workspace --test fuzz_targets`.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn each_target_is_built_and_runs() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = Vec::from_iter((0..8).map(|seed: usize| {
        let file = folder.path().join(seed.to_string());
        fs::write(&file, Vec::from_iter((0..seed * 40).map(|at| (seed + at * at * 37 % 251) as u8))).unwrap();
        file
    }));
    for source in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/targets")).unwrap() {
        let source = source.unwrap().path();
        let program = Path::new(env!("CARGO_BIN_EXE_frames")).with_file_name(source.file_stem().unwrap());
        assert!(program.exists(), "Cargo.toml does not list {}", source.display());
        let ended = Command::new(&program).args(&inputs).env("TMPDIR", folder.path()).output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.success() && said.matches("Executed ").count() == inputs.len(), "{said}");
    }
}
