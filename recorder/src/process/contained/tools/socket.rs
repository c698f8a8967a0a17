//! Serves the socket at which a contained process asks for tools. It writes no journal, so a replay uses it too.
//!
//! Whoever connects is hostile. It gets to say which command it wants, and then to send a client's lines, and nothing else.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use verbatim_format::Limits;

use crate::mcp::{Hello, Link, Message, Packet, PacketReader};
use crate::os::{LocalListener, LocalStream};

/// Each connection may start sandboxes and hold some messages in memory.
const MAX_CONNECTIONS: usize = 32;
const MAX_HELLO: usize = 64 << 10;
/// The longest line from a client. Parsed, it can take many times its size.
const MAX_LINE: u64 = 4 << 20;
/// The most messages in one line.
pub(super) const MAX_BATCH: usize = 64;
const NOT_A_CLIENT: &str = "only `verbatim mcp` and `verbatim serve` can use this socket, and only as a client";

/// Answers the connections to a tools socket: by running the tools, or from a journal.
pub trait ToolsHandler: Send + Sync + 'static {
    /// Serves one `verbatim mcp` or `verbatim serve`. `hello` has only words, and `link` has only a client's packets.
    ///
    /// `gone` is cancelled when the connection ends, even if packets are still waiting. An error is told to the client.
    fn join(
        self: Arc<Self>,
        hello: Hello,
        link: Link,
        gone: CancellationToken,
    ) -> impl Future<Output = Result<()>> + Send;

    /// A connection was ended because of what it sent.
    fn refused(&self, cause: &str);
}

/// The host's end of a sandbox's tools socket.
pub struct ToolsSocket {
    listener: LocalListener,
    max_line: usize,
}

impl ToolsSocket {
    /// `limits` are those of the process in the sandbox.
    pub fn new(listener: OwnedFd, limits: &Limits) -> io::Result<Self> {
        let listener = std::os::unix::net::UnixListener::from(listener);
        listener.set_nonblocking(true)?;
        Ok(Self { listener: LocalListener::from_std(listener)?, max_line: limits.body.min(MAX_LINE) as usize })
    }

    /// Connections go on in `tasks` until they end, or until `stop` is cancelled.
    pub async fn serve(
        self,
        handler: Arc<impl ToolsHandler>,
        tasks: TaskTracker,
        stop: CancellationToken,
    ) -> Infallible {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            // Further connections wait in the kernel's queue.
            let place = places.clone().acquire_owned().await.expect("it is never closed");
            let Ok((stream, _)) = self.listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let connection = serve_one(stream, self.max_line, handler.clone(), stop.clone());
            tasks.spawn(async move {
                connection.await;
                drop(place);
            });
        }
    }
}

async fn serve_one(stream: LocalStream, max_line: usize, handler: Arc<impl ToolsHandler>, stop: CancellationToken) {
    let (link, mut reader, writing) = Link::with_reader(stream);
    let out = link.out.clone();
    let gone = stop.child_token();
    let refuse = |error: anyhow::Error| out.send(Packet::Refusal(format!("{error:#}")));
    let refuse_fault = |error: anyhow::Error| {
        handler.refused(&error.to_string());
        refuse(error);
    };
    match gone.run_until_cancelled(read_hello(&mut reader)).await {
        Some(Ok(Some(hello))) => {
            let reading = async {
                gone.run_until_cancelled(pass_packets(&mut reader, max_line))
                    .await
                    .transpose()
                    .map_err(refuse_fault)
                    .ok();
                drop(reader);
                gone.cancel();
            };
            let joining = async {
                handler.clone().join(hello, link, gone.clone()).await.unwrap_or_else(refuse);
                gone.cancel();
            };
            tokio::join!(reading, joining);
        }
        unjoined => {
            drop(link);
            unjoined.transpose().map_err(refuse_fault).ok();
        }
    }
    // A connection keeps its place for as long as packets wait for it.
    drop(out);
    stop.run_until_cancelled(writing).await;
}

/// None if the connection has ended.
async fn read_packet(reader: &mut PacketReader<LocalStream>, limit: usize) -> Result<Option<Packet>> {
    match reader.next(limit).await {
        Ok(packet) => Ok(Some(packet)),
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            bail!("a message is longer than {}", ByteSize(limit as u64))
        }
        Err(error) if error.kind() == io::ErrorKind::InvalidData => bail!(NOT_A_CLIENT),
        Err(_) => Ok(None),
    }
}

async fn read_hello(reader: &mut PacketReader<LocalStream>) -> Result<Option<Hello>> {
    let Some(packet) = read_packet(reader, MAX_HELLO).await? else { return Ok(None) };
    let Packet::Hello(json) = packet else { bail!(NOT_A_CLIENT) };
    let Ok(hello) = serde_json::from_slice::<Hello>(&json) else { bail!(NOT_A_CLIENT) };
    ensure!(hello.has_only_words(), "a contained process cannot name a spec, an approval or a credential");
    Ok(Some(hello))
}

/// Passes a client's packets on to the link, no faster than they are taken.
async fn pass_packets(reader: &mut PacketReader<LocalStream>, max_line: usize) -> Result<()> {
    let mut has_ended = false;
    while let Some(packet) = read_packet(reader, max_line).await? {
        match &packet {
            Packet::Client(line) if !has_ended => {
                // A server would take it for two lines, and the record for one.
                ensure!(!line.contains(&b'\n'), "a message holds a line feed");
                ensure!(Message::count(line) <= MAX_BATCH, "a batch has more than {MAX_BATCH} messages");
            }
            Packet::ClientEnded if !has_ended => has_ended = true,
            // This is how `verbatim mcp` tells of a signal. Only the host knows how a server has ended.
            Packet::ServerEnded(_) => break,
            _ => bail!(NOT_A_CLIENT),
        }
        reader.to_link.send(packet);
        reader.to_link.room().await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const HELLO: &[u8] = br#"{"words":["server"],"secrets":[],"offer":null}"#;

    /// Notes what reaches a handler.
    #[derive(Default)]
    struct Notes(Mutex<Vec<String>>);

    impl ToolsHandler for Notes {
        async fn join(self: Arc<Self>, _: Hello, mut link: Link, _: CancellationToken) -> Result<()> {
            while let Some(packet) = link.next().await {
                self.0.lock().unwrap().push(format!("{packet:?}"));
            }
            Ok(())
        }

        fn refused(&self, cause: &str) {
            self.0.lock().unwrap().push(cause.into());
        }
    }

    fn packet(kind: u8, bytes: &[u8]) -> Vec<u8> {
        [&[kind], &(bytes.len() as u64).to_be_bytes()[..], bytes].concat()
    }

    async fn notes_of(packets: &[Vec<u8>]) -> Vec<String> {
        let (mut client, host) = LocalStream::pair().unwrap();
        let notes = Arc::new(Notes::default());
        client.write_all(&packets.concat()).await.unwrap();
        client.shutdown().await.unwrap();
        serve_one(host, 1024, notes.clone(), CancellationToken::new()).await;
        let _ = client.read_to_end(&mut Vec::new()).await;
        std::mem::take(&mut notes.0.lock().unwrap())
    }

    #[tokio::test]
    async fn a_client_can_send_only_its_own_lines() {
        let hello = packet(0, HELLO);
        assert_eq!(notes_of(&[hello.clone(), packet(3, b"1"), packet(5, b"")]).await, ["Client([49])", "ClientEnded"]);
        assert_eq!(notes_of(&[hello.clone(), packet(6, &[0]), packet(3, b"1")]).await, [""; 0]);
        let batch = format!("[{}0]", "0,".repeat(MAX_BATCH));
        for (sent, fault) in [
            (packet(4, b"{}"), NOT_A_CLIENT),
            (packet(8, b"log"), NOT_A_CLIENT),
            (packet(99, b""), NOT_A_CLIENT),
            (hello.clone(), NOT_A_CLIENT),
            (packet(3, b"{}\n{}"), "a message holds a line feed"),
            (packet(3, batch.as_bytes()), "a batch has more than 64 messages"),
            ([&[3], &u64::MAX.to_be_bytes()[..]].concat(), "a message is longer than 1.0 KiB"),
        ] {
            assert_eq!(notes_of(&[hello.clone(), sent, packet(3, b"1")]).await, [fault]);
        }
    }

    #[tokio::test]
    async fn a_client_cannot_name_a_spec_or_a_credential() {
        let offer = crate::mcp::Offer::new("other.toml".as_ref(), Vec::new(), Default::default()).unwrap();
        let credential = verbatim_egress::scrub::Credential::new("", "what it is about to upload");
        for hello in [
            serde_json::json!({"words": ["verbatim", "serve"], "secrets": [], "offer": offer}),
            serde_json::json!({"words": ["server"], "secrets": [credential], "offer": null}),
        ] {
            let notes = notes_of(&[packet(0, hello.to_string().as_bytes()), packet(3, b"1")]).await;
            assert_eq!(notes, ["a contained process cannot name a spec, an approval or a credential"]);
        }
    }

    #[tokio::test]
    async fn a_client_is_not_read_faster_than_its_lines_are_taken() {
        let (mut client, host) = LocalStream::pair().unwrap();
        let (_link, mut reader, _) = Link::with_reader(host);
        let flood = packet(3, &[b' '; 1000]).repeat(16 << 10);
        tokio::select! {
            _ = client.write_all(&flood) => panic!("all of it was read"),
            _ = pass_packets(&mut reader, 1024) => panic!("the connection has ended"),
            () = tokio::time::sleep(Duration::from_secs(1)) => {}
        }
    }
}
