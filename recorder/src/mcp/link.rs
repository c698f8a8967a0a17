//! The channel between the process that an MCP client has started and the session that it joined.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter, ReadHalf};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::message::MAX_MESSAGE;

/// With this many bytes queued, a link has no room.
const MAX_BACKLOG: usize = 1 << 20;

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
    /// What a contained server wrote to its standard error.
    Log(Vec<u8>),
}

impl Packet {
    /// Roughly how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Hello(bytes) | Self::Client(bytes) | Self::Server(bytes) | Self::Log(bytes) => bytes.len(),
                Self::Refusal(text) | Self::Warning(text) => text.len(),
                Self::Welcome(_) | Self::ClientEnded | Self::ServerEnded(_) => 0,
            }
    }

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
            Self::Log(bytes) => (8, bytes),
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
            8 => Self::Log(bytes),
            _ => return None,
        })
    }
}

/// The sending half of a link. Sending never waits, so that a client and a server which both write before they read cannot lock each other up.
#[derive(Clone)]
pub struct Outbox {
    packets: mpsc::UnboundedSender<Packet>,
    /// The size of the packets that the other end has not taken.
    backlog: watch::Sender<usize>,
}

impl Outbox {
    /// Queues a packet. If the other end has gone, [`Link::next`] says so.
    pub fn send(&self, packet: Packet) {
        self.backlog.send_modify(|backlog| *backlog += packet.size());
        let _ = self.packets.send(packet);
    }

    /// Whether the other end has caught up.
    pub fn has_room(&self) -> bool {
        *self.backlog.borrow() < MAX_BACKLOG
    }

    /// Waits until the other end has caught up, or has gone. Whoever passes on an untrusted peer's packets waits here first.
    pub async fn room(&self) {
        let mut backlog = self.backlog.subscribe();
        tokio::select! {
            _ = backlog.wait_for(|backlog| *backlog < MAX_BACKLOG) => {}
            () = self.packets.closed() => {}
        }
    }
}

/// The receiving half of a link.
struct Inbox {
    packets: mpsc::UnboundedReceiver<Packet>,
    backlog: watch::Sender<usize>,
}

impl Inbox {
    fn new() -> (Outbox, Self) {
        let (sender, packets) = mpsc::unbounded_channel();
        let backlog = watch::Sender::new(0);
        (Outbox { packets: sender, backlog: backlog.clone() }, Self { packets, backlog })
    }

    async fn next(&mut self) -> Option<Packet> {
        let packet = self.packets.recv().await?;
        self.backlog.send_modify(|backlog| *backlog -= packet.size());
        Some(packet)
    }
}

/// One end of the channel.
pub struct Link {
    /// Sends packets to the other end.
    pub out: Outbox,
    incoming: Inbox,
}

impl Link {
    /// Both ends, in one process.
    pub fn pair() -> (Self, Self) {
        let (to_far, at_far) = Inbox::new();
        let (to_near, at_near) = Inbox::new();
        (Self { out: to_far, incoming: at_near }, Self { out: to_near, incoming: at_far })
    }

    /// The link ends with the stream, or at `stop`.
    pub(super) fn over(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        stop: impl Future + Send + 'static,
    ) -> Self {
        let (link, mut reader, _) = Self::with_reader(stream);
        tokio::spawn(async move {
            let reading = async {
                while let Ok(packet) = reader.next(MAX_MESSAGE).await {
                    reader.to_link.send(packet);
                }
            };
            tokio::select! {
                () = reading => {}
                _ = stop => {}
            }
        });
        link
    }

    /// The link gets only what the reader's owner passes on, and ends when the reader is dropped. Also gives the task that
    /// writes the link's packets to the stream.
    pub(crate) fn with_reader<Stream: AsyncRead + AsyncWrite + Send + 'static>(
        stream: Stream,
    ) -> (Self, PacketReader<Stream>, JoinHandle<io::Result<()>>) {
        let (reader, writer) = tokio::io::split(stream);
        let (near, far) = Self::pair();
        let reader = PacketReader { stream: BufReader::new(reader), to_link: far.out };
        (near, reader, tokio::spawn(write_packets(writer, far.incoming)))
    }

    /// The next packet, or None once the other end has gone.
    pub async fn next(&mut self) -> Option<Packet> {
        self.incoming.next().await
    }
}

async fn write_packets(writer: impl AsyncWrite + Unpin, mut packets: Inbox) -> io::Result<()> {
    let mut writer = BufWriter::new(writer);
    while let Some(packet) = packets.next().await {
        let (kind, bytes) = packet.encode();
        writer.write_u8(kind).await?;
        writer.write_u64(bytes.len() as u64).await?;
        writer.write_all(&bytes).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}

/// Reads packets from a stream.
pub(crate) struct PacketReader<Stream> {
    stream: BufReader<ReadHalf<Stream>>,
    pub to_link: Outbox,
}

impl<Stream: AsyncRead> PacketReader<Stream> {
    /// A packet of more than `limit` bytes is the error [`io::ErrorKind::FileTooLarge`].
    pub async fn next(&mut self, limit: usize) -> io::Result<Packet> {
        let kind = self.stream.read_u8().await?;
        let length = self.stream.read_u64().await?;
        if length > limit as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut bytes = vec![0; length as usize];
        self.stream.read_exact(&mut bytes).await?;
        Ok(Packet::decode(kind, bytes).ok_or(io::ErrorKind::InvalidData)?)
    }
}
