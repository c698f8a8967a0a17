//! `wasi:io` streams. Writes never have to wait, so only reads can show timing.

use std::sync::Arc;

use wasmtime::component::Resource;
use wasmtime::{Result, ensure};

use super::bindings::wasi::filesystem::types::ErrorCode as FileError;
use super::bindings::wasi::http::types::ErrorCode as HttpError;
use super::bindings::wasi::io::streams::StreamError;
use super::bindings::wasi::io::{error, streams};
use super::files::OpenFile;
use super::{Guest, constant};

/// What `check-write` always allows, and the most that one read gives.
pub(super) const CHUNK: u64 = 1 << 20;

#[derive(Clone)]
pub enum StreamFailure {
    File(FileError),
    Http(HttpError),
}

#[derive(Clone, Copy)]
pub enum Pollable {
    Ready,
    Until(u64),
    Response(u32),
    Receive(u32),
    Trailers(u32),
}

#[derive(Clone)]
pub enum Input {
    Closed,
    File { file: Arc<OpenFile>, offset: u64 },
    Body { request: u32 },
}

#[derive(Clone)]
pub enum Output {
    Print {
        error: bool,
    },
    /// A stream to a file. It appends if there is no offset.
    File {
        file: Arc<OpenFile>,
        offset: Option<u64>,
    },
    Body {
        buffer: u64,
    },
}

/// The result of a read or write. An error means that the stream has ended, and holds the cause if it failed.
pub(super) type StreamOutcome<T> = Result<T, Option<StreamFailure>>;
type StreamResult<T> = Result<Result<T, StreamError>>;

/// One byte more than a write may have is enough to have it refused.
fn zeroes(length: u64) -> Vec<u8> {
    vec![0; length.min(CHUNK + 1) as usize]
}

impl Guest {
    fn stream_result<T>(&mut self, transfer: StreamOutcome<T>) -> StreamResult<T> {
        Ok(match transfer {
            Ok(value) => Ok(value),
            Err(None) => Err(StreamError::Closed),
            Err(Some(failure)) => Err(StreamError::LastOperationFailed(self.push(failure)?)),
        })
    }

    fn read_stream(&mut self, stream: &Resource<Input>, length: u64, block: bool) -> StreamResult<Vec<u8>> {
        let length = length.min(CHUNK);
        let transfer = match self.table.get(stream)?.clone() {
            Input::Closed => Err(None),
            Input::Body { request } if length > 0 || !self.is_first_release => self.receive(request, length, block)?,
            Input::Body { .. } => Ok(Vec::new()),
            Input::File { .. } if length == 0 => Ok(Vec::new()),
            Input::File { file, offset } => match self.read_file(&file, offset, length)? {
                Ok((bytes, _)) if bytes.is_empty() => Err(None),
                Ok((bytes, _)) => {
                    *self.table.get_mut(stream)? =
                        Input::File { file, offset: offset.saturating_add(bytes.len() as u64) };
                    Ok(bytes)
                }
                Err(code) => Err(Some(StreamFailure::File(code))),
            },
        };
        // A stream that has ended stays closed, even if its file grows.
        if transfer.is_err()
            && !self.is_first_release
            && let Input::File { file, .. } = std::mem::replace(self.table.get_mut(stream)?, Input::Closed)
        {
            self.release(file)?;
        }
        self.stream_result(transfer)
    }

    fn write_stream(&mut self, stream: &Resource<Output>, bytes: Vec<u8>) -> StreamResult<()> {
        let length = bytes.len() as u64;
        let transfer = match self.table.get(stream)?.clone() {
            _ if length == 0 => Ok(()),
            Output::Print { error } => Ok(self.print(error, bytes)?),
            Output::Body { buffer } => self.write_body(buffer, bytes)?,
            Output::File { file, offset } => {
                let written = self.write_file(&file, offset, bytes)?;
                let offset = offset.map(|offset| offset.saturating_add(length));
                *self.table.get_mut(stream)? = Output::File { file, offset };
                written.map_err(|code| Some(StreamFailure::File(code)))
            }
        };
        self.stream_result(transfer)
    }

    fn splice_streams(
        &mut self,
        to: &Resource<Output>,
        from: &Resource<Input>,
        length: u64,
        block: bool,
    ) -> StreamResult<u64> {
        Ok(match self.read_stream(from, length, block)? {
            Ok(bytes) => {
                let moved = bytes.len() as u64;
                self.write_stream(to, bytes)?.map(|()| moved)
            }
            Err(error) => Err(error),
        })
    }
}

impl error::Host for Guest {}

impl error::HostError for Guest {
    fn to_debug_string(&mut self, failure: Resource<StreamFailure>) -> Result<String> {
        Ok(match self.table.get(&failure)? {
            StreamFailure::File(code) => code.name().into(),
            StreamFailure::Http(_) => "the transfer failed".into(),
        })
    }

    fn drop(&mut self, failure: Resource<StreamFailure>) -> Result<()> {
        self.discard(failure)
    }
}

impl streams::Host for Guest {}

impl streams::HostInputStream for Guest {
    fn read(&mut self, stream: Resource<Input>, length: u64) -> StreamResult<Vec<u8>> {
        self.read_stream(&stream, length, false)
    }

    fn blocking_read(&mut self, stream: Resource<Input>, length: u64) -> StreamResult<Vec<u8>> {
        self.read_stream(&stream, length, true)
    }

    fn skip(&mut self, stream: Resource<Input>, length: u64) -> StreamResult<u64> {
        Ok(self.read_stream(&stream, length, false)?.map(|bytes| bytes.len() as u64))
    }

    fn blocking_skip(&mut self, stream: Resource<Input>, length: u64) -> StreamResult<u64> {
        Ok(self.read_stream(&stream, length, true)?.map(|bytes| bytes.len() as u64))
    }

    fn subscribe(&mut self, stream: Resource<Input>) -> Result<Resource<Pollable>> {
        match self.table.get(&stream)? {
            &Input::Body { request } => self.push(Pollable::Receive(request)),
            Input::Closed | Input::File { .. } => self.push(Pollable::Ready),
        }
    }

    fn drop(&mut self, stream: Resource<Input>) -> Result<()> {
        match self.table.delete(stream)? {
            Input::File { file, .. } => self.release(file),
            Input::Closed | Input::Body { .. } => Ok(()),
        }
    }
}

impl streams::HostOutputStream for Guest {
    constant! {
        check_write(Resource<Output>) -> Result<u64, StreamError> = Ok(CHUNK);
    }

    fn flush(&mut self, stream: Resource<Output>) -> StreamResult<()> {
        if let Output::File { file, .. } = self.table.get(&stream)?.clone() {
            self.flush_file(&file)?;
        }
        Ok(Ok(()))
    }

    fn blocking_flush(&mut self, stream: Resource<Output>) -> StreamResult<()> {
        self.flush(stream)
    }

    fn write(&mut self, stream: Resource<Output>, bytes: Vec<u8>) -> StreamResult<()> {
        ensure!(bytes.len() as u64 <= CHUNK, "it wrote more than `check-write` allows");
        self.write_stream(&stream, bytes)
    }

    fn blocking_write_and_flush(&mut self, stream: Resource<Output>, bytes: Vec<u8>) -> StreamResult<()> {
        match self.write(Resource::new_borrow(stream.rep()), bytes)? {
            Ok(()) => self.flush(stream),
            failed => Ok(failed),
        }
    }

    fn write_zeroes(&mut self, stream: Resource<Output>, length: u64) -> StreamResult<()> {
        self.write(stream, zeroes(length))
    }

    fn blocking_write_zeroes_and_flush(&mut self, stream: Resource<Output>, length: u64) -> StreamResult<()> {
        self.blocking_write_and_flush(stream, zeroes(length))
    }

    fn splice(&mut self, to: Resource<Output>, from: Resource<Input>, length: u64) -> StreamResult<u64> {
        self.splice_streams(&to, &from, length, false)
    }

    fn blocking_splice(&mut self, to: Resource<Output>, from: Resource<Input>, length: u64) -> StreamResult<u64> {
        self.splice_streams(&to, &from, length, true)
    }

    fn subscribe(&mut self, _: Resource<Output>) -> Result<Resource<Pollable>> {
        self.push(Pollable::Ready)
    }

    fn drop(&mut self, stream: Resource<Output>) -> Result<()> {
        match self.table.delete(stream)? {
            Output::File { file, .. } => self.release(file),
            Output::Print { .. } | Output::Body { .. } => Ok(()),
        }
    }
}
