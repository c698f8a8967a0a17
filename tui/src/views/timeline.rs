//! The timeline's rows around the focus.

use ratatui::layout::Rect;
use verbatim_format::{Kind, Outline, Status};
use verbatim_inspect::view::duration;

use super::paint::{Painter, rule};
use crate::keys::Direction;
use crate::state::labels::outcome_tone;
use crate::state::session::{Pane, SessionScreen};
use crate::state::tree::{Tree, is_span, mark};
use crate::styled::{Line, Tone};

/// Rows kept in view beyond the focus.
const MARGIN: usize = 2;

struct Row {
    step: u64,
    /// The row's index among the rows of its step.
    index: usize,
    kind: RowKind,
}

#[derive(PartialEq)]
enum RowKind {
    EndOfProof,
    Turn(usize),
    Step,
    Note(usize),
}

fn rows_of(session: &SessionScreen, tree: &Tree, steps: &[u64]) -> Vec<Row> {
    let report = session.checks.report.as_ref().filter(|_| !session.checks.is_live);
    let is_past_proof = |step| report.is_some_and(|report| step > report.proven.step);
    let mut rows = Vec::new();
    for (position, step) in steps.iter().copied().enumerate() {
        let is_first_past =
            is_past_proof(step) && position.checked_sub(1).is_none_or(|last| !is_past_proof(steps[last]));
        let notes = session.labels.get(step).map_or(0, |label| label.notes.len());
        let kinds = is_first_past.then_some(RowKind::EndOfProof).into_iter().chain(tree.turn(step).map(RowKind::Turn));
        let kinds = kinds.chain([RowKind::Step]).chain((0..notes).map(RowKind::Note));
        rows.extend(kinds.enumerate().map(|(index, kind)| Row { step, index, kind }));
    }
    rows
}

pub fn draw(painter: &mut Painter, area: Rect, session: &mut SessionScreen) {
    let Some(focus) = session.timeline.focus() else {
        let words = if session.checks.expects_more() { " No step yet." } else { " The journal holds no step." };
        return painter.line(area, 0, Line::of(Tone::Faint, words));
    };
    let open_journal = session.open_journal.clone();
    let height = usize::from(area.height);
    let tree = open_journal.tree();
    let mut steps: Vec<_> = session.timeline.walk(&tree, focus, Direction::Back).take(height + 1).collect();
    steps.reverse();
    steps.push(focus);
    steps.extend(session.timeline.walk(&tree, focus, Direction::Forward).take(height));
    let rows = rows_of(session, &tree, &steps);

    let focused = rows.iter().position(|row| row.step == focus && row.kind == RowKind::Step).unwrap_or(0);
    let margin = MARGIN.min(height.saturating_sub(1) / 2);
    let top =
        rows.iter().position(|row| (row.step, row.index) == session.top).unwrap_or(focused.saturating_sub(height / 2));
    let top = top.max((focused + margin + 1).saturating_sub(height)).min(focused.saturating_sub(margin));
    let rows = &rows[top.min(rows.len().saturating_sub(height.max(1)))..];
    session.top = (rows[0].step, rows[0].index);
    session.height = height;

    let mut shown: Vec<_> = rows.iter().take(height).map(|row| row.step).collect();
    shown.dedup();
    let turns: Vec<_> = shown.iter().copied().filter(|step| tree.turn(*step).is_some()).collect();
    session.labels.want(&shown, &turns, session.checks.revision);
    let columns = Columns { session, tree: &tree, width: area.width.into(), digits: tree.steps().to_string().len() };
    painter.lines(
        area,
        rows.iter().take(height).filter_map(|row| Some(columns.line(row, &open_journal.journal.outline(row.step)?))),
    );
}

struct Columns<'a> {
    session: &'a SessionScreen,
    tree: &'a Tree,
    width: usize,
    digits: usize,
}

impl Columns<'_> {
    fn line(&self, row: &Row, outline: &Outline) -> Line {
        let timeline = &self.session.timeline;
        let step = row.step;
        // Everything lies beneath the run, so that level is not worth two columns.
        let root = self.tree.ancestors(step).last().and_then(|root| self.session.open_journal.journal.outline(root));
        let depth = self.tree.depth(step)
            - usize::from(root.is_some_and(|root| matches!(root.kind, Kind::Run | Kind::Process)));
        let indent = |depth: usize| " ".repeat((depth * 2).min(self.width / 5));
        let blank = " ".repeat(self.digits + 2);
        let fold = match timeline.is_foldable(self.tree, step) {
            true if timeline.is_folded(step) => "▸ ",
            true => "▾ ",
            false => "  ",
        };
        match row.kind {
            RowKind::EndOfProof => rule(Line::of(Tone::Bad, "━━ proof ends here "), Line::default(), self.width),
            RowKind::Turn(turn) => Line::of(Tone::Faint, format!("{blank}{}{fold}turn {turn}", indent(depth))),
            RowKind::Note(position) => {
                let note = self.session.labels.get(step).and_then(|label| label.notes.get(position).cloned());
                let (words, outcome) = note.unwrap_or_default();
                let outcome = if outline.is_proven { outcome } else { Line::of(Tone::Bad, "UNPROVEN") };
                let left = Line::of(Tone::Plain, format!("{blank}{}  ", indent(depth + 1))).then(words);
                left.spread(Line::of(Tone::Plain, " ").then(outcome).and(Tone::Plain, " "), self.width)
            }
            RowKind::Step if self.tree.turn(step).is_some() => self.step(outline, &indent(depth + 1), "  "),
            RowKind::Step => self.step(outline, &indent(depth + usize::from(self.is_attempt(outline))), fold),
        }
    }

    fn is_attempt(&self, outline: &Outline) -> bool {
        outline.kind == Kind::Exchange && outline.parent.is_some_and(|parent| self.tree.turn(parent).is_some())
    }

    fn step(&self, outline: &Outline, indent: &str, fold: &str) -> Line {
        let SessionScreen { timeline, labels, replay, pane, .. } = self.session;
        let step = outline.step;
        let is_focused = timeline.focus() == Some(step);
        let words = labels
            .get(step)
            .map_or_else(|| Line::of(Tone::Faint, outline.kind.into_str()), |label| label.words.clone());
        let is_context = timeline.selection.as_ref().is_some_and(|selection| !selection.has(step));
        let line = Line::of(Tone::Faint, format!("{}{step:>1$}", if is_focused { ">" } else { " " }, self.digits))
            .then(replay.mark(outline))
            .and(Tone::Faint, format!("{indent}{fold}"))
            .then(if is_context || self.tree.has(step, mark::ROUTINE) { words.in_tone(Tone::Faint) } else { words })
            .spread(self.outcome(outline), self.width);
        match pane {
            Pane::Timeline if is_focused => line.in_tone(Tone::Current),
            Pane::Detail if is_focused => line.in_tone(Tone::Strong),
            _ => line,
        }
    }

    fn outcome(&self, outline: &Outline) -> Line {
        let session = self.session;
        let step = outline.step;
        let audit = session.checks.current_audit();
        let decision = audit.and_then(|audit| audit.ruling(step)).map(|ruling| ruling.decision);
        let mut line = Line::of(Tone::Plain, " ");
        if decision == Some(verbatim_audit::Decision::Violated) {
            line.push(Tone::Bad, "VIOLATION ");
        } else if session.timeline.is_folded(step) && self.tree.has(step, mark::HOLDS_REFUSAL) {
            line.push(Tone::Bad, "(refusal within) ");
        }
        let status = session.labels.get(step).and_then(|label| label.status).filter(|_| outline.kind != Kind::Process);
        let (tone, word) = match (outline.status, status) {
            (None, _) if session.checks.expects_more() => (Tone::Faint, "…".into()),
            (Some(Status::Ok), None) if outline.kind == Kind::Command => (Tone::Plain, "ended".into()),
            (Some(Status::Ok | Status::Error), Some(status)) if outline.kind == Kind::Command => {
                (outcome_tone(outline.status), format!("exit {status}"))
            }
            (Some(Status::Ok), Some(status)) => (if status < 400 { Tone::Good } else { Tone::Bad }, status.to_string()),
            (status, _) => (outcome_tone(status), Status::name(status).to_owned()),
        };
        line.push(if outline.is_proven { tone } else { Tone::Plain }, word);
        let bar_width = if self.width >= 60 { 6 } else { 3 };
        if !outline.is_proven {
            return line.and(Tone::Bad, format!(" {:>1$} ", "UNPROVEN", bar_width + 6));
        }
        let taken = outline.ended.map(|ended| ended.saturating_sub(outline.began)).filter(|taken| *taken > 0);
        let share = taken
            .filter(|_| !is_span(outline.kind))
            .map_or(0.0, |taken| taken as f64 / self.tree.longest.max(1) as f64);
        line.and(Tone::Faint, format!(" {:>5} ", taken.map(duration).unwrap_or_default()))
            .then(Line::of(Tone::Accent, bar(share, bar_width)).fit(bar_width + 1))
    }
}

/// Draws a bar to the nearest eighth of a column, rounding up.
fn bar(share: f64, width: usize) -> String {
    let eighths = (share.min(1.0) * (width * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
