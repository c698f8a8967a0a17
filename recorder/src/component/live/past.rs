//! Brings a live handler up to date with the effects of an earlier session, so that a fork can go on from there.

use std::time::Instant;

use anyhow::Result;
use verbatim_format::http::Head;
use verbatim_format::{Answer, Body, Call, Op, Wait};

use super::transfer::Transfer;
use super::{Clock, Failure, LiveHandler};

/// All that a journal holds of a response.
pub struct PastResponse {
    /// The status and headers, if they came.
    pub head: Option<Head>,
    /// As much of the body as was received.
    pub body: Vec<u8>,
    /// How the response ended.
    pub end: Answer,
}

impl LiveHandler {
    /// Takes over an earlier request, whose step in the new journal is `step`.
    ///
    /// Its outcome is written when the component is done with it.
    pub fn inherit_request(&mut self, request: u32, step: u64, response: PastResponse) {
        self.transfers.insert(request, Transfer::recorded(step, response.head, response.body, response.end));
    }

    /// Takes over any other effect, which is in the new journal already with `data` as the body of its answer.
    ///
    /// With `is_resumed`, an open file must still be the same file when it is next used.
    pub fn inherit(&mut self, call: &Call, answer: &Answer, data: Body, is_resumed: bool) -> Result<()> {
        match &call.op {
            Op::Folders => self.files.inherit(call, None, answer, is_resumed),
            Op::File { handle, action } => self.files.inherit(call, Some((*handle, action)), answer, is_resumed),
            Op::Clock { wall: false } => self.advance_clock(answer.clock_reading().unwrap_or_default()),
            Op::Receive { request, .. } => {
                drop(self.transfers.get_mut(request).map(|transfer| transfer.receive(answer.data.len())))
            }
            Op::Poll { waits, .. } => {
                for wait in answer.ready_positions().iter().filter_map(|position| waits.get(*position as usize)) {
                    match wait {
                        Wait::Until(when) => self.advance_clock(*when),
                        // A request that was sent again has to catch up with what the component is told.
                        wait => drop(Failure::split(self.poll(&[*wait], true))?),
                    }
                }
            }
            _ => {}
        }
        Ok(self.follow_transfer(&call.op, answer, data)?)
    }

    fn advance_clock(&mut self, reading: u64) {
        self.clock = Clock(Instant::now(), reading.max(self.clock.now()));
    }
}
