//! Journals that carry a parent. A parent's frame `n` is the fork's frame `n + 1`.

use serde_json::json;
use verbatim_format::frame::kind::*;

use super::Cases;
use crate::forge::*;

/// Goes on from a fork's opening with one step, which says the parent's prompt again.
fn finish(fork: Forge) -> Forge {
    let call = json!({"op": "say", "data": [0, PROMPT.len()]});
    let intent = json!({"intent": {"step": 1, "component": 1, "at": 0, "call": call, "inherited": true}});
    fork.commit().component(1).record(intent).close()
}

fn fork_of(parent: Forge) -> Forge {
    finish(parent.fork(|_| ()))
}

#[rustfmt::skip]
pub fn add(cases: &mut Cases) {
    const PARENT: &str = "broken parent";
    let parent = || two_steps(opened());
    let strangers = || two_steps(Forge::start_by(named_key("stranger"), 1, |_| ()).commit().component(1));
    let erased = || parent().erase(at::PROMPT);
    let naming = |key: &str, value| finish(parent().fork(|parent| parent[key] = value));
    let nested = |ancestors| (0..ancestors).fold(Forge::start(1, |_| ()), |parent, _| parent.commit().fork(|_| ())).close();
    let opening = || parent().fork(|_| ()).commit();
    cases.add("fork", "intact", "A fork whose body lies in its parent", fork_of(parent())).reads(PROMPT);
    cases.add("fork-of-sealed", "intact", "A parent up to its seal", fork_of(sealed()));
    cases.add("fork-of-fork", "intact", "Two ancestors", fork_of(fork_of(parent()))).reads(PROMPT);
    cases.add("fork-deepest", "intact", "256 ancestors", nested(256));
    cases.add("fork-too-deep", PARENT, "257 ancestors", nested(257));
    cases.add("fork-of-stranger", "untrusted", "The parent's key is not trusted", fork_of(strangers()));
    cases.add("fork-of-fork-of-stranger", "untrusted", "Nor is it behind a trusted fork", fork_of(fork_of(strangers())));
    cases.add("fork-by-stranger", "untrusted", "Only the parent's key is trusted", fork_of(strangers())).trusting(&["stranger"]);
    cases.add("fork-two-keys", "intact", "Both keys are trusted", fork_of(strangers())).trusting(&["recorder", "stranger"]);
    cases.add("fork-of-erased", "intact", "The parent carries its trusted note", fork_of(erased().noted("recorder", &[at::PROMPT]))).reads_as_erased();
    cases.add("fork-of-redacted", "redacted", "The parent carries a stranger's note", fork_of(erased().noted("stranger", &[at::PROMPT])));
    cases.add("fork-erased-later", "intact", "The fork's note covers a piece of its parent", fork_of(erased()).noted("recorder", &[at::PROMPT + 1]));
    cases.add("fork-erased-no-note", "broken erasure", "A piece of the parent is missing", fork_of(erased()));
    cases.add("fork-parent-changed", PARENT, "A bit of the parent's text", fork_of(parent()).flip(at::PROMPT + 1, 40));
    cases.add("fork-parent-swapped", PARENT, "Another good journal in the parent's place",
        fork_of(parent()).edit(|frames| frames[1..13].clone_from_slice(&strangers().frames)));
    cases.add("fork-parent-removed", "broken start", "The parent's frames are gone", fork_of(parent()).edit(|frames| drop(frames.drain(1..13))));
    cases.add("fork-parent-forged", PARENT, "The fork's signer made up a parent in another's name",
        fork_of(Forge { key: named_key("recorder"), ..strangers() }.component(2).commit())).trusting(&["recorder", "stranger"]);
    cases.add("fork-parent-unsigned-end", PARENT, "The parent ends past its last checkpoint", fork_of(parent().component(2)));
    cases.add("fork-parent-flawed", "broken record", "The parent breaks a rule", fork_of(parent().component(5).commit()));
    cases.add("fork-parent-unknown", "unsupported unknown", "The parent has an unknown frame", fork_of(parent().chained(10, b"new").commit()));
    cases.add("fork-parent-version", "unsupported version", "The parent is of a later version",
        fork_of(Forge::start(1, |start| start["version"] = json!(2)).commit()));
    cases.add("fork-wrong-session", PARENT, "The start names another session", naming("session", bytes(&[9; 16])));
    cases.add("fork-wrong-head", PARENT, "The start names another head", naming("head", bytes(&[9; 32])));
    cases.add("fork-frames-too-few", PARENT, "The parent ends at an earlier checkpoint", naming("frames", json!(6)));
    cases.add("fork-frames-zero", PARENT, "A parent of no frames", naming("frames", json!(0)));
    cases.add("fork-frames-endless", "unsealed checkpoint", "The parent never ends, so nothing is the fork's own", naming("frames", json!(u64::MAX)));
    cases.add("fork-overlap", PARENT, "A grandparent that ends with its parent", fork_of(parent().fork(|_| ())));
    cases.add("fork-parents-step", "broken record", "An outcome for the parent's open step", opening().outcome(2, json!({"status": "ok"})).close());
    cases.add("fork-parents-component", "broken record", "A step of the parent's component", opening().say(1, 0, 0).close());
    cases.add("fork-parents-seal", "unsealed", "The parent's seal is not the fork's", sealed().fork(|_| ()));
    cases.add("fork-cut-in-parent", "unsealed", "A crash before the parent's notes were copied", erased().fork(|parent| parent["frames"] = json!(13)));
    cases.add("fork-torn-opening", "unsealed header", "A hole in the parent, before its seal and the fork's first checkpoint",
        sealed().fork(|_| ()).commit().edit(|frames| frames[at::INTENT].fill(0)));
    cases.add("fork-parent-goes-on", "broken trailer", "A parent with a commit after its seal",
        fork_of(sealed().chained(RECORD, &[]).commit()));
}
