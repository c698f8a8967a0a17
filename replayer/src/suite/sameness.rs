//! Tells whether a new recording holds the same calls and answers as an earlier one, so that no file need change.

use std::collections::HashMap;

use blake3::Hash;
use serde_json::{Value, json};
use verbatim_format::{Journal, Op, ReadError};
use verbatim_inspect::compare::body;
use verbatim_inspect::diff::IdRenamer;
use verbatim_inspect::exchange::Exchange;
use verbatim_recorder::process::file_name;

use crate::process::index::is_timing;
use crate::process::request::{Request, with_sorted_query};
use crate::process::{Rules, document, mcp};

/// Whether the earlier journal would replay what the new one recorded, and answer alike apart from ids and times.
pub(super) fn has_same_calls(earlier: &Journal, new: &Journal, rules: &Rules) -> bool {
    matches!((Calls::of(earlier, rules), Calls::of(new, rules)), (Ok(Some(earlier)), Ok(Some(new))) if earlier == new)
}

#[derive(Default, PartialEq)]
struct Calls {
    /// The answers to each request, in order. Different requests may come in any order, as in a replay.
    http: HashMap<Hash, Vec<Hash>>,
    /// The MCP servers and their messages, in order.
    mcp: Vec<Hash>,
}

impl Calls {
    /// None if a body is too large to compare.
    fn of(journal: &Journal, rules: &Rules) -> Result<Option<Self>, ReadError> {
        let mut calls = Self::default();
        let mut renamer = IdRenamer::default();
        for number in 1..=journal.step_count() {
            let step = journal.step(number)?;
            let call = &step.intent.call;
            let target = || journal.read(call.target).map(|target| String::from_utf8_lossy(&target).into_owned());
            match call.op {
                Op::Exchange => {
                    let exchange = Exchange::read(journal, &step)?;
                    if exchange.is_too_large {
                        return Ok(None);
                    }
                    calls.add_exchange(&exchange, &mut renamer, rules);
                }
                Op::Process if step.intent.parent.is_some() => {
                    let arguments = body(&journal.read(call.data)?, true);
                    let mut words = vec![Value::from(file_name(&target()?))];
                    words.extend(arguments.as_array().into_iter().flatten().cloned());
                    calls.mcp.push(document::digest(&rules.apply(json!({"command": words}))));
                }
                Op::Mcp { from_server } if !is_timing(&target()?) => {
                    let message = |data| journal.read(data).map(|data| mcp::content_of(body(&data, true)));
                    let response = message(step.answer().map(|answer| answer.data).unwrap_or_default())?;
                    calls.mcp.push(document::digest(&json!([from_server, rules.apply(message(call.data)?), response])));
                }
                _ => {}
            }
        }
        Ok(Some(calls))
    }

    fn add_exchange(&mut self, exchange: &Exchange, renamer: &mut IdRenamer, rules: &Rules) {
        let target = rules.apply_to_target(&with_sorted_query(&renamer.target(exchange)));
        let mut compared = Request { headers: Some(&exchange.headers), body: &exchange.body }.compared(false, rules);
        renamer.rename_in_request(exchange, &mut compared.body);
        let request = document::digest(&json!([target, compared.headers, compared.body]));
        let answers = self.http.entry(request).or_default();
        let response = renamer.response(exchange, &format!("{request} {}", answers.len()));
        let outcome = exchange.answer.as_ref().map(|answer| (answer.status, &answer.code));
        answers.push(document::digest(&json!([response, outcome])));
    }
}
