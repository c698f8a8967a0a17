//! Outside processes. The recorded command is a shell that hands over its environment, and the test makes its calls.

mod clients;
mod gemini;
mod intercept;
mod masks;
mod mcp;
mod mcp_remote;
mod record;
mod redact;
mod replay;
mod sandbox;
mod serve;
mod signals;
mod suites;
mod test_server;

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;

use crate::support::wire::{self, Received, Upstream, completion};
use crate::support::{Output, World};

const CHAT: &str = "/chat/completions";
const HAND_OVER: &str = "env; echo; read status; exit $status";

/// Both providers are `upstream`, so that no test can reach a real one.
fn world_with(upstream: &Upstream) -> World {
    World::new()
        .with_variable("OPENAI_BASE_URL", &format!("{}/v1", upstream.url))
        .with_variable("ANTHROPIC_BASE_URL", &upstream.url)
}

fn question(text: &str) -> String {
    serde_json::json!({"model": "m", "messages": [{"role": "user", "content": text}]}).to_string()
}

fn steps(world: &World) -> Vec<Value> {
    world.run(&["log", "run.vbj", "--json", "--full"]).json_lines()
}

/// A sandbox would keep a test from calling the gateway, and from seeing which files a command has written.
fn without_sandbox<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    let flag = if arguments[0] == "replay" { &["--no-sandbox"][..] } else { &[] };
    [&arguments[..1], flag, &arguments[1..]].concat()
}

struct Agent {
    child: Child,
    stdout: BufReader<ChildStdout>,
    environment: HashMap<String, String>,
}

impl Agent {
    fn start(world: &World, arguments: &[&str]) -> Self {
        let mut command = world.command(&[&without_sandbox(arguments)[..], &["--", "sh", "-c", HAND_OVER]].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        let lines = (&mut stdout).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let environment =
            lines.filter_map(|line| line.split_once('=').map(|(name, value)| (name.into(), value.into()))).collect();
        Self { child, stdout, environment }
    }

    fn record(world: &World) -> Self {
        Self::start(world, &["record", "-o", "run.vbj"])
    }

    fn replay(world: &World, options: &[&str]) -> Self {
        Self::start(world, &[&["replay", "run.vbj"], options].concat())
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.environment["OPENAI_BASE_URL"])
    }

    fn ask(&self, body: &str) -> Received {
        self.post(CHAT, body)
    }

    /// Sends a request beneath OpenAI's base URL, through the proxy if the command was given Verbatim's.
    fn post(&self, path: &str, body: &str) -> Received {
        if !self.environment.get("HTTPS_PROXY").is_some_and(|proxy| proxy.starts_with("http://verbatim:")) {
            return wire::post(&self.url(path), &[], body.as_bytes()).finish();
        }
        let (address, authorization) = self.proxy();
        wire::post_at(address, &self.url(path), &[authorization.trim_end()], body.as_bytes()).finish()
    }

    fn exit(mut self, status: u8) -> Output {
        writeln!(self.child.stdin.take().unwrap(), "{status}").unwrap();
        self.wait()
    }

    fn wait(mut self) -> Output {
        let _held_open = self.child.stdin.take();
        let stdout = std::io::read_to_string(self.stdout).unwrap();
        let output = self.child.wait_with_output().unwrap();
        Output { status: output.status.code().unwrap(), stdout, stderr: String::from_utf8(output.stderr).unwrap() }
    }
}
