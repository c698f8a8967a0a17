//! The list of sessions.

use ratatui::layout::{Constraint, Layout, Rect};
use verbatim_format::text::count;
use verbatim_inspect::view::{Summary, one_line};

use super::paint::{Painter, hints, verdict_tone};
use crate::keys::{Action, Direction};
use crate::panes;
use crate::state::list::{CheckedJournal, List, ListEntry};
use crate::styled::{Line, Tone};

/// From this width up, times show their year and seconds, and the audit has a column.
const WIDE: usize = 110;

pub fn draw(painter: &mut Painter, area: Rect, list: &mut List) {
    use Constraint::{Fill, Length};
    let [top, middle, about, bottom] = Layout::vertical([Length(2), Fill(1), Length(3), Length(1)]).areas(area);
    let width = usize::from(area.width);
    list.fit(middle.height.into());
    let entries = list.entries.as_deref().unwrap_or_default();

    let mut total = count(entries.len() as u64, "session");
    if !list.query.is_empty() {
        let unread = entries.iter().filter(|entry| entry.checked.is_none()).count();
        total = format!("{} of {total} hold “{}”", list.shown.len(), list.query);
        total.extend((unread > 0).then(|| format!("; {unread} still to be read")));
    }
    let names = ["time (UTC)", "name", "origin", "prompt", "calls", "tokens", "refused", "verify", "audit"];
    let title =
        Line::of(Tone::Strong, " Verbatim  ").and(Tone::Plain, if list.entries.is_some() { &total } else { "" });
    painter.lines(top, [title, row(" ", names.map(|name| Line::of(Tone::Faint, name)), width)]);

    let rows = list.window.clone().map(|position| {
        let is_chosen = position == list.cursor;
        let line = row(if is_chosen { ">" } else { " " }, cells(&entries[list.shown[position]], width), width);
        if is_chosen { line.in_tone(Tone::Current) } else { line }
    });
    painter.lines(middle, rows);
    if list.entries.as_ref().is_some_and(Vec::is_empty) {
        painter.line(middle, 1, Line::of(Tone::Plain, " Nothing has been recorded yet. Try: verbatim demo"));
    }
    painter.line(about, 0, Line::of(Tone::Faint, "─".repeat(width)));
    if let Some(entry) = list.shown.get(list.cursor).map(|position| &entries[*position]) {
        footer(entry).into_iter().zip(1..).for_each(|(line, row)| painter.line(about, row, line));
    }

    let keys = [
        (Action::Open, "open"),
        (Action::Line(Direction::Forward), "down"),
        (Action::Line(Direction::Back), "up"),
        (Action::Search, "search"),
        (Action::Help, "help"),
        (Action::Close, "quit"),
    ];
    match (&list.prompt, &list.error) {
        (Some(prompt), _) => painter.prompt(bottom, "/", prompt, Line::default()),
        (_, Some(error)) => painter.line(bottom, 0, Line::of(Tone::Bad, format!(" {error}"))),
        _ => painter.line(bottom, 0, hints(&keys, width)),
    }
}

fn row(cursor: &str, cells: [Line; 9], width: usize) -> Line {
    let [time, name, origin, prompt, calls, tokens, refused, verify, audit] = cells;
    let cell = |line: Line, width| line.fit(width).and(Tone::Plain, " ");
    let number = |line: Line, width| cell(Line::default().spread(line, width), width);
    let (time, name) = if width >= WIDE { (cell(time, 20), cell(name, 16)) } else { (cell(time, 11), cell(name, 8)) };
    let left = Line::of(Tone::Plain, cursor).then(time).then(name).then(cell(origin, 8)).then(prompt);
    let mut right = Line::of(Tone::Plain, " ");
    if width >= 76 {
        right = right.then(number(calls, 5)).then(number(tokens, 6)).then(number(refused, 7));
    }
    right = right.then(verify.fit(if width >= WIDE { 12 } else { 11 }));
    left.spread(if width >= WIDE { right.then(audit.fit(9)) } else { right }, width)
}

fn short(number: u64) -> String {
    match number {
        0..10_000 => number.to_string(),
        10_000..10_000_000 => format!("{}k", number / 1_000),
        _ => format!("{}M", number / 1_000_000),
    }
}

fn cells(entry: &ListEntry, width: usize) -> [Line; 9] {
    let mut cells = <[Line; 9]>::default();
    match &entry.checked {
        None => cells[7] = Line::of(Tone::Faint, "checking"),
        Some(Err(_)) => cells[7] = Line::of(Tone::Bad, "unreadable"),
        Some(Ok(CheckedJournal { summary, verify, audit })) => {
            if let Some(Summary { time, name, origin, prompt, model_calls, tool_calls, usage, refusals, .. }) = summary
            {
                let time = time.to_seconds();
                let plain = [
                    if width >= WIDE { &time } else { &time[time.len() - 14..time.len() - 3] },
                    name,
                    origin.into_str(),
                    &one_line(prompt.as_deref().unwrap_or_default(), width),
                    &short(model_calls + tool_calls),
                    &short(usage.input_tokens.saturating_add(usage.output_tokens)),
                ];
                cells.iter_mut().zip(plain).for_each(|(cell, text)| *cell = Line::of(Tone::Plain, text));
                cells[6] = Line::of(if *refusals > 0 { Tone::Bad } else { Tone::Faint }, short(*refusals));
            }
            cells[7] = Line::of(verdict_tone(*verify), verify.into_str());
            cells[8] = Line::of(panes::verdict_tone(*audit), audit.into_str());
            // With no column of its own, a violation must not hide behind `intact`.
            if width < WIDE && *audit == verbatim_audit::Verdict::Violated {
                cells[7] = cells[8].clone();
            }
        }
    }
    cells
}

fn footer(entry: &ListEntry) -> [Line; 2] {
    let path = Line::of(Tone::Faint, format!(" {}", entry.path.display()));
    match &entry.checked {
        Some(Ok(CheckedJournal { summary: Some(summary), verify, audit })) => [
            Line::of(Tone::Faint, " verify ")
                .and(verdict_tone(*verify), verify.into_str())
                .and(Tone::Faint, "  audit ")
                .and(panes::verdict_tone(*audit), audit.into_str())
                .and(Tone::Faint, format!("  {:.8}  {}  ", summary.session, count(summary.steps, "step")))
                .and(Tone::Strong, &summary.name),
            Line::of(Tone::Plain, format!(" {}", one_line(summary.prompt.as_deref().unwrap_or_default(), 500))),
        ],
        Some(Err(error)) => [path, Line::of(Tone::Bad, format!(" {error}"))],
        _ => [path, Line::default()],
    }
}
