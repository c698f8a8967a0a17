//! Reads the body of a request into memory that all requests under way share.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Why a body was not read to its end.
#[derive(Debug, PartialEq)]
pub(crate) enum BodyError {
    /// The caller left before the end of its request.
    Gone,
    TooLarge,
    /// The requests under way hold all the memory that they may.
    NoMemory,
}

/// As much of a body as has been read. Only bytes that have really arrived take memory.
pub(crate) struct RequestBody<'a> {
    bytes: Vec<u8>,
    /// How many bytes have arrived, including those that were not kept.
    pub received: u64,
    /// Has a permit for each byte that may be held.
    memory: &'a Semaphore,
    permits: SemaphorePermit<'a>,
}

impl<'a> RequestBody<'a> {
    pub fn new(memory: &'a Semaphore) -> Self {
        let permits = memory.try_acquire_many(0).expect("the semaphore is never closed");
        Self { bytes: Vec::new(), received: 0, memory, permits }
    }

    /// Reads to the end, and keeps no more than `limit` bytes.
    pub async fn read<T>(&mut self, incoming: &mut T, limit: usize) -> Result<(), BodyError>
    where
        T: Body<Data = Bytes> + Unpin,
    {
        self.bytes.reserve(incoming.size_hint().lower().min(limit.min(16 << 20) as u64) as usize);
        while let Some(frame) = incoming.frame().await {
            let bytes = frame.map_err(|_| BodyError::Gone)?.into_data().unwrap_or_default();
            self.push(&bytes, limit)?;
        }
        Ok(())
    }

    /// Adds the next bytes, or as many as `limit` leaves room for.
    pub fn push(&mut self, bytes: &[u8], limit: usize) -> Result<(), BodyError> {
        self.received += bytes.len() as u64;
        let kept = &bytes[..bytes.len().min(limit - self.bytes.len())];
        self.permits.merge(self.memory.try_acquire_many(kept.len() as u32).map_err(|_| BodyError::NoMemory)?);
        self.bytes.extend_from_slice(kept);
        if kept.len() < bytes.len() { Err(BodyError::TooLarge) } else { Ok(()) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes, and the permits to hold while they are in use.
    pub fn into_parts(self) -> (Bytes, SemaphorePermit<'a>) {
        (self.bytes.into(), self.permits)
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    #[tokio::test]
    async fn requests_under_way_share_one_bound_on_memory() {
        let memory = Semaphore::new(10);
        let read = async || {
            let mut body = RequestBody::new(&memory);
            body.read(&mut Full::new(Bytes::from("sixsix")), 10).await.map(|()| body)
        };
        let first = read().await;
        assert!(first.is_ok());
        assert_eq!(read().await.err(), Some(BodyError::NoMemory));
        drop(first);
        assert!(read().await.is_ok());
    }
}
