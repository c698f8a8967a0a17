//! The process that an MCP client starts: it carries lines between its standard streams, the session and the server.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_util::sync::CancellationToken;

use super::message::MAX_MESSAGE;
use super::{Link, Outbox, Packet, Server};
use crate::os::Signals;
use crate::process::CommandLine;

/// How long a server's output is read after it has ended. A process that it left behind may hold the pipe for ever.
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// How long the client gets to read what is left, once a signal has asked for the end.
const DELIVERY_TIME: Duration = Duration::from_secs(1);

/// Gives the server's exit status.
pub(super) async fn run(mut link: Link, server: Option<Server>, warn: fn(&str)) -> Result<u8> {
    let mut signals = Signals::catch()?;
    let starts_server = loop {
        let packet = tokio::select! {
            packet = link.next() => packet,
            status = signals.next() => return Ok(status),
        };
        match packet {
            Some(Packet::Welcome(starts_server)) => break starts_server,
            Some(Packet::Warning(text)) => warn(&text),
            Some(Packet::Refusal(cause)) => bail!(cause),
            _ => bail!("the enclosing session has ended"),
        }
    };
    let (out, (to_server, from_client)) = (link.out.clone(), unbounded_channel());
    let client = async {
        read_lines(tokio::io::stdin(), |line| out.send(Packet::Client(line))).await.context("the client's input")?;
        out.send(Packet::ClientEnded);
        std::future::pending().await
    };
    let stop_writing = CancellationToken::new();
    let server = async {
        let (status, is_signalled) = match server.filter(|_| starts_server) {
            Some(Server::Program(line)) => {
                let status = run_program(&line, from_client, &out, &mut signals).await?;
                (status, signals.asked_to_end(status))
            }
            Some(Server::Remote(remote)) => tokio::select! {
                ended = remote.relay(from_client, &out) => ended.map(|()| (0, false))?,
                status = signals.next() => (status, true),
            },
            None => {
                drop(from_client);
                (signals.next().await, true)
            }
        };
        out.send(Packet::ServerEnded(status));
        if !is_signalled {
            // The server is gone, but its last lines are not delivered, so this signal is what ends the process.
            let status = signals.next().await;
            tokio::time::sleep(DELIVERY_TIME).await;
            return Ok(status);
        }
        // The session still has to record the end, so its lines are now read and dropped.
        tokio::time::sleep(DELIVERY_TIME).await;
        stop_writing.cancel();
        Ok(signals.next().await)
    };
    let session = async {
        let mut to_server = Some(to_server);
        let mut stdout = tokio::io::stdout();
        loop {
            match link.next().await {
                Some(Packet::Client(line)) => drop(to_server.as_ref().map(|server| server.send(line))),
                // A client that has stopped reading closes its output next.
                Some(Packet::Server(line)) => {
                    drop(stop_writing.run_until_cancelled(write_line(&mut stdout, line)).await)
                }
                Some(Packet::Warning(text)) => warn(&text),
                Some(Packet::Log(bytes)) => drop(std::io::Write::write_all(&mut std::io::stderr(), &bytes)),
                Some(Packet::ClientEnded) => to_server = None,
                Some(Packet::ServerEnded(status)) => return Ok(status),
                Some(Packet::Refusal(cause)) => bail!(cause),
                _ => bail!("the enclosing session has ended"),
            }
        }
    };
    tokio::select! {
        ended = client => ended,
        ended = server => ended,
        ended = session => ended,
    }
}

async fn run_program(
    line: &CommandLine,
    mut from_client: UnboundedReceiver<Vec<u8>>,
    out: &Outbox,
    signals: &mut Signals,
) -> Result<u8> {
    let mut command = line.command();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| line.cannot_start())?;
    let mut stdin = child.stdin.take().expect("it is piped");
    let stdout = child.stdout.take().expect("it is piped");
    tokio::spawn(async move {
        while let Some(line) = from_client.recv().await
            && write_line(&mut stdin, line).await.is_ok()
        {}
    });
    let reading =
        async { read_lines(stdout, |line| out.send(Packet::Server(line))).await.context("the server's output") };
    let mut reading = std::pin::pin!(reading);
    let mut exit = std::pin::pin!(signals.pass_on_until_exit(&mut child));
    tokio::select! {
        read = &mut reading => {
            read?;
            Ok(exit.await?)
        }
        status = &mut exit => {
            tokio::time::timeout(DRAIN_TIME, reading).await.unwrap_or(Ok(()))?;
            Ok(status?)
        }
    }
}

async fn read_lines(input: impl AsyncRead + Unpin, mut take: impl FnMut(Vec<u8>)) -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    loop {
        let Some(line) = read_line(&mut input, MAX_MESSAGE).await? else { return Ok(()) };
        take(line);
    }
}

/// The next line of at most `limit` bytes, without its line feed. None at the end.
pub(crate) async fn read_line(input: &mut BufReader<impl AsyncRead + Unpin>, limit: usize) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    if input.take(limit as u64 + 1).read_until(b'\n', &mut line).await? == 0 {
        return Ok(None);
    }
    line.pop_if(|last| *last == b'\n');
    ensure!(line.len() <= limit, "a message is longer than {}", bytesize::ByteSize(limit as u64));
    Ok(Some(line))
}

pub(crate) async fn write_line(output: &mut (impl AsyncWrite + Unpin), mut line: Vec<u8>) -> std::io::Result<()> {
    line.push(b'\n');
    output.write_all(&line).await?;
    output.flush().await
}
