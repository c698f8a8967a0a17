//! How a replay ended, with the two sides of a divergence next to each other.

use verbatim_format::text::count;
use verbatim_replayer::component::{Report, Verdict};

use crate::document::Document;
use crate::styled::{Line, Tone};

pub fn replay(scope: &str, report: &Report) -> Document {
    let tone = match report.verdict {
        Verdict::Matched => Tone::Good,
        Verdict::Incomplete => Tone::Warning,
        Verdict::Diverged | Verdict::Broken => Tone::Bad,
    };
    let mut document = Document::default();
    document.item(Line::of(tone, format!("{:9} ", report.verdict.into_str())), Tone::Strong, scope);
    report.reason.iter().for_each(|reason| document.field("why", Tone::Plain, reason));
    if let Some(divergence) = &report.divergence {
        let location = format!("step {}, by {}: {}", divergence.step, divergence.component, divergence.kind.into_str());
        document.field("at", Tone::Plain, &location);
        document.link(divergence.step);
        let between = |sign| Line::of(Tone::Faint, format!(" {sign} "));
        document.gap();
        document.pair(between('│'), Tone::Strong, "Recorded", "Replayed");
        document.pair(between('│'), Tone::Plain, &divergence.recorded, &divergence.replayed);
        for difference in &divergence.differences {
            let [recorded, replayed] =
                [&difference.recorded, &difference.replayed].map(|side| side.as_deref().unwrap_or("(nothing)"));
            document.item(Line::of(Tone::Faint, "at "), Tone::Accent, &difference.path);
            document.pair(between('≠'), Tone::Plain, recorded, replayed);
        }
        document.gap();
    }
    if report.executed > 0 {
        let fuel = if report.fuel_compared { "with fuel" } else { "but not by fuel: another engine recorded it" };
        document.field(
            "executed",
            Tone::Plain,
            &format!("{}, compared exactly, {fuel}", count(report.executed, "instance")),
        );
    }
    if !report.trusted {
        document.field("signer", Tone::Warning, "not trusted");
    }
    document
}
