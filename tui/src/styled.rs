//! Lines of styled text. All text enters through [`Line::push`], which escapes what a terminal would act on.

use unicode_width::UnicodeWidthChar;
use verbatim_format::text::inert_line;

/// The style of a span. It never carries meaning that the words do not, so the viewer works without colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Faint,
    Strong,
    Accent,
    Good,
    Warning,
    Bad,
    /// A match of the search.
    Found,
    /// The match that the search is at.
    Current,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    spans: Vec<(Tone, String)>,
}

/// Returns a character's width, erring on the wide side: a variation selector may widen the character before it.
pub fn char_width(character: char) -> usize {
    if character == '\u{fe0f}' { 1 } else { character.width().unwrap_or(0) }
}

impl Line {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn push(&mut self, tone: Tone, text: impl AsRef<str>) {
        if !text.as_ref().is_empty() {
            self.spans.push((tone, inert_line(text.as_ref()).into_owned()));
        }
    }

    pub fn and(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        self.push(tone, text);
        self
    }

    pub fn then(mut self, other: Line) -> Self {
        self.spans.extend(other.spans);
        self
    }

    pub fn spans(&self) -> &[(Tone, String)] {
        &self.spans
    }

    pub fn text(&self) -> String {
        self.spans.iter().map(|(_, text)| text.as_str()).collect()
    }

    pub fn width(&self) -> usize {
        self.spans.iter().flat_map(|(_, text)| text.chars()).map(char_width).sum()
    }

    pub fn in_tone(mut self, tone: Tone) -> Self {
        self.spans.iter_mut().for_each(|span| span.0 = tone);
        self
    }

    /// Pads the line, or cuts it with an ellipsis, to exactly `width` columns.
    pub fn fit(self, width: usize) -> Self {
        if let Some(spare) = width.checked_sub(self.width()) {
            return self.and(Tone::Plain, " ".repeat(spare));
        }
        let Some(mut room) = width.checked_sub(1) else { return Self::default() };
        let mut cut = Self::default();
        for (tone, text) in self.spans {
            let overflows = |(_, character): &(usize, char)| match room.checked_sub(char_width(*character)) {
                Some(left) => {
                    room = left;
                    false
                }
                None => true,
            };
            let Some((end, _)) = text.char_indices().find(overflows) else {
                cut.spans.push((tone, text));
                continue;
            };
            cut.spans.push((tone, format!("{}…{}", &text[..end], " ".repeat(room))));
            break;
        }
        cut
    }

    /// Puts `right` at the right edge, and fits this line into the remaining width.
    pub fn spread(self, right: Line, width: usize) -> Self {
        self.fit(width.saturating_sub(right.width())).then(right).fit(width)
    }
}
