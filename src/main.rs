fn main() -> std::process::ExitCode {
    xdpbench::sys::allocator::return_freed_memory();
    xdpbench::cli::main()
}
