//! Steps as lines of a listing: their order, and their words.

use std::collections::{HashMap, HashSet};

use verbatim_format::{Journal, Kind, Outline, Status, text};
use verbatim_providers::{StopReason, Usage};

use super::{Branch, CutCall, Description, Permission, ReportedCall, View};

/// Every step with its depth, each before the steps beneath it.
pub struct Tree<'a> {
    journal: &'a Journal,
    levels: Vec<std::vec::IntoIter<u64>>,
    /// The model steps of subagents, by the step that started them.
    adopted: HashMap<u64, Vec<u64>>,
    moved: HashSet<u64>,
}

impl<'a> Tree<'a> {
    /// Starts at the first step that has no parent.
    pub fn new(journal: &'a Journal) -> Self {
        let levels = vec![journal.children(None).into_iter()];
        Self { journal, levels, adopted: HashMap::new(), moved: HashSet::new() }
    }

    /// Like [`Self::new`], but the model steps of an outside process's subagent lie beneath the step that started it.
    pub fn with_branches(view: &mut View<'a>) -> Self {
        let journal = view.journal();
        let mut tree = Self::new(journal);
        let outlines = (1..=journal.step_count()).filter_map(|step| journal.outline(step));
        for outline in outlines.filter(|outline| outline.kind == Kind::Exchange) {
            // A step that cannot be read stays where it is, and fails when it is described.
            if let Ok(Branch::Subagent { started_at: Some(start), first_step, .. }) = view.branch(outline.step)
                && start < first_step
                && journal.outline(start).is_some_and(|start| start.component == outline.component)
            {
                tree.adopted.entry(start).or_default().push(outline.step);
                tree.moved.insert(outline.step);
            }
        }
        tree.levels = vec![tree.children(None).into_iter()];
        tree
    }

    fn children(&mut self, parent: Option<u64>) -> Vec<u64> {
        let mut children = self.journal.children(parent);
        children.retain(|step| !self.moved.contains(step));
        children.extend(parent.and_then(|parent| self.adopted.remove(&parent)).unwrap_or_default());
        children
    }
}

impl Iterator for Tree<'_> {
    type Item = (Outline, usize);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(step) = self.levels.last_mut()?.next() else {
                self.levels.pop();
                continue;
            };
            let outline = self.journal.outline(step)?;
            let depth = self.levels.len() - 1;
            if outline.has_children || self.adopted.contains_key(&step) {
                let children = self.children(Some(step));
                self.levels.push(children.into_iter());
            }
            return Some((outline, depth));
        }
    }
}

/// Formats a duration, such as `850µs`, `12ms`, `3.4s`, `2m05s` or `1h02m`.
pub fn duration(microseconds: u64) -> String {
    let seconds = microseconds / 1_000_000;
    match microseconds {
        0..1_000 => format!("{microseconds}µs"),
        1_000..1_000_000 => format!("{}ms", microseconds / 1_000),
        1_000_000..60_000_000 => format!("{seconds}.{}s", microseconds / 100_000 % 10),
        60_000_000..3_600_000_000 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Formats a size, such as `512 B` or `1.5 KiB`.
pub fn byte_size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0).min(3) {
        0 => format!("{bytes} B"),
        power => {
            format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), ["KiB", "MiB", "GiB"][power as usize - 1])
        }
    }
}

/// Formats a usage, such as `120 in, 14 out`.
pub fn token_counts(usage: Usage) -> String {
    let part = |count, name| if count == 0 { String::new() } else { format!(" ({count} {name})") };
    let cached = part(usage.cached_tokens, "cached");
    let reasoning = part(usage.reasoning_tokens, "reasoning");
    format!("{} in{cached}, {} out{reasoning}", usage.input_tokens, usage.output_tokens)
}

/// The start of a text on one line, with control characters escaped.
pub fn one_line(whole: &str, letters: usize) -> String {
    let start = text::shorten(whole.trim_start(), letters);
    let lines: Vec<_> = start.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    text::inert_line(&lines.join(" ")).into()
}

impl Description {
    /// What was done, in the words that follow the kind in a listing. Control characters are escaped.
    pub fn headline(&self, letters: usize) -> String {
        let target = text::inert_line(&text::shorten(&self.target, letters)).into_owned();
        let action = one_line(&self.action, 40);
        let excerpt = one_line(&self.excerpt, letters);
        let words = match self.kind {
            Kind::Run => vec![one_line(&self.component, letters)],
            Kind::User if self.action == "say" => vec!["is told:".into(), excerpt],
            Kind::User if self.outcome.is_none() => vec!["is awaited".into()],
            Kind::User if excerpt.is_empty() => vec!["has finished".into()],
            Kind::User => vec!["asks:".into(), excerpt],
            Kind::Model => vec![target, self.answer(letters)],
            Kind::Tool | Kind::Process | Kind::Command | Kind::Sandbox | Kind::Snapshot => vec![target, excerpt],
            Kind::Mcp if action.is_empty() && !excerpt.is_empty() => vec!["other output:".into(), excerpt],
            Kind::Load | Kind::Socket | Kind::Dns | Kind::Import | Kind::Unrecognised => vec![target],
            _ => vec![action, target, excerpt],
        };
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// What the model asked for or said. Control characters are escaped.
    pub fn answer(&self, letters: usize) -> String {
        let Some(model) = &self.model else { return String::new() };
        let names: Vec<_> = model.tool_calls.iter().map(|call| call.name.as_str()).collect();
        match (names.is_empty(), model.text.is_empty()) {
            (false, _) => format!("→ {}", one_line(&names.join(", "), letters)),
            (true, false) => format!("→ “{}”", one_line(&model.text, letters)),
            (true, true) if model.stop == StopReason::Refusal => "→ refused or filtered".into(),
            (true, true) => String::new(),
        }
    }

    /// Whether this is a command that ended with a status that the kernel did not tell, so that `ok` would mislead.
    pub fn has_unknown_status(&self) -> bool {
        self.kind == Kind::Command && self.outcome == Some(Status::Ok) && self.status.is_none()
    }

    /// The explanation of a failure, unless it only repeats a command's exit status.
    pub fn explanation(&self) -> Option<&str> {
        let repeat = self.status.filter(|_| self.kind == Kind::Command).map(|status| format!("exit status {status}"));
        self.message.as_deref().filter(|message| Some(*message) != repeat.as_deref())
    }

    /// The outcome, with the status and the kind of failure. Control characters are escaped.
    pub fn result(&self) -> String {
        if self.has_unknown_status() {
            return "ended, status unknown".into();
        }
        if let (Kind::Command, Some(Status::Ok | Status::Error), Some(status)) = (self.kind, self.outcome, self.status)
        {
            return format!("exit {status}");
        }
        let mut words = vec![Status::name(self.outcome).to_owned()];
        words.extend(self.status.map(|status| status.to_string()));
        words.extend(self.code.as_ref().map(|code| format!("({})", one_line(&code.to_string(), 40))));
        words.join(" ")
    }
}

impl CutCall {
    /// The tool and what came of its arguments. Control characters are escaped.
    pub fn headline(&self, letters: usize) -> String {
        format!("{} {}", one_line(&self.name, letters), one_line(&self.arguments, letters))
    }
}

impl ReportedCall {
    /// The outcome, and what the person answered if they were asked.
    pub fn result_summary(&self) -> String {
        let permission = match self.permission {
            Some(Permission::Approved) => ", approved by the user",
            Some(Permission::Declined) => ", declined by the user",
            None => "",
        };
        format!("{}{permission}", Status::name(self.outcome))
    }

    /// The tool and its arguments. Control characters are escaped.
    pub fn headline(&self, letters: usize) -> String {
        if self.target.is_empty() {
            return format!("result of the earlier call {}", one_line(&self.id, letters));
        }
        format!("{} {}", one_line(&self.target, letters), one_line(&self.arguments.to_string(), letters))
    }
}
