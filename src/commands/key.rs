use std::path::PathBuf;

use anyhow::{Result, bail};
use verbatim_format::{Home, UserError};

use crate::exit::Exit;
use crate::{files, keys, output};

/// Show or change the key that signs this home's journals, and the keys that it trusts
#[derive(clap::Args)]
#[command(after_help = "\
Example: verbatim key show > recorder.pub

VERBATIM_KEY (a private key) or VERBATIM_KEY_FILE (a file with one) takes the place of the home's own key.")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the public key, making the key pair if there is none
    #[command(after_help = "Example: verbatim key show > recorder.pub")]
    Show,
    /// List the keys that this home signs with, trusts or has revoked
    #[command(after_help = "Example: verbatim key list")]
    List,
    /// Trust the journals, erasures and checkpoints that another key signs
    #[command(after_help = "Example: verbatim key trust recorder.pub")]
    Trust {
        /// A key as `verbatim key show` prints it, or a file of them
        key: String,
    },
    /// Replace the signing key and print the new public key. The old one stays trusted
    #[command(after_help = "Example: verbatim key rotate > recorder.pub")]
    Rotate,
    /// Stop trusting a key, except for the journals that are in the ledger already
    #[command(after_help = "Example: verbatim key revoke old.pub --checkpoint monday.checkpoint")]
    Revoke {
        /// A key as `verbatim key show` prints it, or a file with one
        key: String,
        /// Keep trusting only what this checkpoint covers. You must have had it before the key was lost
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    match arguments.action {
        Action::Show => output::print(home.signing_key()?.public().to_string())?,
        Action::List => {
            let own = home.own_key()?;
            let trust = home.trust()?;
            for key in trust.keys().iter().chain(trust.only_revoked()) {
                let role = if own.as_ref() == Some(key) { "signing" } else { "trusted" };
                output::print(format!("{}  {key}", if trust.trusts(key) { role } else { "revoked" }))?;
            }
        }
        Action::Trust { key } => {
            for key in keys::read_keys(&key)? {
                let when = if home.trust_key(&key)? { "now" } else { "already" };
                output::note(format!("{} is {when} trusted", key.label()));
            }
        }
        Action::Rotate => {
            let (old, new) = home.rotate_key()?;
            output::print(new.to_string())?;
            output::note(match old {
                Some(old) => {
                    format!("The old key stays trusted. If someone else may have it: verbatim key revoke {old}")
                }
                None => "There was no old key. If one was lost, `verbatim key trust` its public key.".into(),
            });
        }
        Action::Revoke { key, checkpoint } => {
            let [key] = &keys::read_keys(&key)?[..] else {
                bail!(UserError::new(format!("{key} holds several keys"), "revoke one at a time"))
            };
            let checkpoint = checkpoint.map(|path| files::read_signed(&path, "a checkpoint")).transpose()?;
            let consequence = match home.revoke_key(key, checkpoint.as_ref())?.size {
                0 => "None of its journals is trusted.".into(),
                size => format!("Its journals are trusted only if sealed in the ledger's first {size} entries."),
            };
            output::note(format!("{} is revoked. {consequence}", key.label()));
        }
    }
    Ok(Exit::Yes)
}
