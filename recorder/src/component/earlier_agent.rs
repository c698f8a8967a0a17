//! Lets a session that an earlier release's `builtin:agent` began go on with that agent.

use anyhow::Result;
use verbatim_format::{Component, Digest, Journal, ReadError};

use super::builtin::{BUILTINS, name_of};
use super::engine::Engine;
use super::workload::Workload;

impl Workload {
    /// If the harness is `builtin:agent` and `recorded` is an earlier build of it, runs that build in its place, since
    /// another one might not repeat the recorded calls. The code is known by its digest, so the journal cannot choose it.
    /// Returns whether the harness was replaced.
    pub fn keep_earlier_agent(&mut self, journal: &Journal, recorded: &Component, engine: &Engine) -> Result<bool> {
        let agent = &BUILTINS[0];
        let current = Digest::of(agent.code);
        let is_earlier =
            recorded.digest.is_some_and(|digest| digest != current && name_of(&digest) == Some(agent.name));
        let harness = self.harness.as_mut().filter(|harness| is_earlier && harness.program.digest == current);
        let Some(harness) = harness else { return Ok(false) };
        let code = match journal.read_code(recorded) {
            Err(ReadError::Erased) => None,
            code => code?,
        };
        let Some(code) = code else { return Ok(false) };
        harness.program = engine.load(&harness.name, &code)?;
        harness.code = code.into();
        Ok(true)
    }
}
