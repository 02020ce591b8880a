//! The control tool.

fn main() -> std::process::ExitCode {
    leveret::ctl::main(leveret::data_check::run)
}
