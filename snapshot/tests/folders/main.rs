//! Records snapshots of real folders into real journals, and reads them back.

mod generated;
mod reading;
mod restoring;
mod scanning;
mod store;
mod support;
