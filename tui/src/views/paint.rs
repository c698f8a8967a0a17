//! Tones as styles, and the pieces that every screen has.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{self, Span};
use verbatim_format::Verdict;

use crate::keys::Action;
use crate::state::prompt::Prompt;
use crate::styled::{Line, Tone};

pub struct Painter<'a, 'b> {
    pub frame: &'a mut Frame<'b>,
    pub has_colour: bool,
}

pub fn verdict_tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Intact => Tone::Good,
        Verdict::Broken | Verdict::Conflict => Tone::Bad,
        _ => Tone::Warning,
    }
}

/// Lays out as many key hints as fit, starting with the first. The last two are always kept.
pub fn hints(hints: &[(Action, &str)], width: usize) -> Line {
    let mut lines: Vec<_> = hints
        .iter()
        .map(|(action, word)| {
            Line::of(Tone::Accent, format!(" {}", action.key())).and(Tone::Plain, format!(" {word} "))
        })
        .collect();
    while lines.len() > 2 && lines.iter().map(Line::width).sum::<usize>() > width {
        lines.remove(lines.len() - 3);
    }
    lines.into_iter().fold(Line::default(), Line::then)
}

/// Builds a horizontal rule across a pane, with text at either end.
pub fn rule(left: Line, right: Line, width: usize) -> Line {
    let right = if left.width() + right.width() > width { Line::default() } else { right };
    let fill = width.saturating_sub(left.width() + right.width());
    left.and(Tone::Faint, "─".repeat(fill)).then(right)
}

impl Painter<'_, '_> {
    /// Only the terminal's own palette and background are used, and not yellow, so that light and dark both work.
    fn style(&self, tone: Tone) -> Style {
        let (style, colour) = match tone {
            Tone::Plain => (Style::new(), None),
            Tone::Faint => (Style::new().dim(), None),
            Tone::Strong => (Style::new().bold(), None),
            Tone::Accent => (Style::new(), Some(Color::Cyan)),
            Tone::Good => (Style::new(), Some(Color::Green)),
            Tone::Warning => (Style::new().bold(), Some(Color::Magenta)),
            Tone::Bad => (Style::new().bold(), Some(Color::Red)),
            Tone::Found => (Style::new().bold().underlined(), None),
            Tone::Current => (Style::new().reversed(), None),
        };
        colour.filter(|_| self.has_colour).map_or(style, |colour| style.fg(colour))
    }

    pub fn line(&mut self, area: Rect, row: usize, line: Line) {
        if row < area.height.into() {
            let line = line.fit(area.width.into());
            let spans = line.spans().iter().map(|(tone, text)| Span::styled(text, self.style(*tone)));
            let line = text::Line::from_iter(spans);
            self.frame.buffer_mut().set_line(area.x, area.y + row as u16, &line, area.width);
        }
    }

    pub fn lines(&mut self, area: Rect, lines: impl IntoIterator<Item = Line>) {
        lines.into_iter().enumerate().for_each(|(row, line)| self.line(area, row, line));
    }

    /// Draws a prompt. `aside` is shown only if the typed text leaves room for it.
    pub fn prompt(&mut self, area: Rect, label: &str, prompt: &Prompt, aside: Line) {
        let width = usize::from(area.width);
        let label = Line::of(Tone::Accent, label);
        let characters: Vec<_> = prompt.text().chars().collect();
        let cursor = prompt.input.cursor();
        let typed = |range: std::ops::Range<usize>| Line::of(Tone::Plain, String::from_iter(&characters[range]));
        let fits = |first: &usize| label.width() + typed(*first..cursor).width() + 2 < width;
        let first = (cursor.saturating_sub(width)..cursor).find(fits).unwrap_or(cursor);
        let column = label.width() + typed(first..cursor).width();
        let line = label.then(typed(first..characters.len())).and(Tone::Plain, "  ");
        let is_roomy = line.width() + aside.width() <= width;
        self.line(area, 0, if is_roomy { line.spread(aside, width) } else { line });
        self.frame.set_cursor_position((area.x + column as u16, area.y));
    }
}
