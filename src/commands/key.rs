use anyhow::Result;
use verbatim_format::Home;

use crate::exit::Exit;
use crate::output;

/// Show the key that signs this home's journals
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim key show > recorder.pub")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the public key, making the key pair if there is none
    Show,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    match arguments.action {
        Action::Show => output::print(home.signing_key()?.public().to_string())?,
    }
    Ok(Exit::Yes)
}
