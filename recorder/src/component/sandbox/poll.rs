//! `wasi:io/poll`. Which of several things is ready first is an input like any other.

use verbatim_format::{Call, Op, Wait};
use wasmtime::component::Resource;
use wasmtime::{Result, ensure};

use super::bindings::wasi::io::poll;
use super::io::Pollable;
use super::{Guest, past_fixed_limit};

/// The most pollables in one poll, so that its record fits in a frame.
const MAX_POLLED: usize = 16 << 10;

impl Guest {
    /// Returns the positions of the pollables that are ready, in order.
    pub(super) fn wait(&mut self, pollables: &[Pollable], block: bool) -> Result<Vec<u32>> {
        loop {
            let candidates = self.wait_once(pollables, block)?;
            let mut ready = Vec::new();
            for &position in &candidates {
                match pollables[position as usize] {
                    Pollable::Trailers(request) if !self.skip_body(request)? => {}
                    _ => ready.push(position),
                }
            }
            if !block || candidates.is_empty() || !ready.is_empty() {
                return Ok(ready);
            }
        }
    }

    /// Here trailers count as ready as soon as there is more of the body before them.
    fn wait_once(&mut self, pollables: &[Pollable], block: bool) -> Result<Vec<u32>> {
        let mut ready = Vec::new();
        let mut waits = Vec::new();
        let mut owners = Vec::new();
        for (position, pollable) in (0..).zip(pollables) {
            let own = match *pollable {
                Pollable::Ready => Vec::new(),
                Pollable::Until(when) => vec![Wait::Until(when)],
                Pollable::Response(request) => self.waits_for(request, Wait::Response(request))?,
                Pollable::Receive(request) | Pollable::Trailers(request) => {
                    self.waits_for(request, Wait::Receive(request))?
                }
            };
            if own.is_empty() {
                ready.push(position);
            }
            owners.extend(own.iter().map(|_| position));
            waits.extend(own);
        }
        if !waits.is_empty() {
            let answer = self.effect(Call::new(Op::Poll { waits, block: block && ready.is_empty() }))?;
            ready.extend(answer.ready_positions().iter().filter_map(|wait| owners.get(usize::try_from(*wait).ok()?)));
            ready.sort_unstable();
            ready.dedup();
        }
        Ok(ready)
    }
}

impl poll::Host for Guest {
    fn poll(&mut self, pollables: Vec<Resource<Pollable>>) -> Result<Vec<u32>> {
        ensure!(!pollables.is_empty(), "it polled an empty list");
        if pollables.len() > MAX_POLLED {
            return Err(past_fixed_limit(MAX_POLLED, "pollables in one poll"));
        }
        let pollables = pollables.iter().map(|pollable| Ok(*self.table.get(pollable)?)).collect::<Result<Vec<_>>>()?;
        self.wait(&pollables, true)
    }
}

impl poll::HostPollable for Guest {
    fn ready(&mut self, pollable: Resource<Pollable>) -> Result<bool> {
        Ok(!self.wait(&[*self.table.get(&pollable)?], false)?.is_empty())
    }

    fn block(&mut self, pollable: Resource<Pollable>) -> Result<()> {
        self.wait(&[*self.table.get(&pollable)?], true).map(drop)
    }

    fn drop(&mut self, pollable: Resource<Pollable>) -> Result<()> {
        self.discard(pollable)
    }
}
