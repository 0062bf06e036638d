//! Writes the man pages and the shell completions under a package's `usr/share`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use xdpbench::cli::Command;

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("give the folder to write to")?);
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(Command::command(), pages)?;
    for (shell, folder, name) in [
        (Shell::Bash, "bash-completion/completions", "xdpbench"),
        (Shell::Zsh, "zsh/vendor-completions", "_xdpbench"),
        (Shell::Fish, "fish/vendor_completions.d", "xdpbench.fish"),
    ] {
        fs::create_dir_all(share.join(folder))?;
        let mut file = fs::File::create(share.join(folder).join(name))?;
        clap_complete::generate(shell, &mut Command::command(), "xdpbench", &mut file);
    }
    Ok(())
}
