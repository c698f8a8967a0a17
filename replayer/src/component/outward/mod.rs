//! The line of a changed build. What it does to the world must be as recorded, and in that order.
//!
//! What it only asks of the world is answered from what the record shows of that moment, or else it diverges.

mod files;
mod timing;

use std::collections::VecDeque;

use anyhow::Result;
use verbatim_format::{Answer, Body, Call, FileAction, InReplay, Op, Status, Step};
use verbatim_inspect::compare::without_handles;
use verbatim_recorder::component::handler::{EffectHandler, Stop, StopCheck};
use verbatim_recorder::component::live::environment;

use self::files::{Knowledge, Moment};
use self::timing::Timing;
use super::Execution;

pub(super) struct Outward {
    execution: Execution,
    deeds: VecDeque<Deed>,
    knowledge: Knowledge,
    moment: Moment,
    timing: Timing,
    random: VecDeque<u8>,
    /// The steps that gave the environment, the folders and the tools.
    setup: Vec<Step>,
}

struct Deed {
    step: u64,
    write: Option<Write>,
    /// The path, if the deed is to sync a file.
    synced: Option<Vec<u8>>,
}

/// Writes match as a stream of bytes for each file, however they are cut up.
struct Write {
    file: u64,
    offset: Option<u64>,
    data: Body,
    done: u64,
}

fn is_deed(op: &Op) -> bool {
    op.meaning().replay != InReplay::Query
}

impl Outward {
    pub fn new(execution: Execution) -> Result<Self> {
        let (journal, timing, mut moment) = (execution.journal.clone(), Timing::new(&execution), Moment::default());
        let (deeds, knowledge, random, setup) = Default::default();
        let mut line = Self { execution, deeds, knowledge, moment: Moment::default(), timing, random, setup };
        for number in line.execution.effects() {
            let step = journal.step(number)?;
            let (op, data) = (step.intent.call.op.clone(), step.intent.call.data);
            let size = journal.size(data);
            let answer = step.answer().cloned();
            let call = journal.read_call(&Call { data: Body::default(), ..step.intent.call.clone() })?;
            match op {
                Op::File { action: FileAction::Write { .. }, .. } if size == 0 => {}
                Op::File { handle, action: FileAction::Write { offset } } => {
                    let write = Write { file: moment.file(handle), offset, data, done: 0 };
                    line.deeds.push_back(Deed { step: number, write: Some(write), synced: None });
                }
                Op::File { action: FileAction::Sync, .. } => {
                    line.deeds.push_back(Deed { step: number, write: None, synced: Some(call.target.clone()) });
                }
                _ if is_deed(&op) => line.deeds.push_back(Deed { step: number, write: None, synced: None }),
                _ if step.outcome.is_none() => {}
                Op::File { .. } | Op::Store(_) => line.knowledge.learn(&moment, &call, &step, &journal),
                Op::Random { .. } => line.random.extend(line.execution.answer(&step)?.data),
                Op::Environment | Op::Folders | Op::ListTools => line.setup.push(step),
                _ => line.timing.learn(&step, &journal),
            }
            moment.follow(&call, size, answer.as_ref());
        }
        Ok(line)
    }

    /// Nothing recorded after this step has happened yet.
    fn next_deed(&self) -> u64 {
        self.deeds.iter().find(|deed| deed.write.is_none()).map_or(u64::MAX, |deed| deed.step)
    }

    fn do_deed(&mut self, call: &Call) -> Result<Answer> {
        let number = self.deeds.pop_front().ok_or_else(|| self.execution.extra(call))?.step;
        let step = self.execution.journal.step(number)?;
        let [recorded, replayed] = [self.execution.recorded_call(&step)?, call.clone()]
            .map(|call| Call { op: without_handles(&call.op), ..call });
        self.execution.compare(number, &recorded, &replayed)?;
        self.timing.pass(number);
        if let Op::Http { request } = call.op {
            self.timing.send(request, &step.intent);
        }
        self.execution.answer(&step)
    }

    fn write(&mut self, file: u64, mut offset: Option<u64>, call: &Call) -> Result<Answer> {
        let (mut rest, mut answer) = (&call.data[..], Answer::default());
        let piece = |offset, data: &[u8]| {
            Call::new(Op::File { handle: 0, action: FileAction::Write { offset } }).target(&*call.target).data(data)
        };
        while !rest.is_empty() {
            let mut writes = self.deeds.iter().map_while(|deed| deed.write.as_ref());
            let Some(position) = writes.position(|write| write.file == file) else {
                let is_other_deed_next = self.deeds.front().is_some_and(|deed| deed.write.is_none());
                return if is_other_deed_next {
                    self.do_deed(&piece(offset, rest))
                } else {
                    Err(self.execution.extra(&piece(offset, rest)))
                };
            };
            let (journal, Deed { step, write: Some(write), .. }) =
                (&self.execution.journal.clone(), &mut self.deeds[position])
            else {
                unreachable!()
            };
            let recorded = journal.read_part(write.data, write.done, rest.len() as u64)?;
            let (own, later) = rest.split_at(recorded.len());
            let recorded_offset = write.offset.map(|start| start.saturating_add(write.done));
            let shown = if own == recorded { own } else { rest };
            self.execution.compare(*step, &piece(recorded_offset, &recorded), &piece(offset, shown))?;
            if answer.is_ok() {
                answer = self.execution.answer(&journal.step(*step)?)?;
            }
            write.done += own.len() as u64;
            if write.done >= journal.size(write.data) {
                self.deeds.remove(position);
            }
            (rest, offset) = (later, offset.map(|offset| offset.saturating_add(own.len() as u64)));
        }
        Ok(answer)
    }

    /// None if the journal does not say.
    fn ask(&mut self, call: &Call) -> Result<Option<Answer>> {
        let (execution, next_deed) = (&self.execution, self.next_deed());
        if let Some(step) = self.setup.iter().find(|step| step.intent.call.op == call.op) {
            return execution.answer(step).map(Some);
        }
        Ok(match &call.op {
            Op::Print { .. } | Op::Abandon { .. } | Op::File { action: FileAction::Close | FileAction::Sync, .. } => {
                Some(Answer::default())
            }
            Op::Environment => Some(environment(&execution.component, &execution.grants)),
            Op::Folders => {
                let paths: Vec<_> = execution.grants.folders.iter().map(|folder| &folder.at).collect();
                Some(Answer::ok(serde_json::to_vec(&paths)?))
            }
            Op::Random { length } => (*length <= self.random.len() as u64)
                .then(|| Answer::ok(self.random.drain(..*length as usize).collect::<Vec<_>>())),
            Op::File { .. } | Op::Store(_) => self.knowledge.answer(&self.moment, call, &execution.journal)?,
            op => self.timing.answer(op, next_deed, &execution.journal)?,
        })
    }
}

impl EffectHandler for Outward {
    fn effect(&mut self, call: Call) -> Result<Answer> {
        let answer = match call.op {
            Op::File { handle, action: FileAction::Write { offset } } => {
                self.write(self.moment.file(handle), offset, &call)?
            }
            // A build may sync more, but not less.
            Op::File { action: FileAction::Sync, .. }
                if self.deeds.front().is_some_and(|deed| deed.synced.as_ref() == Some(&call.target)) =>
            {
                self.do_deed(&call)?
            }
            _ if is_deed(&call.op) => self.do_deed(&call)?,
            _ => self.ask(&call)?.ok_or_else(|| self.execution.extra(&call))?,
        };
        let limits = &self.execution.grants.limits;
        if self.timing.added_milliseconds() > limits.time {
            return Ok(Stop::Time.answer(Status::Incomplete, limits));
        }
        self.moment.follow(&call, call.data.len() as u64, Some(&answer));
        Ok(answer)
    }

    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>> {
        calls.into_iter().map(|call| self.effect(call)).collect()
    }

    fn alarm(&self) -> StopCheck {
        self.execution.alarm(Default::default())
    }

    fn end(self: Box<Self>, answer: &Answer) -> Result<()> {
        self.execution.conclude(answer, self.deeds.front().map(|deed| deed.step))
    }
}
