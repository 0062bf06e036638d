fn main() -> std::process::ExitCode {
    xdpbench::cli::main()
}
