//! The channel between the process that an MCP client has started and the session that it joined.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc;

use super::message::MAX_MESSAGE;

/// A packet to the session reports an event. The same packet from the session says that it is recorded and may be delivered.
#[derive(Debug)]
pub enum Packet {
    /// A [`Hello`](super::Hello) as JSON.
    Hello(Vec<u8>),
    /// The session's first answer, with whether to start the server. If not, the session answers for it.
    Welcome(bool),
    /// The session cannot go on with this link.
    Refusal(String),
    /// A line from the client, without its line feed.
    Client(Vec<u8>),
    /// A line from the server, without its line feed.
    Server(Vec<u8>),
    /// The client has closed its output.
    ClientEnded,
    /// The server has ended with this exit status.
    ServerEnded(u8),
    /// Text for the standard error that the client reads.
    Warning(String),
}

impl Packet {
    fn encode(self) -> (u8, Vec<u8>) {
        match self {
            Self::Hello(json) => (0, json),
            Self::Welcome(starts_server) => (1, vec![starts_server.into()]),
            Self::Refusal(cause) => (2, cause.into()),
            Self::Client(line) => (3, line),
            Self::Server(line) => (4, line),
            Self::ClientEnded => (5, Vec::new()),
            Self::ServerEnded(status) => (6, vec![status]),
            Self::Warning(text) => (7, text.into()),
        }
    }

    fn decode(kind: u8, bytes: Vec<u8>) -> Option<Self> {
        Some(match kind {
            0 => Self::Hello(bytes),
            1 => Self::Welcome(*bytes.first()? == 1),
            2 => Self::Refusal(String::from_utf8(bytes).ok()?),
            3 => Self::Client(bytes),
            4 => Self::Server(bytes),
            5 => Self::ClientEnded,
            6 => Self::ServerEnded(*bytes.first()?),
            7 => Self::Warning(String::from_utf8(bytes).ok()?),
            _ => return None,
        })
    }
}

/// The sending half of a link. Sending never waits, so that a client and a server which both write before they read cannot lock each other up.
#[derive(Clone)]
pub struct Outbox(mpsc::UnboundedSender<Packet>);

impl Outbox {
    /// Queues a packet. If the other end has gone, [`Link::next`] says so.
    pub fn send(&self, packet: Packet) {
        let _ = self.0.send(packet);
    }
}

/// One end of the channel.
pub struct Link {
    /// Sends packets to the other end.
    pub out: Outbox,
    incoming: mpsc::UnboundedReceiver<Packet>,
}

impl Link {
    /// Both ends, in one process.
    pub(super) fn pair() -> (Self, Self) {
        let (to_far, at_far) = mpsc::unbounded_channel();
        let (to_near, at_near) = mpsc::unbounded_channel();
        (Self { out: Outbox(to_far), incoming: at_near }, Self { out: Outbox(to_near), incoming: at_far })
    }

    /// The link ends with the stream, or at `stop`.
    pub(super) fn over(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        stop: impl Future + Send + 'static,
    ) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        let (near, far) = Self::pair();
        tokio::spawn(write_packets(writer, far.incoming));
        tokio::spawn(async move {
            tokio::select! {
                _ = read_packets(reader, far.out) => {}
                _ = stop => {}
            }
        });
        near
    }

    /// The next packet, or None once the other end has gone.
    pub async fn next(&mut self) -> Option<Packet> {
        self.incoming.recv().await
    }
}

async fn write_packets(
    writer: impl AsyncWrite + Unpin,
    mut packets: mpsc::UnboundedReceiver<Packet>,
) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    while let Some(packet) = packets.recv().await {
        let (kind, bytes) = packet.encode();
        writer.write_u8(kind).await?;
        writer.write_u64(bytes.len() as u64).await?;
        writer.write_all(&bytes).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}

async fn read_packets(reader: impl AsyncRead + Unpin, out: Outbox) -> io::Result<()> {
    let mut reader = BufReader::new(reader);
    loop {
        let kind = reader.read_u8().await?;
        let length = reader.read_u64().await?;
        if length > MAX_MESSAGE as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length as usize];
        reader.read_exact(&mut bytes).await?;
        out.send(Packet::decode(kind, bytes).ok_or(io::ErrorKind::InvalidData)?);
    }
}
