//! The lines above a session: what it is, who signed it, and how far it can be believed.

use verbatim_format::text::{count, shorten};
use verbatim_format::{Origin, Report, Verdict};
use verbatim_inspect::view::Time;

use super::paint::verdict_tone;
use crate::panes;
use crate::state::checks::Checks;
use crate::state::session::SessionScreen;
use crate::styled::{Line, Tone};

/// With less room, the signer gets a line of its own.
const SIGNER_WIDTH: usize = 30;

pub fn lines(session: &SessionScreen, width: usize) -> Vec<Line> {
    let checks = &session.checks;
    let journal = &session.open_journal.journal;
    let tree = session.open_journal.tree();
    // Until the check is over, this says only what the file claims.
    let so_far = journal.report(&session.open_journal.trust);

    let mut name = journal.path().to_string_lossy().into_owned();
    let mut about = Line::default();
    if let Some((start, origin)) = journal.start().zip(so_far.origin) {
        about.push(
            if matches!(origin, Origin::Confined | Origin::Contained) { Tone::Plain } else { Tone::Warning },
            format!("  {}", origin.into_str()),
        );
        about.push(Tone::Plain, format!("  {}", count(tree.steps(), "step")));
        let id = format!("  {:.8}  {} UTC ", start.session, Time(start.time).to_seconds());
        about.push(Tone::Faint, if width >= 76 { &id } else { " " });
        name = start.name;
    }
    let title = Line::of(Tone::Strong, format!(" {}", shorten(&name, 200))).spread(about, width);

    let (verify, audit) = verdicts(checks);
    let mut verdicts = Line::of(Tone::Faint, " verify ").then(verify).and(Tone::Faint, "  audit ").then(audit);
    let declined = checks.current_findings().map_or(0, |findings| findings.declined() as u64);
    if let refusals @ 1.. = tree.refusals + declined {
        verdicts = verdicts.and(Tone::Plain, ", ").and(Tone::Bad, format!("{refusals} refused"));
    }
    let mut lines = match width.saturating_sub(verdicts.width() + 1) {
        room @ SIGNER_WIDTH.. => vec![title, verdicts.and(Tone::Plain, " ").then(signer(&so_far, checks, room))],
        _ => vec![title, verdicts, signer(&so_far, checks, width)],
    };
    lines.extend(caveat(checks));
    lines
}

fn verdicts(checks: &Checks) -> (Line, Line) {
    if checks.failure.is_some() {
        return (Line::of(Tone::Bad, "withdrawn"), Line::of(Tone::Bad, "withdrawn"));
    }
    let Some(report) = &checks.report else {
        return (
            Line::of(Tone::Plain, format!("checking {}%", checks.checked_percent)),
            Line::of(Tone::Plain, "waiting"),
        );
    };
    let verify = Line::of(verdict_tone(report.verdict), report.verdict.into_str());
    let audit = match checks.current_audit() {
        Some(audit) => Line::of(panes::verdict_tone(audit.verdict), audit.verdict.into_str()),
        None => Line::of(Tone::Plain, format!("working {}%", checks.audited_percent.unwrap_or(0))),
    };
    (verify.and(Tone::Accent, if checks.is_live { ", live" } else { "" }), audit)
}

/// Describes the signer. Trust is stated before the name, since the file chooses the name. A long name is cut, but
/// never the key's id.
fn signer(report: &Report, checks: &Checks, width: usize) -> Line {
    let Some(key) = &report.signer else { return Line::of(Tone::Faint, " no signer") };
    let (tone, words) = match (report.proven.frame > 0, report.trusted) {
        (true, true) => (Tone::Faint, " trusted signer "),
        (true, false) => (Tone::Warning, " UNTRUSTED signer "),
        (false, _) if checks.report.is_none() => (Tone::Faint, " unchecked signer "),
        (false, _) => (Tone::Bad, " no good signature by "),
    };
    let named = Line::of(tone, words).and(Tone::Plain, key.name());
    let id = Line::of(Tone::Plain, format!("+{:08x}", u32::from_be_bytes(key.id())));
    if named.width() + id.width() <= width { named.then(id) } else { named.spread(id, width) }
}

fn caveat(checks: &Checks) -> Option<Line> {
    if let Some(failure) = &checks.failure {
        return Some(Line::of(Tone::Bad, format!(" Open it again: {failure}")));
    }
    let report = checks.report.as_ref()?;
    let end = match report.proven.step {
        0 => "No step is proven".into(),
        step => format!("Proof ends after step {step}"),
    };
    let words = match (&report.problem, report.verdict) {
        (_, Verdict::Unsealed) if checks.is_live => return None,
        (Some(problem), _) => format!("{end}: {}", problem.cause),
        (None, Verdict::Untrusted) => "Anyone can sign a journal. Pass the recorder's key with --key.".into(),
        (None, Verdict::Unsealed) => format!("{end}: no seal, so the recorder crashed or the end was cut off"),
        (None, Verdict::Redacted) => "Parts were erased by a key that is not trusted.".into(),
        _ => return None,
    };
    Some(Line::of(verdict_tone(report.verdict), format!(" {words}")))
}
