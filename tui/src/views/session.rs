//! The screen of one session: header, timeline, detail pane and bottom line.

use std::sync::Arc;

use ratatui::layout::{Constraint, Layout, Rect};
use verbatim_format::Origin;

use super::paint::{Painter, hints, rule};
use super::{header, summary, timeline};
use crate::document::{Document, Highlights, Position};
use crate::keys::{Action, Direction, Tab};
use crate::state::prompt::Purpose;
use crate::state::session::{Pane, SessionScreen};
use crate::state::viewport::Viewport;
use crate::styled::{Line, Tone};

/// In a narrower terminal the panes lie one above the other.
const SIDE_BY_SIDE: u16 = 110;
/// With fewer rows left beneath the summary, the timeline is not drawn.
const MIN_TIMELINE: u16 = 5;
const FILTER_EXAMPLE: &str = "word  kind:http  outcome:denied  tool:  host:  path:  -not ";

pub fn draw(painter: &mut Painter, area: Rect, session: &mut SessionScreen, has_list: bool) {
    use Constraint::{Fill, Length, Percentage};
    let header = header::lines(session, area.width.into());
    let [top, middle, bottom] = Layout::vertical([Length(header.len() as u16), Fill(1), Length(1)]).areas(area);
    painter.lines(top, header);
    // A divergence shows two texts side by side, so it needs the whole width.
    let has_two_sides = session.tab == Tab::Replay && session.replay.document.is_some();
    let [left, divider, right] = match session.pane {
        Pane::Summary => {
            let lines = summary::lines(session, area.width.into(), middle.height.into());
            let [above, rest] = Layout::vertical([Length(lines.len() as u16), Fill(1)]).areas(middle);
            painter.lines(above, lines);
            [if rest.height >= MIN_TIMELINE { rest } else { Rect::ZERO }, Rect::ZERO, Rect::ZERO]
        }
        Pane::Timeline if session.is_zoomed => [middle, Rect::ZERO, Rect::ZERO],
        Pane::Detail if session.is_zoomed => [Rect::ZERO, Rect::ZERO, middle],
        _ if area.width >= SIDE_BY_SIDE && !has_two_sides => {
            Layout::horizontal([Length((area.width / 2).min(100)), Length(1), Fill(1)]).areas(middle)
        }
        Pane::Timeline => Layout::vertical([Percentage(50), Length(0), Fill(1)]).areas(middle),
        Pane::Detail => Layout::vertical([Length((middle.height / 5).max(4)), Length(0), Fill(1)]).areas(middle),
    };
    painter.lines(divider, (0..divider.height).map(|row| Line::of(Tone::Faint, if row == 0 { "┬" } else { "│" })));
    let below_title = |pane: Rect| Rect { y: pane.y + 1, height: pane.height - 1, ..pane };
    if !left.is_empty() {
        timeline::draw(painter, below_title(left), session);
        painter.line(left, 0, timeline_title(session, left.width.into()));
    }
    if !right.is_empty() {
        detail(painter, Rect { x: right.x + 1, width: right.width - 1, ..below_title(right) }, session);
        painter.line(right, 0, detail_title(session, right.width.into()));
    }
    bottom_line(painter, bottom, session, has_list);
    if let Some(error) = session.prompt.as_ref().and_then(|prompt| prompt.error.as_deref()) {
        let rows =
            Document::of(Tone::Bad, error).rows(Position::default(), 4, area.width.into(), &Highlights::default());
        let rows = rows.unwrap_or_default().0;
        painter.lines(Rect { y: bottom.y - rows.len() as u16, height: rows.len() as u16, ..bottom }, rows);
    }
}

/// Puts the selected tab's name in brackets, and in reverse video if its pane is active.
fn title(name: &str, is_active: bool) -> Line {
    Line::of(if is_active { Tone::Current } else { Tone::Strong }, format!("[{name}]"))
}

fn timeline_title(session: &SessionScreen, width: usize) -> Line {
    let mut left = Line::of(Tone::Faint, "─").then(title("Timeline", session.pane == Pane::Timeline));
    let mut right = String::new();
    if session.timeline.selection.is_some() {
        left = left.and(Tone::Accent, format!(" {} ", session.finder.filter_text));
        right = matches(session);
    } else if let (hidden @ 1.., false) = (session.open_journal.tree().routine, session.timeline.shows_routine) {
        right = format!(" {hidden} routine folded ({}) ", Action::Routine.key());
    }
    if session.is_following && session.checks.is_live {
        left = left.and(Tone::Accent, " following ");
    }
    rule(left, Line::of(Tone::Faint, right), width)
}

fn matches(session: &SessionScreen) -> String {
    let Some(selection) = &session.timeline.selection else { return String::new() };
    let mut words = format!(" {} {}", selection.matches, if selection.matches == 1 { "match" } else { "matches" });
    let steps = session.open_journal.tree().steps();
    if selection.tested < steps {
        words += &format!(" in {}%", selection.tested * 100 / steps);
    }
    if selection.unreadable > 0 {
        words += &format!(", {} unreadable", selection.unreadable);
    }
    words + " "
}

fn detail_title(session: &SessionScreen, width: usize) -> Line {
    let call = if session.is_raw { "Call, raw" } else { "Call" };
    let tabs = [
        (Tab::Call, call),
        (Tab::Conversation, "Conversation"),
        (Tab::Grants, "Grants"),
        (Tab::Changes, "Changes"),
        (Tab::Replay, "Replay"),
    ];
    let mut left = Line::of(Tone::Faint, "─");
    for (tab, name) in tabs {
        let key = Action::Show(tab).key();
        left = match tab == session.tab {
            true => left.then(title(&format!("{key} {name}"), session.pane == Pane::Detail)),
            false if width < 54 || (tab == Tab::Replay && width < 64) => left.and(Tone::Accent, format!(" {key} ")),
            false => left.and(Tone::Accent, format!(" {key}")).and(Tone::Faint, format!(" {name} ")),
        };
    }
    let mut right = session.detail.viewport.as_ref().and_then(Viewport::percent).map(|percent| format!(" {percent}% "));
    if session.is_zoomed {
        right = Some(format!(" step {}{}", session.timeline.row().step, right.as_deref().unwrap_or(" ")));
    }
    rule(left, Line::of(Tone::Faint, right.unwrap_or_default()), width)
}

fn detail(painter: &mut Painter, area: Rect, session: &mut SessionScreen) {
    let Some(viewport) = &mut session.detail.viewport else {
        return painter.lines(area, session.timeline.focus().map(|_| Line::of(Tone::Faint, "Reading…")));
    };
    match viewport.rows(area.width.into(), area.height.into(), session.finder.highlight()) {
        Ok(rows) => painter.lines(area, rows),
        Err(error) => {
            let words = session.open_journal.explain(&error);
            *viewport = Viewport::new(Arc::new(Document::of(Tone::Bad, &words)));
            painter.line(area, 0, Line::of(Tone::Bad, words));
        }
    }
}

fn bottom_line(painter: &mut Painter, area: Rect, session: &SessionScreen, has_list: bool) {
    if let Some(prompt) = &session.prompt {
        let (label, aside) = match prompt.purpose {
            Purpose::Search => ("/", String::new()),
            Purpose::GoTo => (":", format!("a step from 1 to {} ", session.open_journal.tree().steps())),
            Purpose::Filter if prompt.text().is_empty() => ("filter: ", FILTER_EXAMPLE.into()),
            Purpose::Filter => ("filter: ", matches(session)),
        };
        return painter.prompt(area, label, prompt, Line::of(Tone::Faint, aside));
    }
    let status = match (&session.message, session.awaited) {
        (Some(message), _) => Some(message.clone()),
        (_, Some(row)) => Some(Line::of(Tone::Plain, format!("Waiting for step {} to be checked…", row.step))),
        _ if session.finder.is_searching() => {
            Some(Line::of(Tone::Plain, format!("Searching… {}%", session.finder.searched_percent)))
        }
        _ => session.replay.progress(),
    };
    let mut wanted = Vec::new();
    let mut offer = |is_apt: bool, action, word| wanted.extend((is_apt && status.is_none()).then_some((action, word)));
    let is_confined = session.checks.report.as_ref().is_some_and(|report| report.origin == Some(Origin::Confined));
    let is_in_detail = session.pane == Pane::Detail;
    let is_in_summary = session.pane == Pane::Summary;
    let findings = session.checks.current_findings();
    let line = findings.and_then(|findings| session.summary_line(&findings.sections)).filter(|_| is_in_summary);
    let has_cause = match line {
        Some((_, line)) => line.cause.is_some(),
        None => findings.is_some_and(|findings| findings.cause_of(session.timeline.row()).is_some()),
    };
    let has_link = session.detail.viewport.as_ref().and_then(Viewport::link).is_some();
    let has_refusal = session.open_journal.tree().refusals > 0 || findings.is_some_and(|it| it.declined() > 0);
    offer(has_cause, Action::Cause, "cause");
    offer(line.is_some_and(|(_, line)| line.step.is_some()), Action::Open, "step");
    offer(is_in_summary, Action::OtherPane, "timeline");
    offer(line.is_some(), Action::Line(Direction::Forward), "down");
    offer(!is_in_summary, Action::Summary, "summary");
    offer(!is_in_summary && session.finder.phrase.is_some(), Action::Match(Direction::Forward), "next match");
    offer(!is_in_summary && has_link, Action::FollowLink, "follow link");
    offer(has_refusal, Action::Refusal(Direction::Forward), "refusal");
    offer(true, Action::Failure(Direction::Forward), "failure");
    offer(true, Action::Search, "search");
    offer(!is_in_detail, Action::Filter, "filter");
    offer(!is_in_summary, Action::OtherPane, if is_in_detail { "timeline" } else { "detail" });
    offer(!is_in_summary, Action::Raw, if session.is_raw { "formatted" } else { "raw" });
    offer(is_confined, Action::ReplaySession, "replay");
    offer(true, Action::CopyPane, "copy");
    offer(!is_in_summary, Action::Zoom, "zoom");
    offer(!is_in_summary, Action::GoTo, "step");
    wanted.extend([(Action::Help, "help"), (Action::Close, if has_list { "sessions" } else { "quit" })]);
    let width = area.width.into();
    let hints = hints(&wanted, area.width.into());
    let line = match status.map(|status| Line::of(Tone::Plain, " ").then(status)) {
        Some(status) if status.width() + hints.width() > width => status,
        Some(status) => status.spread(hints, width),
        None => hints,
    };
    painter.line(area, 0, line);
}
