use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use verbatim_format::text::{count, inert, inert_json, inert_line};
use verbatim_format::{Home, HomeError, Journal, Kind, Origin, Report, SessionId, UserError, Verdict};
use verbatim_inspect::view::{
    self, Content, Description, Filter, Matcher, Matches, ReportedCall, SessionRecord, Time, Tree, View,
};

use super::verify;
use crate::arguments::{FilterArguments, TrustArguments};
use crate::exit::Exit;
use crate::{error, journals, output};

/// The most characters of recorded text that the line of a step shows.
const HEADLINE_LENGTH: usize = 100;
const MAX_INDENT: usize = 16;

/// List the steps of a session
#[derive(clap::Args)]
#[command(after_help = "\
A filter is a list of terms, all of which must hold:
  word  \"a phrase\"           text in any case, where it first appears and not where it is resent
  kind:model                 or user, tool, command, http, file, store, socket, approval, ...
  outcome:denied             or ok, error, incomplete, unknown
  component:files  tool:read  host:example.com  path:/notes  name:triage
  step:7..20  since:2h  until:2026-03-01  origin:contained  label:ticket=OPS-7
Commas separate alternatives, * stands for any text in a name or path, and - before a term negates it.

Example: verbatim log last 'kind:http,file -outcome:ok'")]
pub struct Arguments {
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    #[command(flatten)]
    filter: FilterArguments,
    /// Also show routine steps, such as clock readings and polls. JSON always has them
    #[arg(long)]
    all: bool,
    /// Add the bodies. With --all, also add grants, facts and the steps that a fork carries from its ancestors
    #[arg(long)]
    full: bool,
    /// Print one JSON object a step
    #[arg(long)]
    json: bool,
    /// Print only the HTTP and MCP calls, with no ids or times, in the form that lies beside a test's journal
    #[arg(long, conflicts_with_all = ["filter", "all", "full", "json"])]
    calls: bool,
    #[command(flatten)]
    trust: TrustArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let filter = arguments.filter.parse()?;
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let path = match home.find_journal(&arguments.journal) {
        Err(HomeError::NoJournal(name)) if name.contains(':') && Filter::parse(&name).is_ok() => {
            let cause = format!("`{}` is a filter, and not a journal", inert_line(&name));
            bail!(UserError::new(cause, "name the journal first, as in `verbatim log last FILTER`"));
        }
        found => found?,
    };
    let journal = journals::load(&path)?;
    let report = journal.report(&trust);
    if arguments.calls {
        return print_calls(&journal, &report);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let mut printer = StepPrinter {
        view: View::new(&journal),
        matcher: Matcher::new(&filter).searching_ahead(),
        is_full: arguments.full,
        shows_everything: arguments.full && arguments.all,
        is_json: arguments.json,
        ancestor: None,
        out: &mut out,
    };
    let verdict = verify::describe(&path, &report);
    let listed = if arguments.json {
        output::note(verdict);
        printer.print_json()
    } else {
        printer
            .print_heading(&verdict, &report)
            .and_then(|()| printer.print_tree(arguments.all || filter.is_selective()))
    };
    let listed = listed.and_then(|()| if printer.shows_everything { printer.print_rest(&filter) } else { Ok(()) });
    let listed = listed.and_then(|()| Ok(out.flush()?)).with_context(|| format!("cannot list {}", path.display()));
    if report.verdict == Verdict::Broken {
        if let Err(error) = listed {
            error::report(&error);
        }
        return Ok(Exit::No);
    }
    listed.map(|()| Exit::Yes)
}

/// Only damage is reported, since git runs this for each version of a journal, whoever signed it.
fn print_calls(journal: &Journal, report: &Report) -> Result<Exit> {
    if report.verdict == Verdict::Broken {
        output::note(verify::describe(journal.path(), report));
        return Ok(Exit::No);
    }
    let text = view::calls_text::calls_text(journal);
    let text = text.with_context(|| format!("cannot list {}", journal.path().display()))?;
    io::stdout().write_all(text.as_bytes())?;
    Ok(Exit::Yes)
}

/// One line of JSON output.
#[derive(Serialize)]
struct Row<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    ancestor: Option<SessionId>,
    #[serde(flatten)]
    item: T,
}

struct StepPrinter<'a, W> {
    view: View<'a>,
    matcher: Matcher,
    is_full: bool,
    shows_everything: bool,
    is_json: bool,
    /// The session that is listed, if it is not the journal's own but one that it carries.
    ancestor: Option<SessionId>,
    out: &'a mut W,
}

impl<W: Write> StepPrinter<'_, W> {
    fn describe(&mut self, step: u64, matches: &Matches) -> Result<Description> {
        let mut bodies = self.is_full.then(|| self.view.bodies(step)).transpose()?;
        if let Some(bodies) = bodies.as_mut().filter(|_| self.shows_everything) {
            bodies.facts = self.view.all_facts(step)?;
        }
        Ok(Description { bodies, ..describe_matching(&mut self.view, step, matches)? })
    }

    fn print_json(&mut self) -> Result<()> {
        let journal = self.view.journal();
        for outline in (1..=journal.step_count()).filter_map(|step| journal.outline(step)) {
            let matches = self.matcher.matching(&mut self.view, &outline)?;
            if !matches.is_empty() {
                let line = inert_json(&Row { ancestor: self.ancestor, item: self.describe(outline.step, &matches)? });
                writeln!(self.out, "{line}")?;
            }
        }
        Ok(())
    }

    /// Prints the text that is in none of the session's own steps.
    fn print_rest(&mut self, filter: &Filter) -> Result<()> {
        self.print_records(self.view.session_records()?, filter)?;
        self.print_records(self.view.unnamed_pieces()?, filter)?;
        let ancestors = self.view.journal().ancestors()?;
        ancestors.iter().zip(1..).try_for_each(|(ancestor, depth)| self.print_ancestor(ancestor, depth, filter))
    }

    fn print_ancestor(&mut self, journal: &Journal, depth: u64, filter: &Filter) -> Result<()> {
        let session = journal.start().context("an ancestor has no start")?.session;
        let mut printer = StepPrinter {
            view: View::new(journal),
            matcher: Matcher::new(filter),
            is_full: true,
            shows_everything: true,
            is_json: self.is_json,
            ancestor: Some(session),
            out: &mut *self.out,
        };
        if printer.is_json {
            printer.print_json()?;
        } else {
            let relation = if depth == 1 { "its parent".into() } else { format!("its ancestor {depth} forks back") };
            writeln!(printer.out, "\nThis journal also carries these steps of {relation}, session {session}:")?;
            printer.print_tree(true)?;
        }
        printer.print_records(printer.view.session_records()?, filter)
    }

    fn print_records(&mut self, records: Vec<SessionRecord>, filter: &Filter) -> Result<()> {
        for record in records.into_iter().filter(|record| record.matches(filter)) {
            if self.is_json {
                writeln!(self.out, "{}", inert_json(&Row { ancestor: self.ancestor, item: record }))?;
                continue;
            }
            let name = format!("{}{} {}", self.owner(), record.record, inert_line(&record.name));
            writeln!(self.out, "\n{}", body_lines(&name, &record.body).join("\n"))?;
        }
        Ok(())
    }

    /// The word that starts each line about an ancestor.
    fn owner(&self) -> &'static str {
        if self.ancestor.is_some() { "ancestor " } else { "" }
    }

    fn print_heading(&mut self, verdict: &str, report: &Report) -> Result<()> {
        writeln!(self.out, "{}", inert(verdict))?;
        if let Some(start) = self.view.journal().start() {
            writeln!(self.out, "  {}, began {} UTC", inert_line(&start.name), Time(start.time).to_seconds())?;
        }
        let journal = self.view.journal();
        for component in journal.components() {
            if let Some(reference) = journal.read_grants(&component).ok().flatten().and_then(|it| it.reference) {
                writeln!(self.out, "  {} was pulled from {}", inert_line(&component.name), inert_line(&reference))?;
            }
        }
        Ok(if report.steps > 0 { writeln!(self.out) } else { Ok(()) }?)
    }

    fn print_tree(&mut self, shows_routine_steps: bool) -> Result<()> {
        let journal = self.view.journal();
        let width = journal.step_count().to_string().len();
        let components = journal.components();
        let has_mixed_origins = components.iter().any(|component| component.origin != components[0].origin);
        let owner = self.owner();
        let mut shown = 0;
        let mut folded = 0;
        for (outline, depth) in Tree::with_branches(&mut self.view) {
            let matches = self.matcher.matching(&mut self.view, &outline)?;
            if matches.is_empty() {
                continue;
            }
            if !shows_routine_steps && view::is_noise(journal, &outline) {
                folded += 1;
                continue;
            }
            shown += 1;
            let step = self.describe(outline.step, &matches)?;
            let indent = "  ".repeat(depth.min(MAX_INDENT));
            let line = step_line(&step, has_mixed_origins.then_some(step.origin));
            writeln!(self.out, "{owner}{:>width$}  {indent}{line}", step.step)?;
            for note in notes(&step) {
                writeln!(self.out, "{owner}{:width$}  {indent}  {note}", "")?;
            }
        }
        if folded > 0 {
            writeln!(self.out, "\n{} folded; --all shows them", count(folded, "routine step"))?;
        } else if shown == 0 && journal.step_count() > 0 {
            writeln!(self.out, "no step matches")?;
        }
        Ok(())
    }
}

/// Describes a step. If it does not match itself, it keeps only the prompts and reported calls that do.
pub fn describe_matching(view: &mut View, step: u64, matches: &Matches) -> Result<Description> {
    let mut description = view.describe(step)?;
    if !matches.step {
        matches.narrow(&mut description);
    }
    Ok(description)
}

/// Describes a step in one line, with its origin if one is given.
pub fn step_line(step: &Description, origin: Option<Origin>) -> String {
    let mut results = vec![step.result()];
    results.extend(step.duration_us.map(view::duration));
    if let Some(usage) = step.model.as_ref().and_then(|model| model.usage) {
        results.push(format!("tokens {}", view::token_counts(usage)));
    } else if matches!(step.kind, Kind::File | Kind::Http | Kind::Store | Kind::Tool) {
        let sent = if step.kind == Kind::Tool { 0 } else { step.request_bytes };
        let is_unsent = !step.unsent.is_empty();
        let sizes = [(sent, if is_unsent { "not sent" } else { "out" }), (step.response_bytes, "back")]
            .into_iter()
            .filter(|(size, _)| *size > 0);
        results.extend(sizes.map(|(size, direction)| format!("{} {direction}", view::byte_size(size))));
    }
    results.extend(step.branch.label());
    results.extend(origin.map(|origin| origin.into_str().to_owned()));
    results.extend(step.inherited.then(|| "inherited".into()));
    results.extend(step.erased.then(|| "partly erased".into()));
    let proof = proof_mark(step);
    format!("{proof}{} {}  [{}]", step.kind.into_str(), step.headline(HEADLINE_LENGTH), results.join(", "))
}

/// The mark starts a line, so that recorded text cannot imitate or hide it.
pub fn proof_mark(step: &Description) -> &'static str {
    if step.proven { "" } else { "UNPROVEN " }
}

/// Describes a prompt that has no step of its own.
pub fn prompt_line(prompt: &str) -> String {
    format!("user asks: {}", view::one_line(prompt, HEADLINE_LENGTH))
}

/// Describes a reported call.
pub fn call_line(call: &ReportedCall) -> String {
    format!("tool {}  [{}, reported by the agent]", call.headline(HEADLINE_LENGTH), call.result_summary())
}

/// The lines that are printed beneath a step.
fn notes(step: &Description) -> Vec<String> {
    let prompts = step.prompts.iter().filter(|_| step.kind == Kind::Model);
    let mut notes: Vec<_> = prompts.map(|prompt| format!("+ {}", prompt_line(prompt))).collect();
    notes.extend(step.explanation().map(|message| format!("! {}", view::one_line(message, 3 * HEADLINE_LENGTH))));
    if !step.unsent.is_empty() {
        notes.push(format!("+ was about to send {}", view::one_line(&step.unsent, 3 * HEADLINE_LENGTH)));
    }
    notes.extend(step.facts.secrets.iter().map(|secret| format!("+ sent the secret {}", inert_line(secret))));
    notes.extend(step.facts.masks_summary().map(|masks| format!("+ masked {masks}")));
    for tool in step.model.iter().flat_map(|model| &model.provider_tools) {
        let name = view::one_line(&tool.name, HEADLINE_LENGTH);
        let text = view::one_line(&tool.text, HEADLINE_LENGTH);
        notes.push(format!("+ tool {name} {text}  [ran at the provider, beyond the grants]"));
    }
    for call in step.model.iter().flat_map(|model| &model.cut_tool_calls) {
        notes.push(format!("+ tool {}  [cut short]", call.headline(HEADLINE_LENGTH)));
    }
    notes.extend(step.sub.iter().map(|call| format!("+ {}", call_line(call))));
    for (name, content) in step.bodies.iter().flat_map(|bodies| bodies.named()) {
        notes.extend(body_lines(name, content));
    }
    notes
}

fn body_lines(name: &str, content: &Content) -> Vec<String> {
    let (text, form) = match content {
        Content::Text(text) => (text, ""),
        Content::Base64(text) => (text, " (base64)"),
    };
    let lines = text.split_terminator('\n').map(|line| format!("| {}", inert(line)));
    std::iter::once(format!("{name}{form}:")).chain(lines).collect()
}
