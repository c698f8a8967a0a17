//! The calls to the kernel that need `unsafe`.

#![allow(unsafe_code)]

pub(crate) mod remote;
pub(crate) mod seccomp;
