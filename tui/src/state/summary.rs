//! The summary that a session opens at: its cursor, and the way from a finding to its step and its cause.

use std::sync::Arc;

use verbatim_audit::{Cause, Line, Section};
use verbatim_format::text::inert_line;

use super::findings::Findings;
use super::session::{Pane, SessionScreen};
use crate::keys::{Action, Direction};
use crate::styled::Tone;

/// The position of a section, and of a line within it.
pub type Cursor = (usize, usize);

fn lines(sections: &[Section]) -> impl DoubleEndedIterator<Item = (Cursor, &Line)> {
    sections.iter().enumerate().flat_map(|(section, Section { lines, .. })| {
        lines.iter().enumerate().map(move |(position, line)| ((section, position), line))
    })
}

/// Whether a line quotes the source of a cause.
fn is_source(line: &Line) -> bool {
    line.cause.is_some() && line.cause == line.step && !line.text.starts_with(' ')
}

/// Returns the line that is selected at first: the source of a cause, or else the first risky line.
pub fn opening_line(sections: &[Section]) -> Option<(Cursor, &Line)> {
    lines(sections).min_by_key(|(_, line)| (!is_source(line), !line.is_risky))
}

impl SessionScreen {
    /// Returns the selected line.
    pub fn summary_line<'a>(&self, sections: &'a [Section]) -> Option<(Cursor, &'a Line)> {
        lines(sections).find(|(cursor, _)| Some(*cursor) == self.summary_cursor).or_else(|| opening_line(sections))
    }

    /// Returns whether the summary took the action. If not, the action is meant for the timeline.
    pub(super) fn act_in_summary(&mut self, action: Action) -> bool {
        let Some(findings) = self.checks.current_findings().cloned() else {
            return matches!(action, Action::Cause | Action::Open | Action::FollowLink) && self.say_no_audit();
        };
        let Some((cursor, line)) = self.summary_line(&findings.sections) else { return false };
        match action {
            Action::Line(direction) => self.move_in_summary(&findings, direction, cursor, |_| true),
            Action::Page(direction) => self.move_in_summary(&findings, direction, cursor, |(_, line)| line == 0),
            Action::Open | Action::Unfold | Action::FollowLink if is_source(line) => {
                self.show_cause(&findings, findings.cause_of_line(line), "line");
            }
            Action::Open | Action::Unfold | Action::FollowLink => match findings.row_of_line(line) {
                Some(row) => self.show_row(row),
                None => self.notify(Tone::Plain, "This line is about the whole session."),
            },
            Action::Cause => self.show_cause(&findings, findings.cause_of_line(line), "line"),
            Action::CopyPane | Action::CopyBody => self.send_to_clipboard(text(&findings.sections), false),
            _ => return false,
        }
        true
    }

    fn say_no_audit(&mut self) -> bool {
        self.notify(Tone::Plain, "That needs the audit, which has no result yet.");
        true
    }

    /// Moves to the nearest line that `is_stop` accepts. The timeline's focus follows.
    fn move_in_summary(
        &mut self,
        findings: &Findings,
        direction: Direction,
        from: Cursor,
        is_stop: fn(Cursor) -> bool,
    ) {
        let mut stops = lines(&findings.sections).filter(|(cursor, _)| is_stop(*cursor));
        let next = match direction {
            Direction::Forward => stops.find(|(cursor, _)| *cursor > from),
            Direction::Back => stops.rfind(|(cursor, _)| *cursor < from),
        };
        let Some((cursor, line)) = next else { return };
        self.summary_cursor = Some(cursor);
        if let Some(row) = findings.row_of_line(line) {
            self.go_to(row);
        }
    }

    pub(super) fn show_cause_of_focus(&mut self) {
        match self.checks.current_findings().map(Arc::clone) {
            Some(findings) => self.show_cause(&findings, findings.cause_of(self.timeline.row()), "step"),
            None => _ = self.say_no_audit(),
        }
    }

    fn show_cause(&mut self, findings: &Findings, cause: Option<&Cause>, subject: &str) {
        let Some(cause) = cause else {
            return self.notify(Tone::Plain, format!("No cause was found for this {subject}."));
        };
        self.show_row(findings.source_row(cause));
        self.pane = Pane::Detail;
        self.mark_in_focus(&cause.text);
    }
}

fn text(sections: &[Section]) -> String {
    let mut text = String::new();
    for section in sections {
        text += &format!("{}\n", section.question);
        for line in &section.lines {
            let step = line.step.map(|step| format!("step {step}, ")).unwrap_or_default();
            let basis = line.shown_basis().map(|basis| format!(" ({step}{})", basis.into_str())).unwrap_or_default();
            text += &format!("  {}{basis}\n", inert_line(&line.text));
        }
        text.extend((section.unlisted > 0).then(|| format!("  and {} more\n", section.unlisted)));
    }
    text
}
