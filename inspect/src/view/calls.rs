//! Pairs the calls that a model asked for with their results and their own steps. It holds positions, and no text.

use std::collections::{BTreeMap, HashMap};

use verbatim_format::Digest;
use verbatim_providers::ToolCall;

use super::model::arguments_value;

/// A model step, and a position among the calls of its reply or the blocks of its request.
pub(super) type Position = (u64, usize);

#[derive(Clone, Copy, Default)]
pub(super) struct CallState {
    /// The step that carried it out, if it has one of its own.
    pub own_step: Option<u64>,
    /// Where its result was first sent.
    pub result: Option<Position>,
    /// It is in the reply of an outside process's model step.
    pub is_reported: bool,
}

impl CallState {
    pub fn is_waiting(&self) -> bool {
        self.own_step.is_none() && self.result.is_none()
    }
}

/// The digest of several texts, which differs if they are divided differently.
pub(super) fn digest_of(parts: &[&[u8]]) -> Digest {
    let parts = parts.iter().map(|part| [&part.len().to_le_bytes()[..], part].concat());
    Digest::of(&parts.collect::<Vec<_>>().concat())
}

fn arguments_digest(arguments: &str) -> Digest {
    let mut value = arguments_value(arguments);
    value.sort_all_objects();
    Digest::of(value.to_string().as_bytes())
}

/// What a call and its result have in common.
pub(super) struct CallKey<'a> {
    /// The agent's id for the conversation.
    pub thread: &'a str,
    /// What the model had been sent when it asked for the call.
    pub asked: Digest,
    pub id: &'a str,
    /// The call, as the model wrote it or as the client resends it.
    pub call: Option<&'a ToolCall>,
}

/// The first of a key's digests name the very request that the call answered.
const EXACT_DIGESTS: usize = 2;

impl CallKey<'_> {
    /// The digests by which a call is looked up, the surest first. Ids repeat, and clients edit history, rewrite
    /// arguments and invent ids, so none of them is enough alone.
    fn digests(&self) -> [Digest; 5] {
        let signature = self.call.map(|call| [call.name.as_bytes(), &arguments_digest(&call.arguments).0].concat());
        let signature = signature.unwrap_or_default();
        let asked = &self.asked.0[..];
        let id = format!("={}", self.id);
        let id = id.as_bytes();
        let choices: [[&[u8]; 3]; 5] =
            [[asked, id, &signature], [asked, id, &[]], [&[], id, &signature], [&[], id, &[]], [&[], &[], &signature]];
        choices.map(|[asked, id, signature]| digest_of(&[self.thread.as_bytes(), asked, id, signature]))
    }
}

/// In each list, the calls of the latest reply come last, and its first call is the last of all.
#[derive(Default)]
pub(super) struct CallIndex {
    pub states: BTreeMap<Position, CallState>,
    by_key: HashMap<Digest, Vec<Position>>,
    by_id: HashMap<String, Vec<Position>>,
    by_arguments: HashMap<Digest, Vec<(Position, String)>>,
    /// The latest call that has each text as an argument.
    by_text: HashMap<Digest, Position>,
}

impl CallIndex {
    pub fn add_reply(&mut self, step: u64, thread: &str, asked: Digest, calls: &[&ToolCall], is_reported: bool) {
        for (position, call) in calls.iter().enumerate().rev() {
            let position = (step, position);
            self.states.insert(position, CallState { is_reported, ..CallState::default() });
            for digest in (CallKey { thread, asked, id: &call.id, call: Some(call) }).digests() {
                self.by_key.entry(digest).or_default().push(position);
            }
            self.by_id.entry(call.id.clone()).or_default().push(position);
            self.by_arguments.entry(arguments_digest(&call.arguments)).or_default().push((position, call.name.clone()));
            let arguments = arguments_value(&call.arguments);
            let texts = arguments.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
            self.by_text.extend(texts.map(|text| (Digest::of(text.trim().as_bytes()), position)));
        }
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// The latest call that has this text as an argument.
    pub fn with_argument(&self, text: &str) -> Option<Position> {
        self.by_text.get(&Digest::of(text.trim().as_bytes())).copied()
    }

    /// Gives a result to the call that it answers. One that was sent before can answer only the same request made
    /// again.
    pub fn answer(&mut self, key: &CallKey, result: Position, is_resent: bool) -> Option<Position> {
        let digests = key.digests();
        let call = digests[..if is_resent { EXACT_DIGESTS } else { digests.len() }].iter().find_map(|digest| {
            let calls = self.by_key.get_mut(digest)?;
            std::iter::from_fn(|| calls.pop()).find(|call| self.states[call].result.is_none())
        })?;
        self.states.get_mut(&call)?.result = Some(result);
        Some(call)
    }

    /// Notes the step that carried out a call. Without an id, only the ends of the names are compared, because clients
    /// put their own prefix before a server's name for a tool.
    pub fn add_own_step(&mut self, step: u64, id: Option<&str>, function: &str, arguments: &str) {
        let states = &self.states;
        let by_id = id.and_then(|id| self.by_id.get_mut(id)).and_then(|calls| {
            std::iter::from_fn(|| calls.pop()).find(|call| !states[call].is_reported && states[call].is_waiting())
        });
        let call = by_id.or_else(|| {
            let calls = self.by_arguments.get_mut(&arguments_digest(arguments))?;
            calls.retain(|(call, _)| states[call].is_waiting());
            calls.iter().rev().find(|(_, name)| name.ends_with(function)).map(|(call, _)| *call)
        });
        if let Some(state) = call.and_then(|call| self.states.get_mut(&call)) {
            state.own_step = Some(step);
        }
    }
}
