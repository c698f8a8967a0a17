//! The Replay pane before any replay: what can be run again, and how.

use verbatim_format::{Journal, Kind, Origin};

use crate::document::Document;
use crate::keys::Action;
use crate::styled::{Line, Tone};

pub fn replay_guide(journal: &Journal) -> Document {
    let mut outlines = (1..=journal.step_count()).filter_map(|step| journal.outline(step));
    let mut document = Document::default();
    let one = Action::ReplayCall.key();
    let path = journal.path().to_string_lossy();
    let path = shlex::try_quote(&path).unwrap_or("JOURNAL".into());
    let mut offer = |purpose: &str, command: Option<String>| {
        document.gap();
        document.paragraph(Tone::Plain, purpose);
        command.iter().for_each(|command| document.item(Line::of(Tone::Faint, "  $ "), Tone::Accent, command));
    };
    let with_command = Some(format!("verbatim replay {path} -- COMMAND"));
    match journal.start().map_or(Origin::Confined, |start| start.origin) {
        Origin::Confined => {
            let all = Action::ReplaySession.key();
            let keys = format!("{one} executes the focused tool call again, and {all} the whole session.");
            return Document::of(Tone::Plain, &format!("{keys} No effect is repeated."));
        }
        Origin::Contained => {
            offer(
                "The viewer starts no process. This runs the recorded command again, in a sandbox with no network, \
                 on a copy of its first snapshot:",
                Some(format!("verbatim replay {path}")),
            );
            offer(
                "This runs it up to a model call, and lets it go on live in another folder:",
                Some(format!("verbatim fork {path} --at STEP --spec SPEC --to FOLDER")),
            );
            offer("This runs another command against the same answers:", with_command);
        }
        _ if outlines.any(|outline| matches!(outline.kind, Kind::Exchange | Kind::Mcp)) => offer(
            "This journal holds a process's calls, and not its code or files. To run a command in a sandbox with no \
             network, and answer its calls from the journal:",
            with_command,
        ),
        _ => offer(
            "This journal holds no code and no requests, so it cannot be replayed. To record a session that can be:",
            Some("verbatim record --spec SPEC -- COMMAND".into()),
        ),
    }
    if journal.components().iter().any(|component| component.origin == Origin::Confined) {
        offer(&format!("At a call of a confined tool, {one} executes that call again here."), None);
    }
    document
}
