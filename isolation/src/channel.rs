//! Carries messages and descriptors between the host and a process in the sandbox.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, send, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most descriptors that one message carries.
const MAX_DESCRIPTORS: usize = 4;
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// One end of a socket pair. A message is its length and then CBOR, and descriptors come with its first byte.
#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self(one), Self(other)))
    }

    /// A short message is sent by one system call, so several threads may send such messages at once.
    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = minicbor_serde::to_vec(message).map_err(io::Error::other)?;
        let bytes = [&body.len().to_ne_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        assert!(descriptors.is_empty() || ancillary.push(SendAncillaryMessage::ScmRights(descriptors)));
        let mut sent = retry_on_intr(|| sendmsg(self, &[IoSlice::new(&bytes)], &mut ancillary, SendFlags::NOSIGNAL))?;
        while sent < bytes.len() {
            sent += retry_on_intr(|| send(self, &bytes[sent..], SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    /// Gives None once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut length = [0; size_of::<usize>()];
        let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let received = match retry_on_intr(|| recvmsg(self, &mut [IoSliceMut::new(&mut length)], &mut ancillary, flags))
        {
            Ok(received) if received.bytes > 0 => received,
            // A peer that leaves a message unread resets the connection.
            Ok(_) | Err(Errno::CONNRESET) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        // The kernel drops descriptors for which this process has no room.
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        let mut descriptors = Vec::new();
        for part in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = part {
                descriptors.extend(rights);
            }
        }
        (&self.0).read_exact(&mut length[received.bytes..])?;
        let mut body = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut body)?;
        Ok(Some((minicbor_serde::from_slice(&body).map_err(io::Error::other)?, descriptors)))
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
