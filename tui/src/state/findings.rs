//! What is worked out beside the audit: the summary's lines, and the tool calls that agents only reported.

use std::collections::HashMap;

use verbatim_audit::{Cause, Report, Section, changed_paths};
use verbatim_format::{Kind, Origin, Outline, ReadError, Status};
use verbatim_inspect::view::View;
use verbatim_providers::parse_json;

use super::row::{Part, RowId};

#[derive(Default)]
pub struct Findings {
    pub sections: Vec<Section>,
    causes: Vec<Cause>,
    /// The position of each reported call, by its step and id.
    positions: HashMap<(u64, String), usize>,
    /// The reported calls that failed or were refused, in order.
    pub problems: Vec<(RowId, Status)>,
    /// The calls of unconfined agents that say they change files, in order, with those files.
    pub changes: Vec<(RowId, Vec<String>)>,
}

impl Findings {
    pub fn of(mut view: View, audit: &Report, is_stale: impl Fn() -> bool) -> Self {
        let journal = view.journal();
        let summary = &audit.summary;
        let mut findings = Self { sections: summary.sections(), causes: summary.causes.clone(), ..Self::default() };
        for outline in (1..=audit.steps).take_while(|_| !is_stale()).filter_map(|step| journal.outline(step)) {
            // A step that cannot be read says so in its own row.
            _ = findings.add(&mut view, audit, &outline);
        }
        findings
    }

    fn add(&mut self, view: &mut View, audit: &Report, outline: &Outline) -> Result<(), ReadError> {
        let origin = audit.component(outline.component).map_or(Origin::Confined, |component| component.origin);
        if origin == Origin::Confined {
            return Ok(());
        }
        let step = outline.step;
        let mut add_changes = |row: RowId, outcome: Option<Status>, tool: &str, arguments| {
            // Scans show what a contained process really changed.
            if origin != Origin::Contained && outcome != Some(Status::Denied) {
                let paths = changed_paths(tool, &arguments);
                self.changes.extend((!paths.is_empty()).then_some((row, paths)));
            }
        };
        match (outline.kind, view.kind(outline)?) {
            (Kind::Exchange, Kind::Model) => {
                for (position, call) in view.describe(step)?.sub.into_iter().enumerate() {
                    let row = RowId { step, part: Part::Call(position) };
                    add_changes(row, call.outcome, &call.target, call.arguments.value());
                    self.problems.extend(call.outcome.filter(|status| *status != Status::Ok).map(|it| (row, it)));
                    self.positions.insert((step, call.id), position);
                }
            }
            (_, Kind::Tool) => {
                let text = view.tool_arguments(&view.journal().step(step)?)?;
                let arguments = parse_json(text.as_bytes()).unwrap_or_else(|_| text.into());
                add_changes(step.into(), outline.status, &view.describe_briefly(step)?.target, arguments);
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the row of a step, or of the reported call with this id.
    pub fn row(&self, step: u64, call: Option<&str>) -> RowId {
        let position = call.and_then(|id| self.positions.get(&(step, id.to_owned())));
        RowId { step, part: position.map_or(Part::Step, |position| Part::Call(*position)) }
    }

    pub fn row_of_line(&self, line: &verbatim_audit::Line) -> Option<RowId> {
        Some(self.row(line.step?, line.call.as_deref()))
    }

    pub fn action_row(&self, cause: &Cause) -> RowId {
        self.row(cause.step, cause.call.as_deref())
    }

    pub fn source_row(&self, cause: &Cause) -> RowId {
        self.row(cause.source_step, cause.source_call.as_deref())
    }

    /// Returns the cause of what a row shows. Calls that share a step do not share a cause.
    pub fn cause_of(&self, row: RowId) -> Option<&Cause> {
        self.causes.iter().find(|cause| match row.part {
            Part::Step => cause.step == row.step || cause.effects.contains(&row.step),
            Part::Call(_) | Part::Prompt(_) => self.action_row(cause) == row,
        })
    }

    pub fn cause_of_line(&self, line: &verbatim_audit::Line) -> Option<&Cause> {
        let source = line.cause?;
        let row = self.row_of_line(line)?;
        let related = self.cause_of(row).into_iter().chain(self.causes_from(row));
        related.chain(&self.causes).find(|cause| cause.source_step == source)
    }

    /// Returns the causes whose text was read at a row.
    pub fn causes_from(&self, row: RowId) -> impl Iterator<Item = &Cause> {
        self.causes.iter().filter(move |cause| cause.source_step == row.step && self.source_row(cause) == row)
    }

    /// Counts the reported calls that the user or the agent's own rules turned down.
    pub fn declined(&self) -> usize {
        self.problems.iter().filter(|(_, status)| *status == Status::Denied).count()
    }
}
