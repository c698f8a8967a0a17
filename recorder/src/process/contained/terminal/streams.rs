//! Relays the standard streams that are not on the user's terminal.
//!
//! The process gets pipes of its own. Through `/proc/self/fd` it could open a file or a pipe of the user's again with other
//! rights, and so change its input file, or write into the pipe from which a shell reads its script.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Condvar, Mutex};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread};

use super::pty::write_to_terminal;
use crate::os;

const BUFFER_SIZE: usize = 64 << 10;
/// More than a pipe or a pty holds. It bounds the last output if a process still writes.
pub(super) const MAX_LAST_OUTPUT: usize = 4 << 20;

/// Keeps output back while a question is up. A pipe may lead to the terminal too, as in `| tee`.
#[derive(Default)]
pub(super) struct Hold {
    is_on: Mutex<bool>,
    changed: Condvar,
}

impl Hold {
    pub fn set(&self, is_on: bool) {
        *self.is_on.lock().unwrap() = is_on;
        self.changed.notify_all();
    }

    fn wait(&self) {
        drop(self.changed.wait_while(self.is_on.lock().unwrap(), |is_on| *is_on));
    }
}

/// Waits for `events` on a descriptor. False if `closing` has reached its end instead.
fn wait_for(descriptor: impl AsFd, events: PollFlags, closing: &PipeReader) -> io::Result<bool> {
    let mut descriptors = [PollFd::new(&descriptor, events), PollFd::new(closing, PollFlags::IN)];
    os::poll(&mut descriptors, None)?;
    Ok(descriptors[1].revents().is_empty())
}

/// Carries the process's output to where the user sent it.
pub(super) struct Output {
    /// It does not block.
    pub source: File,
    pub destination: File,
}

impl Output {
    /// Also gives the process's end.
    pub fn through_pipe(destination: File) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        ioctl_fionbio(&reader, true)?;
        Ok((Self { source: OwnedFd::from(reader).into(), destination }, writer.into()))
    }

    /// Runs until either end is closed. The process then finds its own end closed, as it would have found the user's.
    pub fn relay(mut self, hold: &Hold, closing: &PipeReader) -> io::Result<()> {
        let is_terminal = self.destination.is_terminal();
        let mut buffer = vec![0; BUFFER_SIZE];
        let mut last_output = 0;
        while last_output < MAX_LAST_OUTPUT {
            let mut descriptors = [
                PollFd::new(&self.source, PollFlags::IN),
                PollFd::new(&self.destination, PollFlags::empty()),
                PollFd::new(closing, PollFlags::IN),
            ];
            os::poll(&mut descriptors, None)?;
            let [_, is_unread, is_closing] = descriptors.map(|descriptor| !descriptor.revents().is_empty());
            let length = match self.source.read(&mut buffer) {
                Ok(length @ 1..) if !is_unread => length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && !is_unread && !is_closing => continue,
                _ => break,
            };
            hold.wait();
            if is_terminal {
                write_to_terminal(&self.destination, &buffer[..length])?;
            } else {
                os::write_all(&self.destination, &buffer[..length])?;
            }
            last_output += if is_closing { length } else { 0 };
        }
        Ok(())
    }
}

/// Carries the user's input to the process. What the process leaves of a file or a pipe stays there for the next command.
pub(super) struct Input {
    source: File,
    writer: PipeWriter,
    /// A copy of the process's end, which tells how much it has left.
    reader: PipeReader,
}

impl Input {
    /// Also gives the process's end.
    pub fn through_pipe(source: File) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        ioctl_fionbio(&writer, true)?;
        Ok((Self { source, writer, reader: reader.try_clone()? }, reader.into()))
    }

    /// Runs until `closing` has reached its end.
    pub fn relay(self, closing: &PipeReader) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if std::os::unix::fs::FileTypeExt::is_fifo(&self.source.metadata()?.file_type()) {
            return self.relay_pipe(closing);
        }
        let Self { mut source, writer, reader } = self;
        let mut buffer = vec![0; BUFFER_SIZE];
        let mut unsent = 0..0;
        loop {
            let result = if unsent.is_empty() {
                if !wait_for(&source, PollFlags::IN, closing)? {
                    break;
                }
                match rustix::io::read(&source, &mut buffer) {
                    Ok(0) => break,
                    read => read.map(|length| unsent = 0..length),
                }
            } else {
                if !wait_for(&writer, PollFlags::OUT, closing)? {
                    break;
                }
                rustix::io::write(&writer, &buffer[unsent.clone()]).map(|length| unsent.start += length)
            };
            if !matches!(result, Ok(()) | Err(Errno::AGAIN | Errno::INTR)) {
                result?;
            }
        }
        drop(writer);
        wait_for(closing, PollFlags::IN, closing)?;
        let unread = unsent.len() as u64 + ioctl_fionread(&reader)?;
        source.seek(SeekFrom::Current(-(unread as i64))).map(drop)
    }

    /// Nothing can be put back into a pipe. So the process gets a copy of one page, which is taken once it has read it.
    #[cfg(target_os = "linux")]
    fn relay_pipe(mut self, closing: &PipeReader) -> io::Result<()> {
        use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};

        let mut buffer = vec![0; fcntl_setpipe_size(&self.writer, 1)?];
        while wait_for(&self.source, PollFlags::IN, closing)? && wait_for(&self.writer, PollFlags::OUT, closing)? {
            let copied = match tee(&self.source, &self.writer, buffer.len(), SpliceFlags::NONBLOCK) {
                Ok(0) => break,
                Err(Errno::AGAIN | Errno::INTR) => continue,
                copied => copied?,
            };
            let is_open = wait_for(&self.writer, PollFlags::OUT, closing)?;
            let unread = if is_open { 0 } else { ioctl_fionread(&self.reader)? as usize };
            self.source.read_exact(&mut buffer[..copied.saturating_sub(unread)])?;
        }
        Ok(())
    }
}
