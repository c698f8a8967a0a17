//! Reads the calls, answers, grants and code that records refer to.

use super::error::ReadError;
use super::journal::Journal;
use super::step::Step;
use crate::vocabulary::{Answer, Body, Call, Component, Digest, Grants};
use crate::{frame, os};

impl Journal {
    /// Reads the bodies of a call.
    pub fn read_call(&self, call: &Call<Body>) -> Result<Call, ReadError> {
        let target = self.read(call.target)?;
        let detail = self.read(call.detail)?;
        let data = self.read(call.data)?;
        Ok(Call { op: call.op.clone(), target, detail, data })
    }

    /// Reads the bodies of an answer.
    pub fn read_answer(&self, answer: &Answer<Body>) -> Result<Answer, ReadError> {
        Ok(Answer {
            status: answer.status,
            code: answer.code.clone(),
            numbers: answer.numbers.clone(),
            data: self.read(answer.data)?,
            detail: self.read(answer.detail)?,
            message: self.read(answer.message)?,
            fuel: answer.fuel,
        })
    }

    /// A step's chunks, joined.
    pub fn read_stream(&self, step: &Step) -> Result<Vec<u8>, ReadError> {
        if step.chunks.iter().map(|chunk| chunk.data.span).sum::<u64>() > frame::MAX_BODY {
            return Err(ReadError::Malformed("a stream is longer than 1 GiB".into()));
        }
        let mut bytes = Vec::new();
        for chunk in &step.chunks {
            bytes.extend(self.read(chunk.data)?);
        }
        Ok(bytes)
    }

    /// Reads a component's grants. Gives None for one that is not confined.
    pub fn read_grants(&self, component: &Component) -> Result<Option<Grants>, ReadError> {
        if component.grants.is_empty() {
            return Ok(None);
        }
        let unreadable =
            |error| ReadError::Malformed(format!("the grants of {} are not understood: {error}", component.name));
        serde_json::from_slice(&self.read(component.grants)?).map(Some).map_err(unreadable)
    }

    /// Whether the trailer holds the component that has this digest.
    pub fn is_attached(&self, digest: &Digest) -> bool {
        self.findings.read().unwrap().attachments.contains_key(digest)
    }

    /// The component's code, checked against its digest, if it travels in the chain or the trailer.
    pub fn read_code(&self, component: &Component) -> Result<Option<Vec<u8>>, ReadError> {
        let attached =
            component.digest.and_then(|digest| self.findings.read().unwrap().attachments.get(&digest).cloned());
        let code = match attached {
            Some(range) => {
                let mut code = vec![0; (range.end - range.start) as usize];
                os::read_exact_at(&self.file, &mut code, range.start)?;
                code
            }
            None if component.code.is_empty() => return Ok(None),
            None => self.read(component.code)?,
        };
        if Some(Digest::of(&code)) != component.digest {
            return Err(ReadError::Malformed(format!("the code of {} does not match its digest", component.name)));
        }
        Ok(Some(code))
    }
}
