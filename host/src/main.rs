//! The `berth` command. The library beside it holds all of the host.

fn main() -> std::process::ExitCode {
    berth_host::cli::main()
}
