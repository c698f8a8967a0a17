use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use verbatim_format::text::without_bom;
use verbatim_format::{Answer, UserError};
use verbatim_providers::ToolCall;
use verbatim_recorder::component::session::{Notice, User};

use crate::console::Console;
use crate::exit::Exit;
use crate::output;
use crate::sessions::{self, SessionArguments};

/// Make one confined tool call, and record it
///
/// The result goes to standard output: a string as it is, anything else as JSON.
#[derive(clap::Args)]
#[command(after_help = r#"Example: verbatim call verbatim.toml files.list '{"path": "/notes"}'"#)]
pub struct Arguments {
    /// The workload's spec
    spec: PathBuf,
    #[arg(value_name = "COMPONENT.FUNCTION")]
    function: String,
    /// The arguments as a JSON object, or - to read that from standard input
    #[arg(default_value = "{}")]
    json: String,
    #[command(flatten)]
    session: SessionArguments,
}

/// A console that reports only refusals, since the user already knows which call is being made.
struct RefusalConsole(Console);

impl User for RefusalConsole {
    fn notice(&self, event: Notice) {
        if matches!(event, Notice::Refused { .. }) {
            self.0.notice(event);
        }
    }
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let mut spec = arguments.session.load_spec(&arguments.spec)?.without_harness();
    let (component, label) = arguments.function.split_once('.').unwrap_or((&arguments.function, ""));
    spec.servers.retain(|server| server.name == component);
    spec.refuse_servers()?;
    let names: Vec<_> = spec.tools.iter().map(|tool| tool.name.clone()).collect();
    ensure!(!names.is_empty(), UserError::new("the spec has no tool", format!("add a [tools.{component}] table")));
    spec.tools.retain(|tool| tool.name == component);
    ensure!(
        !spec.tools.is_empty(),
        UserError::new(format!("the spec has no tool `{component}`"), format!("it has: {}", names.join(", ")))
    );
    let prepared = arguments.session.prepare(spec)?;
    let functions = &prepared.workload.tools[0].program.functions;
    let Some(function) = functions.find(label) else {
        let signatures: String =
            functions.callable.iter().map(|function| format!("\n  {component}.{}", function.signature())).collect();
        bail!(UserError::new(
            format!("there is no function `{}`", arguments.function),
            format!("there are:{signatures}")
        ));
    };
    let json = match arguments.json.as_str() {
        "-" => io::read_to_string(io::stdin()).context("cannot read the arguments from standard input")?,
        _ => arguments.json,
    };
    let call =
        ToolCall { id: "call".into(), name: function.tool_name(component), arguments: without_bom(&json).into() };
    let user = Arc::new(RefusalConsole(Console::new(Vec::new(), false)));
    let (journal, answer) = prepared.record(user, |session| session.call_tool(None, call))?;
    print_result(&journal, &answer)
}

/// Prints a tool's result and how the session ended. Control characters are escaped only for a terminal.
pub fn print_result(journal: &Path, answer: &Answer) -> Result<Exit> {
    if answer.is_ok() && !answer.data.is_empty() {
        let text = answer.text();
        let line = text.strip_suffix('\n').unwrap_or(&text);
        if io::stdout().is_terminal() { output::print(line) } else { writeln!(io::stdout(), "{line}") }?;
    }
    Ok(sessions::report_end(journal, answer))
}
