use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use verbatim_format::UserError;
use verbatim_format::os::folder_of;
use verbatim_recorder::spec::{convert, preset};

use crate::exit::Exit;
use crate::output;

/// Write a working, commented spec, and the two folders that it grants
#[derive(clap::Args)]
#[command(after_help = "\
Examples: verbatim init && verbatim call verbatim.toml files.list
          verbatim init --preset claude-code && verbatim record --spec verbatim.toml
          verbatim init --from policy.yaml")]
pub struct Arguments {
    #[arg(default_value = "verbatim.toml")]
    spec: PathBuf,
    /// Write only a spec, which contains this agent in the current folder
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(preset::NAMES))]
    preset: Option<String>,
    /// Write only a spec, which grants no more than this Wassette policy or wasmCloud Workload
    #[arg(long, value_name = "FILE", conflicts_with = "preset")]
    from: Option<PathBuf>,
}

pub fn run(Arguments { spec, preset, from }: Arguments) -> Result<Exit> {
    let name = spec.display();
    if spec.symlink_metadata().is_ok() {
        bail!(UserError::new(format!("{name} exists already"), "name another file"));
    }
    let quoted = shlex::try_quote(&name.to_string())?.into_owned();
    match (preset, from) {
        (Some(preset), _) => write_preset(&spec, &quoted, &preset)?,
        (None, Some(source)) => write_converted(&spec, &quoted, &source)?,
        (None, None) => write_example(&spec, &quoted)?,
    }
    Ok(Exit::Yes)
}

fn write_example(spec: &Path, quoted: &str) -> Result<()> {
    ["notes", "out"].iter().try_for_each(|granted| create_folder(&folder_of(spec).join(granted)))?;
    write_new(spec, include_str!("init.toml"))?;
    output::note(format!(
        "Wrote {}. It grants the folders notes (read-only) and out (writable) beside it.\n\
         Try a tool:        verbatim call {quoted} files.list\n\
         Set [model], then: verbatim run {quoted} 'What is in my notes?'",
        spec.display()
    ));
    Ok(())
}

fn write_preset(spec: &Path, quoted: &str, name: &str) -> Result<()> {
    create_folder(folder_of(spec))?;
    let written = preset::write(name, &Path::new(".").canonicalize()?, &folder_of(spec).canonicalize()?, &[])?;
    write_new(spec, &written.text)?;
    written.no_sign_in.iter().for_each(|problem| output::note_labelled("warning", problem));
    output::note(format!("Wrote {}. Read what it grants, then: verbatim record --spec {quoted}", spec.display()));
    Ok(())
}

fn write_converted(spec: &Path, quoted: &str, source: &Path) -> Result<()> {
    let converted = convert::convert(source, spec)?;
    create_folder(folder_of(spec))?;
    write_new(spec, &converted.text)?;
    converted.notes.iter().for_each(|note| output::note_labelled("note", note));
    output::note(format!("Wrote {}. Read what it grants, then: verbatim call {quoted} TOOL.FUNCTION", spec.display()));
    Ok(())
}

fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    let written = std::fs::File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
