//! Checks the order of calls on MCP connections. A call that followed another's answer must not come before that call.
//!
//! The connections to one server share their recorded calls, so the step that answered a call may belong to another
//! connection. Each live connection is therefore paired with a recorded one that made equal calls.

use std::collections::{BTreeMap, HashMap, HashSet};

/// A client's call, with the frames of its intent and its outcome. A notification ends as soon as it is sent.
#[derive(Clone, Copy)]
pub(crate) struct CallSpan {
    pub step: u64,
    pub began: u64,
    pub ended: u64,
}

/// The call of step `early` was made before that of step `overtaken`, which had ended before it in the recording.
#[derive(Debug, PartialEq)]
pub(crate) struct Inversion {
    pub early: u64,
    pub overtaken: u64,
}

/// The order of calls in the recording and in the replay.
#[derive(Default)]
pub(crate) struct CallOrder {
    /// The calls of each recorded connection, by the step of that connection.
    recorded: BTreeMap<u64, Vec<CallSpan>>,
    live_connections: usize,
    /// The live connection of each call, and the step that answered it.
    made: Vec<(usize, u64)>,
}

impl CallOrder {
    pub fn add_recorded(&mut self, connection: u64, call: CallSpan) {
        self.recorded.entry(connection).or_default().push(call);
    }

    /// Gives the number of a new live connection.
    pub fn connect(&mut self) -> usize {
        self.live_connections += 1;
        self.live_connections - 1
    }

    pub fn add_made(&mut self, connection: usize, step: u64) {
        self.made.push((connection, step));
    }

    /// Call this once every recorded call has been made. `class_of` gives the steps of equal calls the same number.
    pub fn check(&self, mut class_of: impl FnMut(u64) -> usize) -> Option<Inversion> {
        let recorded: Vec<_> = self.recorded.values().collect();
        let places = recorded
            .iter()
            .enumerate()
            .flat_map(|(connection, calls)| calls.iter().map(move |call| (call.step, (connection, *call))));
        let places: HashMap<_, _> = places.collect();
        let mut as_answered = vec![Vec::new(); recorded.len()];
        let mut live = vec![Vec::new(); self.live_connections];
        for (live_connection, step) in &self.made {
            let (connection, call) = places[step];
            as_answered[connection].push(call);
            live[*live_connection].push(*step);
        }
        let inversion_as_answered = |connection: usize| first_inversion(&as_answered[connection]);
        if recorded.len() == 1 {
            return inversion_as_answered(0);
        }

        let mut pairing = Pairing {
            recorded: recorded
                .iter()
                .map(|calls| calls.iter().map(|call| (class_of(call.step), *call)).collect())
                .collect(),
            live: live.iter().map(|steps| steps.iter().map(|step| class_of(*step)).collect()).collect(),
            partners: vec![None; recorded.len()],
        };
        live.iter().enumerate().filter(|(_, steps)| !steps.is_empty()).find_map(|(number, steps)| {
            if pairing.pair(number, &mut HashSet::new()) {
                return None;
            }
            let inversion = (0..recorded.len()).find_map(|other| first_inversion(&pairing.arrange(number, other)?));
            // A client may spread its calls over its connections in another way. Their order must hold across them.
            inversion.or_else(|| steps.iter().find_map(|step| inversion_as_answered(places[step].0)))
        })
    }
}

fn first_inversion(calls: &[CallSpan]) -> Option<Inversion> {
    let mut latest = calls.first()?;
    for call in calls {
        if call.ended < latest.began {
            return Some(Inversion { early: latest.step, overtaken: call.step });
        }
        if call.began > latest.began {
            latest = call;
        }
    }
    None
}

/// A bipartite matching of live connections to recorded ones. Calls are given by their classes.
struct Pairing {
    recorded: Vec<Vec<(usize, CallSpan)>>,
    live: Vec<Vec<usize>>,
    /// The live connection that each recorded one is paired with.
    partners: Vec<Option<usize>>,
}

impl Pairing {
    /// The calls of a recorded connection in the order of a live one. None unless both made equal calls.
    fn arrange(&self, live: usize, recorded: usize) -> Option<Vec<CallSpan>> {
        if self.live[live].len() != self.recorded[recorded].len() {
            return None;
        }
        let mut by_class = HashMap::<_, Vec<_>>::new();
        for (class, call) in self.recorded[recorded].iter().rev() {
            by_class.entry(class).or_default().push(*call);
        }
        self.live[live].iter().map(|class| by_class.get_mut(class)?.pop()).collect()
    }

    /// Finds a partner whose order `live` keeps, and moves earlier pairs aside if it must.
    fn pair(&mut self, live: usize, tried: &mut HashSet<usize>) -> bool {
        let mut candidates: Vec<_> = (0..self.recorded.len()).collect();
        candidates.sort_by_key(|recorded| self.partners[*recorded].is_some());
        for recorded in candidates {
            if self.arrange(live, recorded).is_some_and(|calls| first_inversion(&calls).is_none())
                && tried.insert(recorded)
                && self.partners[recorded].is_none_or(|earlier| self.pair(earlier, tried))
            {
                self.partners[recorded] = Some(live);
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each text is a connection and each letter a call. In `recorded`, a capital letter is its answer.
    fn keeps_order(recorded: &[&str], live: &[&str]) -> bool {
        let mut order = CallOrder::default();
        let mut letters = Vec::new();
        for (connection, events) in (0..).zip(recorded) {
            for (began, letter) in events.char_indices().filter(|(_, letter)| letter.is_lowercase()) {
                let ended = began + events[began..].find(letter.to_ascii_uppercase()).unwrap();
                let call = CallSpan { step: letters.len() as u64, began: began as u64, ended: ended as u64 };
                order.add_recorded(connection, call);
                letters.push(letter);
            }
        }
        let mut unused = letters.clone();
        for calls in live {
            let connection = order.connect();
            for letter in calls.chars() {
                let step = unused.iter().position(|recorded| *recorded == letter).unwrap();
                unused[step] = '-';
                order.add_made(connection, step as u64);
            }
        }
        order.check(|step| letters[step as usize] as usize).is_none()
    }

    #[test]
    fn only_calls_that_overlapped_may_swap() {
        assert!(keeps_order(&["abABcC"], &["bac"]));
        assert!(keeps_order(&["abBcCA"], &["bca"]));
        assert!(!keeps_order(&["abABcC"], &["acb"]));
        assert!(!keeps_order(&["aAbBaA"], &["aab"]));
    }

    #[test]
    fn connections_may_open_in_any_order_but_each_keeps_its_own() {
        assert!(keeps_order(&["iIaA", "iIbB"], &["ib", "ia"]));
        assert!(keeps_order(&["aAbB", "bBaA"], &["ba", "ab"]));
        assert!(keeps_order(&["abAB", "aAbB"], &["ab", "ba"]));
        assert!(!keeps_order(&["aAbB", "bBaA"], &["ba", "ba"]));
        assert!(!keeps_order(&["aAbB", "aAbB"], &["ab", "ba"]));
    }

    #[test]
    fn calls_that_move_to_another_connection_keep_their_order() {
        assert!(keeps_order(&["aAbB", "cC"], &["a", "cb"]));
        assert!(!keeps_order(&["aAbB", "cC"], &["cb", "a"]));
    }
}
