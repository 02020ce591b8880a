fn main() -> std::process::ExitCode {
    leveret::ctl::main()
}
