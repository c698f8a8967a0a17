//! A system call that the filter holds, and the reading of what its arguments point to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use libc::c_long;

use crate::sys::remote;

/// No read crosses a multiple of this, since the next page may be unmapped.
const SMALLEST_PAGE: u64 = 4096;
const TEXT_CHUNK: u64 = 512;

pub(super) struct Call {
    /// The caller's thread id, as the host sees it.
    pub thread: u32,
    pub number: c_long,
    pub arguments: [u64; 6],
}

impl Call {
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        remote::read_memory(self.thread, address, buffer)
    }

    pub fn read_word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word)?;
        Some(u64::from_ne_bytes(word))
    }

    /// Reads a C string of at most `limit` bytes. The error holds as much of its beginning as could be read.
    pub fn read_text(&self, address: u64, limit: usize) -> Result<OsString, OsString> {
        let mut text = Vec::new();
        let mut buffer = [0; TEXT_CHUNK as usize];
        while text.len() <= limit {
            let next = address.wrapping_add(text.len() as u64);
            let chunk = &mut buffer[..TEXT_CHUNK.min(SMALLEST_PAGE - next % SMALLEST_PAGE) as usize];
            if self.read(next, chunk).is_none() {
                break;
            }
            let end = chunk.iter().position(|&byte| byte == 0);
            text.extend(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() && text.len() <= limit {
                return Ok(OsString::from_vec(text));
            }
        }
        text.truncate(limit);
        Err(OsString::from_vec(text))
    }

    pub fn read_path(&self, address: u64) -> Option<PathBuf> {
        self.read_text(address, libc::PATH_MAX as usize).ok().map(PathBuf::from)
    }

    /// The path of what the caller has open as `descriptor`, or of its current folder for `AT_FDCWD`.
    pub fn path_of(&self, descriptor: i32) -> Option<PathBuf> {
        let link = match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread),
        };
        std::fs::read_link(link).ok()
    }
}
