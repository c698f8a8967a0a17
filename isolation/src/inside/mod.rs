//! The code that runs in the sandbox: init, and the first process until its exec.

mod first;
mod init;
mod mounts;
mod network;
mod privileges;
mod remount;
mod tree;

pub(crate) use init::run_init;
