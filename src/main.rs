//! The `waystation` command.

fn main() -> std::process::ExitCode {
    waystation::main()
}
