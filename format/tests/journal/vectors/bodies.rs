//! Pieces, copies, and small files that claim to hold a great deal. All are properly signed.

use super::Cases;
use crate::forge::*;

const MIB: usize = 1 << 20;
const RUN: &str = "broken run";

pub fn add(cases: &mut Cases) {
    pieces(cases);
    bombs(cases);
}

#[rustfmt::skip]
fn pieces(cases: &mut Cases) {
    let letters = || opened().text("abcdefgh");
    let dots = |span: usize, length| opened().piece(1, span, &zstd_of_repeated(b'.', length)).say(1, 0, span as u64).close();
    cases.add("body-across-copies", "intact", "A body over part of a piece, a copy, and a copy of both",
        letters().copy(2, 3).copy(6, 4).say(1, 7, 7).close()).reads("hcdeghc");
    cases.add("body-padded", "intact", "A tiny body", opened().padded("no").say(1, 0, 64).close()).reads("no");
    cases.add("body-padded-cut", "intact", "Part of a padded piece", opened().padded("no").say(1, 0, 2).close()).is_not_read();
    cases.add("body-padded-copied", "intact", "A copy of a padded piece", opened().padded("no").copy(0, 64).say(1, 64, 64).close()).is_not_read();
    cases.add("body-zstd-short", "intact", "A piece that decodes to less than its span", dots(100, 99)).is_not_read();
    cases.add("body-zstd-junk", "intact", "A piece that is not zstd", opened().piece(1, 100, b"junk").say(1, 0, 100).close()).is_not_read();
    cases.add("bomb-zstd", "intact", "A piece that says 1 MiB and decodes to 1 GiB", dots(MIB, 1 << 30)).is_not_read();
    cases.add("body-past-run", "broken record", "A body one byte past the run", letters().say(1, 1, 8).close());
    cases.add("body-before-piece", "broken record", "A body whose piece comes later", opened().say(1, 0, 8).text("abcdefgh").close());
    cases.add("body-empty-past-run", "broken record", "An empty body past the run", letters().say(1, 9, 0).close());
    cases.add("body-overflow", "broken record", "A start and span that wrap around", letters().say(1, u64::MAX, 2).close());
    cases.add("piece-empty", RUN, "A span of 0", opened().text("").close());
    cases.add("piece-wrong-span", RUN, "Plain bytes that are not `span` long", opened().piece(0, 9, b"abcdefgh").close());
    cases.add("piece-zstd-no-smaller", RUN, "A compressed piece as long as its span", dots(10, 10));
    cases.add("piece-padded-full", RUN, "A padded piece of length 64", opened().piece(2, 64, &[64; 64]).close());
    cases.add("piece-padded-short", RUN, "A padded piece of 32 bytes", opened().piece(2, 32, &[1; 32]).close());
    cases.add("piece-too-large", RUN, "A span one past the limit", dots(MIB + 1, MIB + 1));
    cases.add("piece-unknown-codec", "unsupported unknown", "A codec of a later release", opened().piece(3, 0, b"new").close());
    cases.add("copy-empty", RUN, "A copy of nothing", letters().copy(0, 0).close());
    cases.add("copy-of-itself", RUN, "A copy that overlaps itself", letters().copy(4, 5).close());
    cases.add("copy-overflow", RUN, "A copy whose end wraps around", letters().copy(u64::MAX, 2).close());
}

/// Each copy doubles the run, which is `span` long at first.
fn doubled(forge: Forge, span: u32, times: u32) -> Forge {
    (0..times).fold(forge, |forge, done| forge.copy(0, span << done))
}

#[rustfmt::skip]
fn bombs(cases: &mut Cases) {
    let mebibyte = || opened().piece(1, MIB, &zstd_of_repeated(0, MIB));
    let large = || doubled(mebibyte(), 1 << 20, 6);
    cases.add("bomb-doubling", RUN, "Copies that double the run to 1 GiB", doubled(mebibyte(), 1 << 20, 10).close());
    cases.add("bomb-run-at-limit", "intact", "A run of 74 MiB at frame 10", large().copy(0, 10 << 20).close());
    cases.add("bomb-run-past-limit", RUN, "One byte more", large().copy(0, (10 << 20) + 1).close());
    cases.add("bomb-named-at-limit", "intact", "Records that name 152 MiB by frame 12",
        large().say(1, 0, 64 << 20).say(2, 0, 64 << 20).say(3, 0, 24 << 20).close());
    cases.add("bomb-named-past-limit", "broken record", "One byte more",
        large().say(1, 0, 64 << 20).say(2, 0, 64 << 20).say(3, 0, (24 << 20) + 1).close());
    cases.add("bomb-tiny-copies", "intact", "One byte, doubled to 64 MiB: a reader may refuse it",
        doubled(opened().text("x"), 1, 26).say(1, 0, 1 << 26).close());
}
