//! What to do on a machine that does not allow a sandbox.

use verbatim_format::UserError;
use verbatim_isolation::{Error, Obstacle};

/// A kind of machine that forbids namespaces by default, and the step that allows them there.
#[derive(serde::Serialize)]
pub struct Remedy {
    /// The kind of machine.
    pub machine: &'static str,
    /// What to do, in one or more lines.
    pub step: String,
    #[serde(skip)]
    obstacle: Obstacle,
}

/// The remedies, with those first that fit the obstacle which was met.
pub fn remedies(obstacle: Obstacle) -> Vec<Remedy> {
    let program = std::env::current_exe().unwrap_or("/usr/local/bin/verbatim".into());
    let profile = format!("abi <abi/4.0>, profile verbatim \"{}\" flags=(unconfined) {{ userns, }}", program.display());
    let remedy = |machine, obstacle, step: &str| Remedy { machine, step: step.into(), obstacle };
    let mut remedies = vec![
        remedy(
            "Ubuntu 24.04 and later",
            Obstacle::AppArmor,
            &format!(
                "echo '{profile}' | sudo tee /etc/apparmor.d/verbatim\nsudo apparmor_parser --replace /etc/apparmor.d/verbatim"
            ),
        ),
        remedy(
            "GitHub Actions",
            Obstacle::AppArmor,
            "- run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0",
        ),
        remedy(
            "Docker",
            Obstacle::Container,
            "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined \\\n  \
             --security-opt systempaths=unconfined ...",
        ),
        remedy(
            "A Kubernetes pod",
            Obstacle::Container,
            "set `hostUsers: false` in the pod's spec, and in the container's securityContext\n\
             {procMount: Unmasked, seccompProfile: {type: Unconfined}, appArmorProfile: {type: Unconfined}}",
        ),
        remedy(
            "A machine with user namespaces turned off",
            Obstacle::Disabled,
            "sudo sysctl --ignore --write user.max_user_namespaces=15000 kernel.unprivileged_userns_clone=1",
        ),
    ];
    let special = match obstacle {
        Obstacle::OldKernel => Some(remedy("This kernel", Obstacle::OldKernel, "use Linux 5.12 or later")),
        Obstacle::ListenerTaken => Some(remedy(
            "This environment",
            Obstacle::ListenerTaken,
            "run outside the supervisor that holds the one seccomp listener, such as another `verbatim record`",
        )),
        Obstacle::AppArmor | Obstacle::Container | Obstacle::Disabled | Obstacle::Unknown => None,
    };
    remedies.extend(special);
    remedies.sort_by_key(|remedy| remedy.obstacle != obstacle);
    remedies
}

/// The remedies as text for a terminal.
pub fn describe(remedies: &[Remedy]) -> String {
    let describe = |remedy: &Remedy| format!("{}:\n  {}", remedy.machine, remedy.step.replace('\n', "\n  "));
    remedies.iter().map(describe).collect::<Vec<_>>().join("\n")
}

/// A failure of the sandbox, for a user.
pub fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::Unavailable { obstacle, cause } => UserError::new(
            format!("nothing was run, because this machine does not allow a sandbox: {cause}"),
            format!(
                "take the step for your machine, and check with `verbatim doctor`\n{}",
                describe(&remedies(obstacle))
            ),
        )
        .into(),
        other => other.into(),
    }
}
