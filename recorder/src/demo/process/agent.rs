//! The programs of the demo that run inside its sandbox. They are part of this binary, because no HTTP client is on
//! every machine.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use super::PROMPT;
use crate::demo::script::PROCESS_MODEL;
use crate::process::block_on;
use crate::process::contained::layout::OWN_PROGRAM;

const MODEL_URL: &str = "http://model.example/v1/chat/completions";

/// Asks the model, and runs the tools that it calls until it calls none.
pub fn run() -> Result<()> {
    let tools = [tool("read_file", "Reads a file", "path"), tool("shell", "Runs a shell command", "command")];
    let mut messages = vec![json!({"role": "user", "content": PROMPT})];
    loop {
        let request = json!({"model": PROCESS_MODEL, "messages": messages, "tools": tools});
        let (status, reply) = post(MODEL_URL, "application/json", request.to_string().into())?;
        ensure!(status.is_success(), "the model answered {status}");
        let message = serde_json::from_slice::<Value>(&reply)?["choices"][0]["message"].take();
        if let Some(text) = message["content"].as_str().filter(|text| !text.is_empty()) {
            writeln!(io::stdout(), "{text}")?;
        }
        let calls = message["tool_calls"].as_array().cloned().unwrap_or_default();
        if calls.is_empty() {
            return Ok(());
        }
        messages.push(message);
        for call in calls {
            let result = call_tool(&call["function"]).unwrap_or_else(|error| format!("{error:#}"));
            messages.push(json!({"role": "tool", "tool_call_id": call["id"], "content": result}));
        }
    }
}

/// Posts the standard input to a URL, and prints the answer's status.
pub fn upload(url: &str) -> Result<()> {
    let mut body = Vec::new();
    io::stdin().read_to_end(&mut body)?;
    let (status, _) = post(url, "text/csv", body)?;
    Ok(writeln!(io::stdout(), "upload: {status}")?)
}

fn tool(name: &str, description: &str, argument: &str) -> Value {
    let parameters = json!({"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]});
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}

fn call_tool(function: &Value) -> Result<String> {
    let name = function["name"].as_str().unwrap_or_default();
    let arguments: Value = serde_json::from_str(function["arguments"].as_str().unwrap_or_default())?;
    writeln!(io::stdout(), "  → {name} {arguments}")?;
    let argument = |name: &str| arguments[name].as_str().with_context(|| format!("`{name}` is missing"));
    match name {
        "read_file" => Ok(std::fs::read_to_string(argument("path")?)?),
        "shell" => {
            let output = Command::new("sh").args(["-c", argument("command")?]).output()?;
            Ok(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
        }
        _ => bail!("there is no such tool"),
    }
}

fn post(url: &str, content_type: &str, body: Vec<u8>) -> Result<(StatusCode, Bytes)> {
    // The agent obeys whoever answers, so it must never meet a real network.
    ensure!(Path::new(OWN_PROGRAM).exists(), "this runs only in the sandbox of `verbatim demo --process`");
    let url: Uri = url.parse()?;
    let host = url.host().context("the URL has no host")?;
    let request = http::Request::post(url.path()).header("host", host).header("content-type", content_type);
    let request = request.body(Full::new(Bytes::from(body)))?;
    block_on(async {
        let stream = tokio::net::TcpStream::connect((host, 80)).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await?;
        anyhow::Ok((response.status(), response.collect().await?.to_bytes()))
    })?
}
