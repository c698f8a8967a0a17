//! Waits for descriptors that are shared with other programs, and so may or may not be set to block.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

/// Waits until one of the descriptors is ready, or the time is up.
pub fn poll(descriptors: &mut [PollFd], time: Option<Duration>) -> io::Result<()> {
    let time = time.and_then(|time| Timespec::try_from(time).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(descriptors, time.as_ref()))?;
    Ok(())
}

/// Whether, within this time, there is something to read, or an end or an error to learn of.
pub fn is_readable(descriptor: impl AsFd, time: Duration) -> io::Result<bool> {
    let mut descriptors = [PollFd::new(&descriptor, PollFlags::IN)];
    poll(&mut descriptors, Some(time))?;
    Ok(!descriptors[0].revents().is_empty())
}

/// Writes all the bytes, and waits for room if it must.
pub fn write_all(descriptor: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&descriptor, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => poll(&mut [PollFd::new(&descriptor, PollFlags::OUT)], None)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
