//! The summary's questions and answers, with each answer cut to its share of the screen.

use verbatim_audit::{Basis, Section};

use super::paint::rule;
use crate::document::{Document, Highlights, Position};
use crate::keys::Action;
use crate::state::session::SessionScreen;
use crate::state::summary::{Cursor, opening_line};
use crate::styled::{Line, Tone};

/// From this width up, a question stands beside its answer and not above it.
const WIDE: usize = 110;
const QUESTION_WIDTH: usize = 29;
/// The most rows that the selected line is wrapped to.
const MAX_WRAPPED: usize = 4;

/// Returns the summary's title and rows, which are at most `height` in all.
pub fn lines(session: &SessionScreen, width: usize, height: usize) -> Vec<Line> {
    let title = Line::of(Tone::Faint, "─").and(Tone::Current, "[Summary]");
    let checks = &session.checks;
    let Some(findings) = checks.current_findings() else {
        let words = match checks.failure {
            Some(_) => " It is withdrawn, like the verdicts.",
            None => " It comes with the audit. Meanwhile, you can read the steps.",
        };
        return vec![rule(title, Line::default(), width), Line::of(Tone::Faint, words)];
    };
    let sections = &findings.sections;
    let cursor = session.summary_line(sections).map(|(cursor, _)| cursor).unwrap_or_default();
    let table = Table { width, cursor, digits: session.open_journal.tree().steps().to_string().len().max(2) };
    let height = height.saturating_sub(1);
    // Rows are kept for the selected line to wrap into. They depend on no other line, so that the shares stay put.
    let wrapping = opening_line(sections).map_or(0, |(_, line)| table.line(line, true).len().saturating_sub(1)).max(1);
    let headings = sections.iter().filter(|section| !table.is_wide() && !is_empty(section)).count();
    let shares = shares(sections, height.saturating_sub(wrapping + headings));
    let mut rows = Vec::new();
    let mut selected_end = 0;
    for (position, (section, share)) in sections.iter().zip(shares).enumerate() {
        rows.extend(table.section(position, section, share));
        if position == cursor.0 {
            selected_end = rows.len();
        }
    }
    let shown = rows.into_iter().skip(selected_end.saturating_sub(height)).take(height);
    [rule(title, Line::default(), width)].into_iter().chain(shown).collect()
}

/// Whether a section only says that nothing was found. That fits beside its question at any width.
fn is_empty(section: &Section) -> bool {
    matches!(&section.lines[..], [line] if line.shown_basis().is_none())
}

/// Deals out rows in rounds, first to risky lines and then to the rest. Every section gets at least one.
fn shares(sections: &[Section], rows: usize) -> Vec<usize> {
    /// Even beside many risky lines, a section that has this many lines shows them.
    const FAIR: usize = 2;
    let claims = sections.iter().enumerate().flat_map(|(section, Section { lines, .. })| {
        let later = lines.iter().enumerate().skip(1).take(rows);
        later.map(move |(round, line)| (!line.is_risky && round >= FAIR, round, section))
    });
    let mut claims: Vec<_> = claims.collect();
    claims.sort_unstable();
    let mut shares = vec![1; sections.len()];
    claims.into_iter().take(rows.saturating_sub(sections.len())).for_each(|(.., section)| shares[section] += 1);
    shares
}

struct Table {
    width: usize,
    digits: usize,
    cursor: Cursor,
}

impl Table {
    fn is_wide(&self) -> bool {
        self.width >= WIDE
    }

    fn section(&self, position: usize, section: &Section, share: usize) -> Vec<Line> {
        if !self.is_wide() && is_empty(section) {
            let is_selected = position == self.cursor.0;
            let row = Line::of(Tone::Strong, format!("{}{}  ", if is_selected { ">" } else { " " }, section.question));
            let row = row.and(Tone::Faint, &section.lines[0].text).fit(self.width);
            return vec![if is_selected { row.in_tone(Tone::Current) } else { row }];
        }
        let top = if position == self.cursor.0 { (self.cursor.1 + 1).saturating_sub(share) } else { 0 };
        let shown = section.lines.iter().enumerate().skip(top).take(share);
        let rows: Vec<_> = shown.flat_map(|(at, line)| self.line(line, (position, at) == self.cursor)).collect();
        let total = section.lines.len() as u64 + section.unlisted;
        let count = match top {
            _ if total <= share as u64 => String::new(),
            0 => format!("{share} of {total}"),
            _ => format!("{} to {} of {total}", top + 1, top + share),
        };
        let question = Line::of(Tone::Strong, format!(" {}", section.question));
        let count = Line::of(Tone::Faint, format!(" {count}"));
        if !self.is_wide() {
            return [question.and(Tone::Plain, " ").then(count)].into_iter().chain(rows).collect();
        }
        let margin = if rows.len() > 1 { [question, count] } else { [question.then(count), Line::default()] };
        let margin = margin.into_iter().chain(std::iter::repeat_with(Line::default));
        margin.zip(rows).map(|(margin, row)| margin.fit(QUESTION_WIDTH).then(row)).collect()
    }

    fn line(&self, line: &verbatim_audit::Line, is_selected: bool) -> Vec<Line> {
        let width = self.width - if self.is_wide() { QUESTION_WIDTH } else { 0 };
        let step = line.step.map(|step| step.to_string()).unwrap_or_default();
        let left = Line::of(Tone::Plain, if is_selected { ">" } else { " " })
            .and(Tone::Faint, format!(" {step:>0$} ", self.digits))
            .and(Tone::Bad, if line.is_risky { "! " } else { "  " });
        let cause = line.cause.map(|_| format!(" ‹{}›", Action::Cause.key())).unwrap_or_default();
        let (tone, basis) = match line.shown_basis() {
            Some(basis @ Basis::Proven) => (Tone::Good, basis.into_str()),
            Some(basis @ Basis::Reported) => (Tone::Faint, basis.into_str()),
            Some(basis @ Basis::Heuristic) => (Tone::Warning, basis.into_str()),
            None => (Tone::Plain, ""),
        };
        let right = Line::of(Tone::Accent, cause).and(tone, format!(" {basis:9} "));
        if !is_selected {
            let tone = if basis.is_empty() { Tone::Faint } else { Tone::Plain };
            return vec![left.and(tone, &line.text).spread(right, width)];
        }
        let room = width.saturating_sub(left.width() + right.width());
        let wrapped = Document::of(Tone::Plain, &line.text);
        let wrapped = wrapped.rows(Position::default(), MAX_WRAPPED, room, &Highlights::default());
        let mut margins = Some((left.clone(), right));
        let row = |text| {
            let (left, right) = margins.take().unwrap_or_else(|| (Line::default().fit(left.width()), Line::default()));
            left.then(text).spread(right, width).in_tone(Tone::Current)
        };
        wrapped.unwrap_or_default().0.into_iter().map(row).collect()
    }
}
