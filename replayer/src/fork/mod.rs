//! Forks and resumptions: a session is followed from its record up to a point, and is live from there.
//!
//! The code that runs and all that it may reach come from the spec that the user names now. The journal gives only
//! answers, and the code of an earlier `builtin:agent`.

mod barrier;
mod changes;
mod copier;
mod files;
mod handler;
mod plan;
mod stores;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use verbatim_format::{Answer, Kind, Op, Opening, ReadError, SessionId, UserError};
use verbatim_inspect::redact::{PARENT_REDACTED, may_have_lost_code};
use verbatim_recorder::component::engine;
use verbatim_recorder::{Engine, Session, Workload};

use self::changes::SpecChanges;
use self::copier::StepCopier;
use self::plan::PARENT_UNREPEATABLE_STEPS;
use crate::component::{Divergence, PARENT_ENGINE, as_asked};

pub use self::plan::{Choice, Plan, Supplied, UnknownCall};

const FORK_EARLIER: &str = "fork at that step or before it";

impl Plan {
    /// Whether the session has a harness, and is not one tool call.
    pub fn is_run(&self) -> bool {
        self.root.intent.call.op == Op::Run
    }

    /// The session that is carried on.
    pub fn parent(&self) -> Result<SessionId> {
        Ok(self.journal.start().context("the journal has no start")?.session)
    }

    /// Adds the parent's signed frames to the opening of the new journal.
    pub fn opening(&self, mut opening: Opening) -> Result<Opening> {
        let start = self.journal.start().context("the journal has no start")?;
        let foreign =
            start.settings.get(PARENT_ENGINE).or((start.engine != engine::identity()).then_some(&start.engine));
        opening.settings.extend(foreign.map(|engine| (PARENT_ENGINE.into(), engine.clone())));
        opening.settings.insert(PARENT_UNREPEATABLE_STEPS.into(), self.unrepeatable_steps_to_inherit().to_string());
        opening.settings.extend(may_have_lost_code(&self.journal).then(|| (PARENT_REDACTED.into(), "true".into())));
        if verbatim_format::http::has_first_wasi(&start) {
            opening.settings.remove(verbatim_format::http::WASI_SETTING.0);
        }
        let step = self.cut.unwrap_or(self.proven_steps + 1);
        opening.parent = Some(self.journal.signed_prefix(self.last_inherited_frame(), step)?);
        Ok(opening)
    }

    /// Puts the parent's `builtin:agent` in place of this release's, if they differ and the harness has steps to follow.
    /// Returns whether it did.
    pub fn keep_recorded_agent(&self, workload: &mut Workload, engine: &Engine) -> Result<bool> {
        match self.journal.component(self.root.intent.component) {
            Some(recorded) if self.first_to_follow(self.root.intent.step).is_some() => {
                workload.keep_earlier_agent(&self.journal, &recorded, engine)
            }
            _ => Ok(false),
        }
    }

    /// Follows the parent up to the cut, and then goes on live. The journal of `session` must have been begun with
    /// [`Self::opening`]. `tell` is given text for the user about what the spec changes.
    pub fn run(self, session: &Session, tell: impl Fn(String)) -> Result<Answer> {
        let changes = SpecChanges::find(&self, session)?;
        changes.announcements().into_iter().for_each(&tell);
        let copier = Arc::new(StepCopier::new(self, changes, session.writer().clone()));
        let journal = &copier.plan.journal;
        let root = &copier.plan.root;
        for step in
            journal.children(None).into_iter().filter(|step| *step < root.intent.step && copier.plan.is_settled(*step))
        {
            if journal.outline(step).is_some_and(|outline| outline.kind == Kind::Load) {
                copier.copy(step, None)?;
            }
        }
        let job = if copier.plan.is_run() {
            ensure!(session.workload().harness.is_some(), "the spec has no harness");
            session.begin_run()?
        } else {
            session.begin_tool(None, as_asked(journal.read_call(&root.intent.call)?))?
        };
        let answer = handler::run(job, &copier, root.intent.step, None);
        answer.inspect(|_| copier.changes.warning().into_iter().for_each(&tell)).map_err(|error| {
            match error.downcast::<Divergence>() {
                Ok(divergence) => UserError::new(
                    "with this spec the session does not do what the journal shows",
                    format!("{FORK_EARLIER}\n{divergence}"),
                )
                .into(),
                Err(error) if matches!(error.downcast_ref(), Some(ReadError::Erased)) => {
                    error.context(UserError::new("the session cannot be followed through an erased step", FORK_EARLIER))
                }
                Err(error) => error,
            }
        })
    }
}
