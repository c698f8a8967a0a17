use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use verbatim_format::UserError;
use verbatim_format::os::folder_of;

use crate::exit::Exit;
use crate::output;

/// Write a working, commented spec, and the two folders that it grants
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim init && verbatim call verbatim.toml files.list")]
pub struct Arguments {
    #[arg(default_value = "verbatim.toml")]
    spec: PathBuf,
}

pub fn run(Arguments { spec }: Arguments) -> Result<Exit> {
    let folder = folder_of(&spec);
    let name = spec.display();
    if spec.symlink_metadata().is_ok() {
        bail!(UserError::new(format!("{name} exists already"), "name another file"));
    }
    for path in ["notes", "out"].map(|granted| folder.join(granted)) {
        std::fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
    }
    let written = std::fs::File::create_new(&spec).and_then(|mut file| file.write_all(include_bytes!("init.toml")));
    written.with_context(|| format!("cannot write {name}"))?;
    let quoted = shlex::try_quote(&name.to_string())?.into_owned();
    output::note(format!(
        "Wrote {name}. It grants the folders notes (read-only) and out (writable) beside it.\n\
         Try a tool:        verbatim call {quoted} files.list\n\
         Set [model], then: verbatim run {quoted} 'What is in my notes?'"
    ));
    Ok(Exit::Yes)
}
