//! The argument of every command that goes live, by which a policy is named.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use verbatim_format::UserError;
use verbatim_recorder::Spec;
use verbatim_recorder::approvals::Consent;
use verbatim_recorder::spec::policy::Policies;

const VARIABLE: &str = "VERBATIM_POLICY";

#[derive(clap::Args, Default)]
pub struct PolicyArguments {
    /// Refuse a spec that asks for more than this one grants. The policy in VERBATIM_POLICY applies as well
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
}

impl PolicyArguments {
    /// The flag adds to the variable, so that it is no way round a policy that was set for the whole machine.
    pub fn policies(&self) -> Result<Policies> {
        let variable = std::env::var_os(VARIABLE).map(PathBuf::from);
        // A setting that CI failed to fill in looks like this, and must not turn admission off.
        ensure!(
            variable.as_ref().is_none_or(|path| !path.as_os_str().is_empty()),
            UserError::new(format!("{VARIABLE} is set but empty"), "name a policy in it, or unset it")
        );
        Policies::at(variable.iter().chain(&self.policy))
    }

    /// Refuses a spec or an `--approve` that a policy does not allow. The spec then protects each policy's file as it
    /// does its own, so `check_process` lists them.
    pub fn admit(&self, spec: &mut Spec, consents: &[Consent]) -> Result<()> {
        self.policies()?.admit(spec, consents)
    }

    /// Fails under a policy, for a command that only observes.
    pub fn refuse_observed(&self, next_step: &str) -> Result<()> {
        let cause = "a policy applies, and this command would only observe a program and enforce no grants";
        ensure!(self.policies()?.is_empty(), UserError::new(cause, next_step));
        Ok(())
    }
}
