//! Runs a changed build as often as it takes to find out whether it depends on values that the journal does not hold.
//!
//! These are the times that it would have seen live, random bytes beyond the recorded ones, and details of files. It
//! matches only if it does as recorded in every run.

use std::sync::{Arc, Mutex};

use anyhow::{Error, Result, bail, ensure};
use verbatim_recorder::component::engine::Program;

use super::clocks::{Clocks, Readings, Skew};
use super::guesses::{FIRST_FILL, Fill, Guesses, fills};
use super::random::{Drawn, RecordedDraws, Supply};
use crate::component::report::Unproven;
use crate::component::{Divergence, DivergenceKind};

/// This many runs are enough to tell whether a failure depends on the guesses.
const FEW_RUNS: usize = 3;
/// Extra draws are looked for before each of this many recorded ones, and up to this many in a row.
const MAX_DRAWS_BEFORE_EXTRA: u32 = 8;
const MAX_EXTRA_DRAWS: u32 = 4;

const NEEDS_FILE_DETAILS: &str = "the new build depends on details of a file that the journal does not show";
pub(super) const NEEDS_RANDOM_BYTES: &str = "the new build depends on random bytes that the journal does not hold";

/// What a build is given in one run, where the journal does not decide it.
pub(in crate::component) struct Trial {
    pub(super) clocks: Clocks,
    pub(super) draws: RecordedDraws,
    pub(super) guesses: Guesses,
    /// It is filled in when the trial is dropped, since a run can end at any effect.
    usage: Arc<Mutex<Usage>>,
}

/// What a build took from its trial.
#[derive(Default)]
struct Usage {
    readings: Readings,
    drawn: Drawn,
    has_guessed: bool,
}

impl Drop for Trial {
    fn drop(&mut self) {
        let readings = std::mem::take(&mut self.clocks.readings);
        *self.usage.lock().unwrap() = Usage { readings, drawn: self.draws.drawn, has_guessed: self.guesses.is_used() };
    }
}

/// A build did as recorded with every guess.
struct Match {
    supply: Supply,
    has_guessed: bool,
    /// Its readings of the clocks, or None if the guesses changed them.
    readings: Option<Readings>,
}

/// How the runs with different guesses ended.
enum Finding {
    Matches(Match),
    /// The error does not depend on the guesses, or is no divergence.
    Fails(Error),
    Varies,
}

struct Trials<Run>(Run);

/// Whether a run may have failed only because the build drew more random bytes than the recorded one had by then.
fn has_drawn_more(drawn: Drawn, finding: &Finding) -> bool {
    let divergence = if let Finding::Fails(error) = finding { error.downcast_ref::<Divergence>() } else { None };
    let at_call = divergence.filter(|found| found.kind == DivergenceKind::OtherArguments);
    drawn.has_run_out || at_call.is_some_and(|found| found.step < drawn.latest_step)
}

/// How far a failed run got. One that did not diverge counts as the furthest.
fn reach(error: &Error) -> u64 {
    error.downcast_ref::<Divergence>().map_or(u64::MAX, |found| found.reached)
}

impl<Run: Fn(&Program, Trial) -> Result<()>> Trials<Run> {
    fn run(&self, program: &Program, supply: &Supply, fill: Fill, skew: Skew) -> (Result<()>, Usage) {
        let usage = Arc::<Mutex<Usage>>::default();
        let draws = RecordedDraws::new(supply.clone());
        let trial = Trial { clocks: Clocks::new(skew), draws, guesses: Guesses::new(fill), usage: usage.clone() };
        let result = (self.0)(program, trial);
        let usage = std::mem::take(&mut *usage.lock().unwrap());
        (result, usage)
    }

    fn passes(&self, program: &Program, supply: &Supply, runs: usize, skew: Skew) -> bool {
        fills().take(runs).all(|fill| self.run(program, supply, fill, skew).0.is_ok())
    }

    /// Runs the build once, and again with other guesses if it took any. Also gives what the first run drew.
    fn vary_guesses(&self, build: &Program, supply: Supply) -> (Finding, Drawn) {
        let (result, Usage { readings, drawn, has_guessed }) = self.run(build, &supply, FIRST_FILL, Skew::None);
        let others = fills().skip(1).filter(|_| has_guessed).map(|fill| self.run(build, &supply, fill, Skew::None));
        if let Err(error) = result {
            let is_fixed = error.downcast_ref::<Divergence>().is_none_or(|found| {
                let mut errors = others.take(FEW_RUNS - 1).map(|(result, _)| result.err());
                errors.all(|other| other.is_some_and(|other| other.downcast_ref() == Some(found)))
            });
            return (if is_fixed { Finding::Fails(error) } else { Finding::Varies }, drawn);
        }
        let mut readings = Some(readings);
        for (result, usage) in others {
            if result.is_err() {
                return (Finding::Varies, drawn);
            }
            readings = readings.filter(|first| first.are_like(&usage.readings));
        }
        (Finding::Matches(Match { supply, has_guessed, readings }), drawn)
    }

    /// Gives a bit for each draw that decides what the recorded build does.
    fn decisive_draws(&self, recorded: &Program) -> Result<u64> {
        let keeping = |kept| Supply::Draws { kept, extra: 0..0 };
        let (result, usage) = self.run(recorded, &keeping(u64::MAX), FIRST_FILL, Skew::None);
        result?;
        let bits = (0..usage.drawn.count.min(u64::BITS)).map(|position| 1_u64 << position);
        Ok(bits.filter(|bit| !self.passes(recorded, &keeping(!bit), FEW_RUNS, Skew::None)).sum())
    }

    /// Judges a build that draws more random bytes. Nothing says which of its draws are the new ones, so it is given only
    /// the bytes that the recorded build depended on. Any others could hide a new choice that it makes at random.
    fn with_more_draws(&self, build: &Program, recorded: impl FnOnce() -> Result<Arc<Program>>) -> Result<Match> {
        let mut furthest = match self.vary_guesses(build, Supply::Draws { kept: 0, extra: 0..0 }).0 {
            Finding::Matches(found) => return Ok(found),
            Finding::Fails(error) if !error.is::<Divergence>() => return Err(error),
            Finding::Fails(error) => Some(error),
            Finding::Varies => None,
        };
        let kept = recorded().and_then(|program| self.decisive_draws(&program)).unwrap_or_default();
        let starts = 0..(u64::BITS - kept.leading_zeros()).min(MAX_DRAWS_BEFORE_EXTRA);
        let extras = starts.flat_map(|start| (1..=MAX_EXTRA_DRAWS).map(move |count| start..start + count));
        for extra in (kept != 0).then_some(0..0).into_iter().chain(extras) {
            match self.vary_guesses(build, Supply::Draws { kept, extra }).0 {
                Finding::Matches(found) => return Ok(found),
                Finding::Fails(error) if furthest.as_ref().is_none_or(|known| reach(known) < reach(&error)) => {
                    furthest = Some(error);
                }
                Finding::Fails(_) | Finding::Varies => {}
            }
        }
        Err(furthest.unwrap_or_else(|| Unproven(NEEDS_RANDOM_BYTES).into()))
    }

    /// Fails unless the build does as recorded with early and late clocks, or reads them as the recorded build did.
    fn vary_clocks(
        &self,
        build: &Program,
        found: Match,
        recorded: impl FnOnce() -> Result<Arc<Program>>,
    ) -> Result<()> {
        let runs = if found.has_guessed { FEW_RUNS } else { 1 };
        if found.readings.as_ref().is_some_and(Readings::is_empty)
            || [Skew::Early, Skew::Late].into_iter().all(|skew| self.passes(build, &found.supply, runs, skew))
        {
            return Ok(());
        }
        let Ok((Ok(()), old)) = recorded().map(|program| self.run(&program, &Supply::Bytes, FIRST_FILL, Skew::None))
        else {
            bail!(Unproven(
                "the new build depends on the time that it measures, and the recorded one cannot be run beside it"
            ));
        };
        ensure!(
            found.readings.is_some_and(|new| new.are_like(&old.readings)),
            Unproven("the new build depends on the time that it measures, which would not be as recorded")
        );
        Ok(())
    }
}

/// Replays an instance with a changed build, by calling `run` for each trial. `recorded` loads the recorded build.
pub(in crate::component) fn replay_rebuild(
    build: &Program,
    mut recorded: impl FnMut() -> Result<Arc<Program>>,
    run: impl Fn(&Program, Trial) -> Result<()>,
) -> Result<()> {
    let trials = Trials(run);
    let (finding, drawn) = trials.vary_guesses(build, Supply::Bytes);
    let found = match finding {
        _ if has_drawn_more(drawn, &finding) => trials.with_more_draws(build, &mut recorded)?,
        Finding::Matches(found) => found,
        Finding::Fails(error) => return Err(error),
        Finding::Varies => bail!(Unproven(NEEDS_FILE_DETAILS)),
    };
    trials.vary_clocks(build, found, recorded)
}
