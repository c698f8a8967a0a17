//! The timeline's rows around the focus.

use ratatui::layout::Rect;
use verbatim_format::{Kind, Outline, Status};
use verbatim_inspect::view::{duration, one_line};

use super::paint::{Painter, rule};
use crate::keys::Direction;
use crate::state::labels::outcome_tone;
use crate::state::row::{Part, RowId};
use crate::state::session::{Pane, SessionScreen};
use crate::state::tree::{Heading, Tree, is_span, mark};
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
    Heading,
    Part(Part),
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
        let parts = session.timeline.parts(&session.labels, step).into_iter();
        let (prompts, rest): (Vec<_>, Vec<_>) = parts.partition(|part| *part < Part::Step);
        let kinds = is_first_past.then_some(RowKind::EndOfProof).into_iter();
        let kinds =
            kinds.chain(prompts.into_iter().map(RowKind::Part)).chain(tree.heading(step).map(|_| RowKind::Heading));
        let kinds = kinds.chain(rest.into_iter().map(RowKind::Part)).chain((0..notes).map(RowKind::Note));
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

    // The rows of prompts and calls appear only once the step's label has been read.
    let position_of = |part| rows.iter().position(|row| row.step == focus && row.kind == RowKind::Part(part));
    let focused = position_of(session.timeline.row().part).or_else(|| position_of(Part::Step)).unwrap_or(0);
    let margin = MARGIN.min(height.saturating_sub(1) / 2);
    let top =
        rows.iter().position(|row| (row.step, row.index) == session.top).unwrap_or(focused.saturating_sub(height / 2));
    let top = top.max((focused + margin + 1).saturating_sub(height)).min(focused.saturating_sub(margin));
    let rows = &rows[top.min(rows.len().saturating_sub(height.max(1)))..];
    session.top = (rows[0].step, rows[0].index);
    session.height = height;

    let mut shown: Vec<_> = rows.iter().take(height).map(|row| row.step).collect();
    shown.dedup();
    let turns: Vec<_> = shown.iter().copied().filter(|step| tree.has(*step, mark::MODEL)).collect();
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
        let heading = self.tree.heading(step);
        let inner = indent(depth + usize::from(heading.is_some()));
        let label = self.session.labels.get(step);
        let proven = |outcome| if outline.is_proven { outcome } else { Line::of(Tone::Bad, "UNPROVEN") };
        let padded = |outcome| Line::of(Tone::Plain, " ").then(proven(outcome)).and(Tone::Plain, " ");
        match row.kind {
            RowKind::EndOfProof => rule(Line::of(Tone::Bad, "━━ proof ends here "), Line::default(), self.width),
            RowKind::Heading => {
                let left = Line::of(Tone::Faint, format!("{blank}{}{fold}", indent(depth)));
                match heading {
                    Some(Heading::Turn(turn)) => left.and(Tone::Faint, format!("turn {turn}")),
                    Some(Heading::Subagent(name)) => left.and(Tone::Strong, format!("subagent {}", one_line(name, 80))),
                    None => left,
                }
            }
            RowKind::Note(position) => {
                let (words, remark) = label.and_then(|label| label.notes.get(position).cloned()).unwrap_or_default();
                Line::of(Tone::Plain, format!("{blank}{inner}  ")).then(words).spread(padded(remark), self.width)
            }
            RowKind::Part(part @ Part::Prompt(position)) => {
                let words = label.and_then(|label| label.prompts.get(position).cloned()).unwrap_or_default();
                let words = Line::of(Tone::Plain, format!(" {}  ", indent(depth))).then(words);
                self.selectable(RowId { step, part }, words, padded(Line::of(Tone::Faint, "reported")))
            }
            RowKind::Part(part @ Part::Call(position)) => {
                let (words, status) = label.and_then(|label| label.calls.get(position).cloned()).unwrap_or_default();
                let outcome = Line::of(Tone::Faint, "reported ").and(outcome_tone(status), Status::name(status));
                let words = Line::of(Tone::Plain, format!(" {inner}  ")).then(words);
                self.selectable(RowId { step, part }, words, padded(outcome))
            }
            RowKind::Part(Part::Step) if heading.is_some() => self.step(outline, &inner, "  "),
            RowKind::Part(Part::Step) => {
                self.step(outline, &indent(depth + usize::from(self.is_attempt(outline))), fold)
            }
        }
    }

    fn is_attempt(&self, outline: &Outline) -> bool {
        outline.kind == Kind::Exchange && outline.parent.is_some_and(|parent| self.tree.heading(parent).is_some())
    }

    fn step(&self, outline: &Outline, indent: &str, fold: &str) -> Line {
        let SessionScreen { labels, replay, .. } = self.session;
        let step = outline.step;
        let words = labels
            .get(step)
            .map_or_else(|| Line::of(Tone::Faint, outline.kind.into_str()), |label| label.words.clone());
        let words = if self.tree.has(step, mark::ROUTINE) { words.in_tone(Tone::Faint) } else { words };
        let words = replay.mark(outline).and(Tone::Faint, format!("{indent}{fold}")).then(words);
        self.selectable(step.into(), words, self.outcome(outline))
    }

    /// Lays out a row that can have the focus. A prompt or a reported call shows the number of the step that lists it.
    fn selectable(&self, row: RowId, words: Line, outcome: Line) -> Line {
        let SessionScreen { timeline, checks, pane, .. } = self.session;
        let is_focused = timeline.row() == row;
        let is_context = timeline.selection.as_ref().is_some_and(|selection| !selection.has_row(row));
        let holds_cause = checks.current_findings().is_some_and(|findings| findings.causes_from(row).next().is_some());
        let line =
            Line::of(Tone::Faint, format!("{}{:>2$}", if is_focused { ">" } else { " " }, row.step, self.digits))
                .then(if is_context { words.in_tone(Tone::Faint) } else { words })
                .spread(Line::of(Tone::Warning, if holds_cause { " (cause)" } else { "" }).then(outcome), self.width);
        match pane {
            Pane::Timeline if is_focused => line.in_tone(Tone::Current),
            Pane::Detail | Pane::Summary if is_focused => line.in_tone(Tone::Strong),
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
