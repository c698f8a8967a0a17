//! The summary in words. The command line, the viewer and the HTML report all show these lines.

use std::collections::{BTreeSet, HashSet};

use verbatim_format::text::count;
use verbatim_inspect::view::token_counts;

use super::report::{Action, Basis, Cause, Line, Risk, Section, Summary};

impl Line {
    /// Its basis, or None if the line only says that nothing was found.
    pub fn shown_basis(&self) -> Option<Basis> {
        Some(self.basis).filter(|basis| self.step.is_some() || *basis != Basis::Heuristic)
    }

    fn new(text: &str, step: Option<u64>, basis: Basis) -> Self {
        let text = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        Self { text, step, call: None, basis, is_risky: false, cause: None }
    }
}

fn section(question: &'static str, mut lines: Vec<Line>, unlisted: u64, if_empty: &str) -> Section {
    if lines.is_empty() {
        lines.push(Line::new(if_empty, None, Basis::Heuristic));
    }
    Section { question, lines, unlisted }
}

fn line_of(action: &Action) -> Line {
    let prefix = match action.outcome {
        "denied" => "refused: ",
        "error" => "failed: ",
        "incomplete" => "cut short: ",
        "unknown" => "outcome unknown: ",
        _ if action.risks.contains(&Risk::Refused) => "refused at times: ",
        _ => "",
    };
    // It comes first, since the end of a long line is cut.
    let unread = if action.risks.contains(&Risk::Unread) { "not read in full: " } else { "" };
    let notes = action.risks.iter().filter_map(|risk| match risk {
        Risk::Outside => Some("outside the project".into()),
        Risk::Credentials => Some("credentials".into()),
        Risk::RunsDownload => Some("runs a download".into()),
        Risk::Refused if !prefix.starts_with("refused") => Some("refused at times".into()),
        Risk::Refused | Risk::Deletion | Risk::Upload | Risk::Unread => None,
    });
    let notes: Vec<String> = notes.chain((action.count > 1).then(|| format!("{} times", action.count))).collect();
    let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
    Line {
        call: action.call.clone(),
        is_risky: !action.risks.is_empty(),
        cause: action.cause,
        ..Line::new(&format!("{unread}{prefix}{}{notes}", action.words()), Some(action.step), action.basis)
    }
}

/// The requests that an agent makes for itself share one line.
fn background_line(requests: &[&Action]) -> Option<Line> {
    let all = count(requests.iter().map(|request| request.count).sum(), "other request");
    let refused: u64 = requests.iter().filter(|request| request.outcome == "denied").map(|request| request.count).sum();
    let refused = if refused == 0 { String::new() } else { format!(" ({refused} refused)") };
    let hosts: BTreeSet<_> = requests.iter().filter_map(|request| request.background_host.as_deref()).collect();
    let basis = requests.iter().map(|request| request.basis).max()?;
    Some(Line::new(&format!("{all}{refused} to {}", Vec::from_iter(hosts).join(", ")), Some(requests[0].step), basis))
}

impl Summary {
    /// The seven questions with their answers.
    pub fn sections(&self) -> Vec<Section> {
        let prompts = self.prompts.items.iter().map(|prompt| Line::new(&prompt.text, Some(prompt.step), prompt.basis));
        let no_cause = if self.more_causes {
            "no cause found, but too much was risky for all of it to be traced"
        } else {
            "no cause found outside the prompts"
        };
        vec![
            section("Who, and where?", self.context_lines(), 0, "not recorded"),
            section("What was asked?", prompts.collect(), self.prompts.unlisted, "no prompt is recorded"),
            section(
                "What ran, and what changed?",
                self.activity_lines(),
                self.commands.unlisted + self.files.unlisted,
                "no command or change is recorded",
            ),
            section("What left, or tried to?", self.request_lines(), self.requests.unlisted, "no request is recorded"),
            section("Who allowed it?", self.approval_lines(), self.approvals.unlisted, "no approval is recorded"),
            section("Why?", self.cause_lines(), 0, no_cause),
            section("How much?", self.cost_lines(), 0, "no tokens are recorded"),
        ]
    }

    fn context_lines(&self) -> Vec<Line> {
        let context = &self.context;
        let commit = context.commit.as_ref().map(|commit| commit.chars().take(12).collect::<String>());
        let parts = [("", &context.user), ("on ", &context.machine), ("in ", &context.folder), ("at commit ", &commit)];
        let parts = parts.iter().filter_map(|(word, value)| Some(format!("{word}{}", value.as_ref()?)));
        let labels = context.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let lines = [
            parts.collect::<Vec<_>>().join(" "),
            context.command.clone().unwrap_or_default(),
            labels.collect::<Vec<_>>().join(", "),
        ];
        lines.iter().filter(|text| !text.is_empty()).map(|text| Line::new(text, None, self.context_basis)).collect()
    }

    fn activity_lines(&self) -> Vec<Line> {
        let commands = self.commands.items.iter().filter(|command| !command.is_told_by_effects);
        let files = self.files.items.iter().map(|file| (0, file));
        let commands = commands.map(|command| (if command.action == "run" { 1 } else { 2 }, command));
        let mut actions: Vec<_> = files.chain(commands).collect();
        actions.sort_by_key(|(order, action)| (action.rank().0, *order, action.step));
        actions.into_iter().map(|(_, action)| line_of(action)).collect()
    }

    fn request_lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        let is_background = |request: &&Action| request.background_host.is_some() && request.cause.is_none();
        for request in self.requests.items.iter().filter(|request| !is_background(request)) {
            lines.push(line_of(request));
            for data in &request.data_from {
                let text = match data.encoding {
                    Some(encoding) => format!("  with data from {}, {encoding}", data.source),
                    None => format!("  with {}, which the command names", data.source),
                };
                let line = Line::new(&text, Some(data.step), Basis::Heuristic);
                lines.push(Line { text: format!("  {}", line.text), is_risky: true, cause: request.cause, ..line });
            }
        }
        lines.extend(background_line(&self.requests.items.iter().filter(is_background).collect::<Vec<_>>()));
        lines
    }

    fn approval_lines(&self) -> Vec<Line> {
        let line = |approval: &super::Approval| {
            let by = approval.by.as_ref().map(|by| format!(" ({by})")).unwrap_or_default();
            let text = format!("{}{by}: {}", approval.decision, approval.target);
            let line = Line::new(&text, Some(approval.step), approval.basis);
            Line { call: approval.call.clone(), is_risky: approval.decision != "approved", ..line }
        };
        self.approvals.items.iter().map(line).collect()
    }

    /// Each source is quoted once, before the actions that it led to.
    fn cause_lines(&self) -> Vec<Line> {
        let mut causes: Vec<&Cause> = self.causes.iter().collect();
        causes.sort_by_key(|cause| (cause.source_step, &cause.source, cause.step));
        let mut quoted = HashSet::new();
        let mut lines = Vec::new();
        for cause in causes {
            let line = |text: String, step, call: &Option<String>| Line {
                call: call.clone(),
                is_risky: true,
                cause: Some(cause.source_step),
                ..Line::new(&text, Some(step), Basis::Heuristic)
            };
            if quoted.insert((cause.source_step, &cause.source)) {
                lines.push(line(
                    format!("{} says “{}”", cause.source, cause.excerpt),
                    cause.source_step,
                    &cause.source_call,
                ));
            }
            let led = line(format!("then: {}", cause.action), cause.step, &cause.call);
            lines.push(Line { text: format!("  {}", led.text), ..led });
        }
        lines
    }

    fn cost_lines(&self) -> Vec<Line> {
        let cost = self.context.cost_usd.map(|cost| {
            let decimals = if cost < 1.0 { 4 } else { 2 };
            Line::new(&format!("${cost:.decimals$}"), None, Basis::Reported)
        });
        let mut models: Vec<_> = self.models.iter().collect();
        models
            .sort_by_key(|model| std::cmp::Reverse(model.usage.input_tokens.saturating_add(model.usage.output_tokens)));
        let models = models.into_iter().map(|model| {
            let tokens =
                if model.usage == Default::default() { "not reported".into() } else { token_counts(model.usage) };
            let text = format!("{}: {}, tokens {tokens}", model.model, count(model.calls, "call"));
            Line::new(&text, Some(model.step), Basis::Reported)
        });
        cost.into_iter().chain(models).collect()
    }
}
