//! The keys, in as many columns as fit.

use ratatui::layout::{Constraint, Layout, Rect};

use super::paint::{Painter, hints};
use crate::keys::{Action, Binding, Direction, GROUPS};
use crate::styled::{Line, Tone};

const COLUMN: usize = 40;
const LEGEND: [(&str, &str); 10] = [
    ("filter", "word \"a phrase\" kind:http,file outcome:denied tool:read -kind:poll"),
    ("", "component:files host:example.com path:/notes step:7..20 since:2h"),
    ("!  ‹c›", "a line of the summary deserves a look; it has a cause"),
    ("proven", "Verbatim saw it happen, and a trusted key signed that"),
    ("reported", "the agent, its transcript or its provider says so"),
    ("heuristic", "it is inferred from matching text, or from a command's words"),
    ("= ≠", "the step matched, or diverged, when it was replayed"),
    ("UNPROVEN", "no good signature covers the step"),
    ("██▌", "how long the call took, against the session's longest"),
    ("│", "stands before recorded text"),
];

fn group((name, bindings): &(&str, &[Binding])) -> Vec<Line> {
    let line = |binding: &Binding| {
        let mut keys = binding.keys.iter().map(ToString::to_string).take(2).collect::<Vec<_>>().join(" ");
        if keys.chars().count() > 7 {
            keys = binding.keys[0].to_string();
        }
        Line::of(Tone::Accent, format!(" {keys:8}")).and(Tone::Plain, binding.help)
    };
    [Line::of(Tone::Strong, format!(" {name}"))].into_iter().chain(bindings.iter().map(line)).collect()
}

pub fn draw(painter: &mut Painter, area: Rect, top: &mut usize) {
    let [middle, bottom] = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(area);
    let mut lines = Vec::new();
    for band in GROUPS.chunks((usize::from(area.width) / COLUMN).max(1)) {
        let columns: Vec<_> = band.iter().map(group).collect();
        for row in 0..=columns.iter().map(Vec::len).max().unwrap_or(0) {
            let cells = columns.iter().map(|column| column.get(row).cloned().unwrap_or_default().fit(COLUMN));
            lines.push(cells.fold(Line::default(), Line::then));
        }
    }
    lines.extend(LEGEND.map(|(sign, words)| Line::of(Tone::Accent, format!(" {sign:10}")).and(Tone::Plain, words)));
    let hidden = lines.len().saturating_sub(middle.height.into());
    *top = hidden.min(*top);
    painter.lines(middle, lines.into_iter().skip(*top));
    let keys = [(Action::Page(Direction::Forward), "more"), (Action::Close, "back")];
    painter.line(bottom, 0, hints(&keys[usize::from(*top == hidden)..], area.width.into()));
}
