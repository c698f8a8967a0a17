//! The system calls that have no safe wrapper. All of this crate's `unsafe` is here.

#![allow(unsafe_code)]

use std::io;

pub(crate) mod mount;
pub(crate) mod remote;
pub(crate) mod seccomp;
pub(crate) mod signals;
pub(crate) mod spawn;
pub(crate) mod trace;

/// Turns the C library's -1 into the error that it stands for.
fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
