//! Answers a fork's tool calls from its parent until it is live.
//!
//! The messages that open a connection and list what a server has go to the spec's own servers from the start, so that a
//! connection outlasts the fork point.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use verbatim_recorder::mcp::{Hello, Link, Message, Packet};
use verbatim_recorder::process::contained::tools::ToolsHandler;

use super::follower::Following;
use crate::contained::tools::is_setup;

pub(super) struct FollowedTools<H> {
    pub following: Arc<Following>,
    pub live: Arc<H>,
}

impl<H: ToolsHandler> FollowedTools<H> {
    /// Passes packets between the client, the tape and the live server, until the server has ended.
    async fn relay(&self, hello: &Hello, mut client: Link, mut server: Link) {
        let tape = &self.following.replayer.tape;
        let (mut recorded, to_recorded) = Link::pair();
        let mut connection = tape.lock().unwrap().tools.connect(hello, to_recorded.out.clone());
        // The ids of the requests that the recorded server has made.
        let mut asked = HashSet::new();
        let to_server = server.out.clone();
        let to_client = client.out.clone();
        loop {
            tokio::select! {
                biased;
                Some(packet) = recorded.next() => match packet {
                    Packet::Server(line) => {
                        let message = Message::new(&line);
                        asked.extend(message.key(Message::ID).filter(|_| message.is_request()));
                        to_client.send(Packet::Server(line));
                    }
                    Packet::ServerEnded(_) => return to_client.send(packet),
                    _ => {}
                },
                packet = async { to_client.room().await; server.next().await } => match packet {
                    Some(packet) => to_client.send(packet),
                    None => return,
                },
                packet = async { to_server.room().await; client.next().await } => {
                    let Some(packet) = packet else { return };
                    let is_recorded = |message: &Message| match message.is_response() {
                        true => message.key(Message::ID).is_some_and(|id| asked.remove(&id)),
                        false => !self.following.is_live() && !message.method().is_some_and(is_setup),
                    };
                    match &packet {
                        Packet::Client(line) if Message::split(line).0.iter().any(is_recorded) => {
                            match &mut connection {
                                Some(connection) => tape.lock().unwrap().tools.receive(connection, line),
                                None => tape.lock().unwrap().tools.note_unknown_server(&hello.words),
                            }
                            self.following.note_progress();
                        }
                        _ => to_server.send(packet),
                    }
                }
            }
        }
    }
}

impl<H: ToolsHandler> ToolsHandler for FollowedTools<H> {
    async fn join(self: Arc<Self>, hello: Hello, link: Link, gone: CancellationToken) -> Result<()> {
        if self.following.is_live() {
            return self.live.clone().join(hello, link, gone).await;
        }
        let (near, far) = Link::pair();
        let asked_for = Hello::of_words(hello.words.clone());
        tokio::join!(self.live.clone().join(hello, far, gone), self.relay(&asked_for, link, near)).0
    }

    fn refused(&self, cause: &str) {
        self.live.refused(cause);
    }
}
