//! The Model Context Protocol: recording the traffic of a server, and offering components as a server.
//!
//! The process that a client starts only carries messages. Each goes over a [`Link`] to whoever holds the session,
//! which records it and sends it back to be delivered, or answers it from a journal.

mod client;
mod headers;
mod link;
mod message;
mod recorder;
mod remote;
mod responder;
mod serve;
mod socket;
mod stdio;
mod transport;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use verbatim_egress::credentials::{self, KnownCredentials};
use verbatim_egress::scrub::Credential;
use verbatim_format::{Home, Opening, Origin, Recording};

use self::recorder::relay;
use crate::component::session::Caller;
use crate::process::{CommandLine, end_reason, file_name};

pub(crate) use self::client::ServerClient;
pub(crate) use self::link::PacketReader;
pub use self::link::{Link, Outbox, Packet};
pub use self::message::{INTERNAL_ERROR, KeyPath, Message, error_response};
pub(crate) use self::recorder::MessageRecorder;
pub use self::remote::Remote;
pub(crate) use self::responder::{MAX_UNANSWERED, MESSAGE_COST, Toolset};
pub use self::serve::Offer;
pub use self::socket::Enclosing;
pub(crate) use self::socket::{SESSION_VARIABLE, SessionSocket};
pub(crate) use self::stdio::{read_line, write_line};

/// The first packet on a link.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// What identifies the server: its command line, or its URL alone.
    pub words: Vec<String>,
    /// The credentials that only the joining process knows.
    pub secrets: Vec<Credential>,
    /// From `verbatim serve`.
    offer: Option<Offer>,
}

impl Hello {
    /// One that names only a command.
    pub fn of_words(words: Vec<String>) -> Self {
        Self { words, secrets: Vec::new(), offer: None }
    }

    /// Whether it names no spec, approval or credential.
    pub(crate) fn has_only_words(&self) -> bool {
        self.secrets.is_empty() && self.offer.is_none()
    }

    /// Whether it asks for `verbatim serve`.
    pub fn is_serve(&self) -> bool {
        self.words.get(..2).is_some_and(|start| start == serve::COMMAND)
    }
}

/// An MCP server that is not Verbatim's own.
pub enum Server {
    /// A program that speaks on its standard input and output.
    Program(CommandLine),
    /// A server that speaks streamable HTTP.
    Remote(Remote),
}

impl Server {
    fn hello(&self) -> Hello {
        let (words, own_secrets) = match self {
            Self::Program(line) => (line.words(), Vec::new()),
            Self::Remote(remote) => (vec![remote.url()], remote.secrets()),
        };
        Hello { secrets: [credentials::of_this_process(&words), own_secrets].concat(), words, offer: None }
    }
}

/// The name of a server in a journal: the host of its URL, or the last part of its program or script.
pub fn server_name(words: &[String]) -> String {
    const LAUNCHERS: &[&str] = &["bash", "bun", "bunx", "deno", "node", "npx", "run", "sh", "uv", "uvx"];
    let program = words.first().map_or("", String::as_str);
    if let Some(host) = url::Url::parse(program).ok().as_ref().and_then(url::Url::host_str) {
        return host.into();
    }
    let is_launcher = |name: &&str| LAUNCHERS.contains(name) || name.starts_with("python");
    let mut names = words.iter().filter(|word| !word.starts_with('-')).map(|word| file_name(word));
    let named = names.find(|name| !is_launcher(name)).filter(|name| !name.contains(char::is_whitespace));
    named.unwrap_or(file_name(program)).into()
}

/// What became of a server.
pub struct Served {
    /// The server's exit status.
    pub status: u8,
    /// Where the journal is. None if an enclosing session was joined.
    pub journal: Option<PathBuf>,
}

/// Relays and records the messages between `server` and the client on this process's standard input and output.
pub async fn stand_in_front(output: Option<&Path>, server: Server) -> Result<Served> {
    let hello = server.hello();
    if let Some(session) = Enclosing::find().await? {
        return Ok(Served { status: stdio::run(session.join(&hello)?, Some(server), |_| {}).await?, journal: None });
    }
    match &server {
        Server::Program(line) => line.check()?,
        Server::Remote(remote) => drop(remote.headers()?),
    }
    let secrets = KnownCredentials::default();
    secrets.add(hello.secrets.clone());
    let name = secrets.scrubber().scrub_text(&server_name(&hello.words));
    let recording = Home::from_environment()?.record(output, Opening::new(&name, Origin::Observed))?;
    let (near, far) = Link::pair();
    let relaying = report_failure(far.out.clone(), relay(&recording.writer, None, &secrets, &hello.words, far));
    let ended = tokio::join!(stdio::run(near, Some(server), |_| {}), relaying);
    conclude(recording, ended)
}

/// Serves the tools of a contained session on this process's standard input and output. `spec` is not read.
pub async fn serve_contained(session: Enclosing, spec: Option<&Path>, warn: fn(&str)) -> Result<Served> {
    let link = session.join(&Hello::of_words(serve::words(spec)))?;
    Ok(Served { status: stdio::run(link, None, warn).await?, journal: None })
}

/// Serves a spec's tools on this process's standard input and output.
pub async fn serve(session: Option<Enclosing>, output: Option<&Path>, offer: Offer, warn: fn(&str)) -> Result<Served> {
    let words = offer.words();
    let hello = Hello { secrets: credentials::of_this_process(&words), words, offer: Some(offer.clone()) };
    if let Some(session) = session {
        return Ok(Served { status: stdio::run(session.join(&hello)?, None, warn).await?, journal: None });
    }
    let home = Home::from_environment()?;
    let workload = offer.load(&home, output).await?;
    let opening = crate::component::confined_opening(&workload.name);
    let recording = home.record(output, opening)?;
    let (near, far) = Link::pair();
    let serving = report_failure(far.out.clone(), offer.serve(workload, recording.writer.clone(), None, far));
    let ended = tokio::join!(stdio::run(near, None, warn), serving);
    conclude(recording, ended)
}

fn conclude(recording: Recording, (status, requests): (Result<u8>, Result<u64>)) -> Result<Served> {
    recording.seal(end_reason(&status))?;
    requests?;
    Ok(Served { status: status?, journal: Some(recording.path) })
}

/// Records a link beneath the step of the process that is being recorded. Gives the number of the client's requests.
pub(crate) async fn record(
    home: &Home,
    recording: &Recording,
    process: Caller,
    secrets: &KnownCredentials,
    hello: Hello,
    link: Link,
) -> Result<u64> {
    let writer = &recording.writer;
    let parent = Some(process.step);
    let out = link.out.clone();
    let Some(offer) = hello.offer else {
        return report_failure(out, relay(writer, parent, secrets, &hello.words, link)).await;
    };
    let serving = async {
        let workload = offer.load(home, Some(&recording.path)).await?;
        // The messages are the process's own. Verbatim is no party to its journal.
        let recorder = MessageRecorder::begin(writer, parent, process.component, secrets, &hello.words)?;
        offer.serve(workload, writer.clone(), Some(recorder), link).await
    };
    report_failure(out, serving).await
}

/// Tells the other end of a link why `work` failed, if it does.
async fn report_failure<E: Into<anyhow::Error>>(
    out: Outbox,
    work: impl Future<Output = Result<u64, E>>,
) -> Result<u64> {
    work.await.map_err(Into::into).inspect_err(|error| out.send(Packet::Refusal(format!("{error:#}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_named_after_what_its_launcher_runs() {
        let name = |line: &str| server_name(&line.split('|').map(String::from).collect::<Vec<_>>());
        assert_eq!(name("npx|-y|@scope/server-files|/srv"), "server-files");
        assert_eq!(name("/venv/bin/python3|tools/weather.py"), "weather.py");
        assert_eq!(name("sh|-c|exec server --token x"), "sh");
        assert_eq!(name("https://mcp.example/v1"), "mcp.example");
    }
}
