//! Answers every lookup with an address of the sandbox's own. No lookup is passed on.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use url::Host;

use super::{NetworkHandler, Server};

pub(super) const PORT: u16 = 53;
/// The address of every name. Its range is reserved for tests, so it is never a real host's.
pub(super) const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const TIME_TO_LIVE: u32 = 3600;
const MAX_DATAGRAM: usize = 4096;
const NOT_A_LOOKUP: &str = "what was sent is not a DNS query for one name";

impl<H: NetworkHandler> Server<H> {
    pub(super) async fn answer_datagrams(self: Arc<Self>, socket: UdpSocket) -> Infallible {
        let mut buffer = vec![0; MAX_DATAGRAM];
        loop {
            let Ok((length, peer)) = socket.recv_from(&mut buffer).await else { continue };
            match self.answer(&buffer[..length]) {
                Some(reply) => drop(socket.send_to(&reply, peer).await),
                None => self.handler.refused_connection(&format!("udp send to port {PORT}"), NOT_A_LOOKUP),
            }
        }
    }

    /// Answers one query on a connection. An error means that the connection has ended.
    pub(super) async fn answer_on_stream(&self, stream: &mut TcpStream, attempt: &str) -> io::Result<()> {
        let length = stream.read_u16().await?;
        let mut query = vec![0; usize::from(length).min(MAX_DATAGRAM)];
        let reply = stream.read_exact(&mut query).await.ok().and_then(|_| self.answer(&query));
        let Some(reply) = reply else {
            self.handler.refused_connection(attempt, NOT_A_LOOKUP);
            return Err(io::ErrorKind::InvalidData.into());
        };
        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        answer_query(query, |name| {
            if !self.network.granted.iter().any(|pattern| pattern.has_host(Host::Domain(name))) {
                self.handler.refused_lookup(name);
            }
        })
    }
}

/// The reply to a query for one name, which `on_lookup` is told first. It is public for the fuzz targets.
pub fn answer_query(query: &[u8], on_lookup: impl FnOnce(&str)) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let [question] = &query.questions[..] else { return None };
    on_lookup(&question.qname.to_string().to_ascii_lowercase());
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    if question.qtype == QTYPE::TYPE(TYPE::A) {
        let address = RData::A(ADDRESS.into());
        reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE, address));
    }
    reply.questions.push(question.clone());
    reply.build_bytes_vec_compressed().ok()
}
