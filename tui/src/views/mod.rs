//! Draws the state. Only this folder, `screen` and `terminal` know of ratatui.

mod header;
mod help;
mod list;
mod paint;
mod session;
mod summary;
mod timeline;

use ratatui::Frame;

use self::paint::Painter;
use crate::state::App;
use crate::styled::{Line, Tone};

const MIN_SIZE: (u16, u16) = (40, 12);

/// Draws a frame. This also tells the state what is visible, so that only that is read.
pub fn draw(app: &mut App, frame: &mut Frame, has_colour: bool) {
    let area = frame.area();
    let painter = &mut Painter { frame, has_colour };
    match (&mut app.help, &mut app.session, &mut app.list) {
        _ if area.width < MIN_SIZE.0 || area.height < MIN_SIZE.1 => {
            painter.line(area, 0, Line::of(Tone::Plain, format!("Needs {}×{}", MIN_SIZE.0, MIN_SIZE.1)));
        }
        (Some(top), ..) => help::draw(painter, area, top),
        (_, Some(session), list) => session::draw(painter, area, session, list.is_some()),
        (_, _, Some(list)) => list::draw(painter, area, list),
        (None, None, None) => {}
    }
}
