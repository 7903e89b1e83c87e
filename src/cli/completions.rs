//! `lakefeed completions` prints a shell's completion script.

use std::io::{self, Write};

use clap::CommandFactory;

/// Print a shell's completion script
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed completions bash > ~/.local/share/bash-completion/completions/lakefeed
  lakefeed completions zsh > ~/.zfunc/_lakefeed")]
pub(crate) struct Args {
    shell: clap_complete::Shell,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut super::Cli::command(),
        "lakefeed",
        &mut script,
    );
    Ok(io::stdout().write_all(&script)?)
}
