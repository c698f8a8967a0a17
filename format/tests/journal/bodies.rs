use verbatim_format::*;

use crate::support::*;

fn noise(rng: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| rng.alphanumeric() as u8).collect()
}

/// Records each body as a model request, checks that all read back in any order, and gives the journal's size.
fn round_trip(bodies: &[Vec<u8>]) -> usize {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("bodies", Origin::Confined), key());
    for body in bodies {
        writer.begin(None, 1, &Call::new(Op::Model).data(body.clone())).unwrap();
    }
    writer.seal(EndReason::Completed).unwrap();
    let journal = Journal::load(&scratch.path("a.vbj")).unwrap();
    assert_eq!(journal.report(&trust()).verdict, Verdict::Intact);
    for index in (0..bodies.len()).rev().step_by(bodies.len() / 20 + 1).chain(0..bodies.len()) {
        let body = journal.step(index as u64 + 1).unwrap().intent.call.data;
        assert!(journal.read(body).unwrap() == bodies[index], "body {index}");
        assert_eq!(journal.size(body), bodies[index].len() as u64);
        let window: Vec<_> = bodies[index].iter().skip(5).take(40).copied().collect();
        assert_eq!(journal.read_part_marked(body, 5, 40).unwrap(), window);
    }
    writer.size() as usize
}

#[test]
fn any_sequence_of_edits_reads_back() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bodies = vec![Vec::new()];
        for _ in 0..60 {
            let mut body = bodies[rng.usize(..bodies.len())].clone();
            for _ in 0..rng.usize(..4) {
                let from = rng.usize(..=body.len());
                let to = (from + rng.usize(..300)).min(body.len());
                let length = [3, 70, 900, 6000].map(|most| rng.usize(..most))[rng.usize(..4)];
                body.splice(from..to, noise(&mut rng, length));
            }
            bodies.push(body);
        }
        round_trip(&bodies);
    }
}

#[test]
fn a_resent_history_is_stored_once_even_when_both_its_ends_change() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut history = noise(&mut rng, 2000);
    let mut turn = || {
        history.extend(noise(&mut rng, 500));
        [noise(&mut rng, 8), history.clone(), noise(&mut rng, 8)].concat()
    };
    let bodies: Vec<_> = (0..100).map(|_| turn()).collect();
    assert!(round_trip(&bodies) < bodies[99].len() * 3 / 2);
}

#[test]
fn a_long_conversation_stays_linear_and_readable() {
    let mut rng = fastrand::Rng::with_seed(2);
    let history = noise(&mut rng, 1300 * 70);
    let bodies: Vec<_> = (2..1300).map(|turn| history[..turn * 70].to_vec()).collect();
    assert!(round_trip(&bodies) < 1300 * 300);
}

#[test]
fn a_history_is_found_among_others_by_its_middle() {
    let mut rng = fastrand::Rng::with_seed(3);
    let histories: Vec<_> = (0..20).map(|_| noise(&mut rng, 50_000)).collect();
    let mut with_new_ends = |history: &Vec<u8>| {
        let lengths = [rng.usize(1..100), rng.usize(1..100)];
        lengths.map(|length| noise(&mut rng, length)).join(&history[..])
    };
    let bodies: Vec<_> = histories.iter().cycle().take(100).map(&mut with_new_ends).collect();
    assert!(round_trip(&bodies) < 20 * 50_000);
}

#[test]
fn what_many_threads_record_between_commits_reads_back() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("threads", Origin::Confined), key());
    let record = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let step = |_| {
            let most = if rng.u8(..50) == 0 { 700_000 } else { [70, 2000, 9000][rng.usize(..3)] };
            let length = rng.usize(..most);
            let body = noise(&mut rng, length);
            let op = [Op::Say, Op::Model, Op::Http { request: 1 }][rng.usize(..3)].clone();
            let step = writer.begin(None, 1, &Call::new(op).data(body.clone())).unwrap();
            if rng.u8(..100) == 0 {
                writer.commit().unwrap();
            }
            (step, body)
        };
        (0..300).map(step).collect::<Vec<_>>()
    };
    let steps = std::thread::scope(|scope| {
        [0, 1, 2].map(|seed| scope.spawn(move || record(seed))).map(|thread| thread.join().unwrap()).concat()
    });
    writer.seal(EndReason::Completed).unwrap();
    assert_eq!(writer.size(), scratch.path("a.vbj").metadata().unwrap().len());
    let journal = Journal::load(&scratch.path("a.vbj")).unwrap();
    assert_eq!(journal.report(&trust()).verdict, Verdict::Intact);
    for (step, body) in steps {
        assert!(journal.read(journal.step(step).unwrap().intent.call.data).unwrap() == body, "step {step}");
    }
}

#[test]
fn yes_and_no_leave_the_same_trace() {
    assert_eq!(piece::encode_padded(b"yes").len(), piece::encode_padded(b"no").len());
    assert_ne!(piece::encode_padded(b"yes"), piece::encode_padded(b"yes"), "salts differ");
}

#[test]
fn a_reader_follows_a_journal_that_is_being_written() {
    let scratch = Scratch::new();
    let writer = scratch.writer("a.vbj", Opening::new("live", Origin::Confined), key());
    let journal = Journal::load(&scratch.path("a.vbj")).unwrap();
    let step = writer.begin(None, 1, &Call::new(Op::Say).data(vec![7; 3 << 20])).unwrap();
    writer.commit().unwrap();
    while journal.advance().unwrap() {}
    assert_eq!(journal.outline(step).map(|outline| (outline.status, outline.is_proven)), Some((None, true)));
    assert_eq!(journal.report(&trust()).verdict, Verdict::Unsealed);
    writer.finish(step, &Answer::default()).unwrap();
    writer.seal(EndReason::Completed).unwrap();
    while journal.advance().unwrap() {}
    assert_eq!(journal.outline(step).unwrap().status, Some(Status::Ok));
    assert_eq!(journal.report(&trust()).verdict, Verdict::Intact);
}
