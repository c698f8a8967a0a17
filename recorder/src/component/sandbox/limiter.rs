//! One budget for all of an instance's memories and tables.

use wasmtime::{ResourceLimiter, Result};

use crate::component::handler::Stop;

const TABLE_ENTRY: usize = 8;

pub(super) struct Limiter {
    left: u64,
}

impl Limiter {
    pub fn new(bytes: u64) -> Self {
        Self { left: bytes }
    }

    /// Passing the limit stops the instance, so that a component never sees what the limit is.
    fn grow(&mut self, current: usize, desired: usize, maximum: Option<usize>, unit: usize) -> Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.left = self.left.checked_sub((desired - current).saturating_mul(unit) as u64).ok_or(Stop::Memory)?;
        Ok(true)
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool> {
        self.grow(current, desired, maximum, TABLE_ENTRY)
    }

    /// Traps when the machine is out of memory. If the component saw the failure, that would be an unrecorded input.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> Result<()> {
        Err(error)
    }

    /// Limits the number of memories, since each reserves gigabytes of address space.
    fn memories(&self) -> usize {
        64
    }
}
