//! Reads public keys that are given on the command line, as text or in a file.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use verbatim_format::{KeyError, UserError, key_lines};

use crate::files::read_small;

/// Reads the keys of an argument that may be repeated.
pub fn read_all_keys<K: FromStr<Err = KeyError> + Clone>(given: &[String]) -> Result<Vec<K>> {
    Ok(given.iter().map(|key| read_keys(key)).collect::<Result<Vec<Vec<K>>>>()?.concat())
}

/// Reads the keys of one argument, which is a key or a file with one key a line.
pub fn read_keys<K: FromStr<Err = KeyError>>(given: &str) -> Result<Vec<K>> {
    if !Path::new(given).exists() {
        // Text with a `+` may be a private key, so no error repeats it.
        ensure!(
            given.contains('+'),
            UserError::new(
                format!("there is no file {given}"),
                "name a file of keys, or give a key as `verbatim key show` prints it"
            )
        );
        return Ok(vec![given.trim().parse().context("the key is not a file, and cannot be used as a key")?]);
    }
    let keys = key_lines(&read_small(given.as_ref())?)
        .map(|(number, line)| line.parse().with_context(|| format!("line {number} of {given} cannot be used as a key")))
        .collect::<Result<Vec<_>>>()?;
    ensure!(!keys.is_empty(), UserError::new(format!("{given} holds no key"), "`verbatim key show` prints one"));
    Ok(keys)
}
