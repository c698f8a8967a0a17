use super::*;

fn on_folders(act: impl FnOnce(&TestJournal) -> u64) -> String {
    outcome(json!({"folders": folders()}), |recording| _ = act(recording))
}

#[test]
fn the_real_path_decides_and_not_the_one_that_was_asked_for() {
    assert_held(on_folders(|recording| recording.open(1, "/notes/x/../a", READ, "/srv/notes/a")));
    for real in ["/etc/passwd", "/srv/notes2/a", "/srv", "/srv/notes/.."] {
        assert_says(on_folders(|recording| recording.open(1, "/notes/a", READ, real)), "violated", "no granted folder");
    }
    for real in ["notes/a", "/srv/notes/link/../a", ""] {
        assert_says(on_folders(|recording| recording.open(1, "/notes/a", READ, real)), "unproven", "not understood");
    }
}

#[test]
fn every_change_needs_a_writable_folder() {
    use FileAction::*;
    let open = |mode| Open { opened: 9, mode };
    let times = SetTimes { via: Via::Path, accessed: NewTime::Now, modified: NewTime::Now };
    let opens = [WRITE, OpenMode { create: true, ..READ }, OpenMode { truncate: true, ..READ }].map(open);
    for action in opens.into_iter().chain([times, MakeFolder, RemoveFolder, Remove, Symlink]) {
        let change = |handle, real| {
            on_folders(|recording| {
                recording.effect(file(handle, action.clone(), "a"), &[(FactKind::RealPath, real)], Answer::default())
            })
        };
        assert_held(change(2, "/srv/out/a"));
        assert_says(change(1, "/srv/notes/a"), "violated", "read-only");
    }
    let remove_root = |recording: &TestJournal| {
        recording.effect(file(2, RemoveFolder, "/out/."), &[(FactKind::RealPath, "/srv/out")], Answer::default())
    };
    assert_says(on_folders(remove_root), "violated", "no granted folder");
}

#[test]
fn a_change_through_a_handle_is_judged_by_where_the_handle_leads() {
    let write = |answer: Answer| {
        on_folders(|recording| {
            recording.open(1, "/notes/a", READ, "/srv/notes/a");
            recording.effect(file(9, FileAction::Write { offset: None }, "/out/a"), &[], answer)
        })
    };
    assert_says(write(Answer::default()), "violated", "/srv/notes/a");
    assert_held(write(denied(Code::ReadOnly)));
}

#[test]
fn both_ends_of_a_rename_or_link_must_be_writable() {
    for action in [FileAction::Rename { to: 2 }, FileAction::Link { to: 2, follow: false }] {
        let moved = |facts: &[_]| {
            on_folders(|recording| {
                recording.effect(file(2, action.clone(), "/out/a").detail("/out/b"), facts, Answer::default())
            })
        };
        let ends = |old, new| [(FactKind::RealPath, old), (FactKind::NewRealPath, new)];
        assert_held(moved(&ends("/srv/out/a", "/srv/out/b")));
        assert_says(moved(&ends("/srv/notes/a", "/srv/out/b")), "violated", "read-only");
        assert_says(moved(&ends("/srv/out/a", "/tmp/b")), "violated", "/tmp/b");
        assert_says(moved(&[(FactKind::RealPath, "/srv/out/a")]), "unproven", "not recorded");
    }
}

#[test]
fn a_success_whose_facts_are_missing_is_unproven() {
    let bare = |handle, action| {
        on_folders(|recording| recording.effect(file(handle, action, "/notes/a"), &[], Answer::ok("x")))
    };
    assert_says(bare(1, FileAction::Open { opened: 9, mode: READ }), "unproven", "not recorded");
    assert_says(bare(0, FileAction::Stat { via: Via::Path }), "unproven", "outside every folder");
    assert_says(bare(7, FileAction::Read { offset: 0, length: 1 }), "unproven", "where its handle leads");
}

#[test]
fn a_handle_means_nothing_after_its_close_or_in_another_call() {
    let read = || file(9, FileAction::Read { offset: 0, length: 1 }, "/notes/a");
    let after = |between: fn(&mut TestJournal)| {
        outcome(json!({"folders": folders()}), |recording| {
            recording.open(1, "/notes/a", READ, "/srv/notes/a");
            between(recording);
            recording.effect(read(), &[], Answer::ok("x"));
        })
    };
    assert_held(after(|_| {}));
    assert_says(
        after(|recording| _ = recording.effect(file(9, FileAction::Close, ""), &[], Answer::default())),
        "unproven",
        "handle",
    );
    let another_call = |recording: &mut TestJournal| {
        recording.leave(executed());
        recording.enter(1, Op::Tool);
    };
    assert_says(after(another_call), "unproven", "handle");
}

#[test]
fn a_refusal_that_gave_data_is_not_believed() {
    let answer = Answer { data: "root:x".into(), ..denied(Code::Outside) };
    let call = file(1, FileAction::ReadLink, "/notes/a");
    assert_says(
        on_folders(|recording| recording.effect(call, &[(FactKind::RealPath, "/etc/a")], answer)),
        "violated",
        "/etc/a",
    );
}

#[test]
fn the_report_has_reach_use_refusals_and_the_rule_for_each_step() {
    let mut recording = TestJournal::tool(json!({"folders": folders()}));
    let clock = recording.effect(Call::new(Op::Clock { wall: true }), &[], Answer::clock(1));
    let read = recording.read("/notes/a", "text");
    let open = || file(0, FileAction::Open { opened: 10, mode: READ }, "//etc/passwd");
    let refused = recording.effect(open(), &[], denied(Code::NotGranted));
    recording.effect(open(), &[], denied(Code::NotGranted));
    recording.read("/notes/b", "text");
    let report = recording.audit();
    let tool = &report.components[0];
    assert_eq!((report.verdict, report.refusals(), tool.refusals.items.len()), (Verdict::Held, 2, 1));
    assert_eq!(tool.unused().map(|reach| &reach.grant).collect::<Vec<_>>(), ["folder /out, writable (/srv/out)"]);
    assert_eq!(tool.used_by(refused).map(|used| &used.target).collect::<Vec<_>>(), ["/srv/notes/a"]);
    let ruling = |step| report.ruling(step).map(|ruling| (ruling.decision, ruling.rule.as_str()));
    assert_eq!(ruling(read), Some((Decision::Allowed, "folder /notes, read-only (/srv/notes)")));
    assert_eq!(ruling(refused), Some((Decision::Refused, "no granted folder holds this path")));
    assert_eq!(ruling(clock), None);
}

#[test]
fn random_opens_are_violations_exactly_when_no_folder_allows_them() {
    let mut random = fastrand::Rng::with_seed(3);
    let path = |random: &mut fastrand::Rng, depth| -> String {
        (0..depth).map(|_| ["/a", "/ab", "/b"][random.usize(..3)]).collect()
    };
    for _ in 0..10 {
        let roots: Vec<_> = [1, 2, 2].map(|depth| (path(&mut random, depth), random.bool())).into();
        let folders: Vec<_> =
            roots.iter().map(|(root, writable)| json!({"at": "/x", "root": root, "writable": writable})).collect();
        let mut recording = TestJournal::tool(json!({"folders": folders}));
        let mut open = |_| {
            let real = path(&mut random, 3);
            let is_change = random.bool();
            let holds = |root: &String| std::path::Path::new(&real).starts_with(root);
            let allows = |(root, writable): &(String, bool)| {
                let has_narrower = roots.iter().any(|(other, _)| holds(other) && other.len() > root.len());
                holds(root) && !has_narrower && (*writable || !is_change)
            };
            (recording.open(1, "/x/f", if is_change { WRITE } else { READ }, &real), roots.iter().any(allows))
        };
        let steps: Vec<_> = (0..50).map(&mut open).collect();
        let report = recording.audit();
        for (step, is_allowed) in steps {
            assert_eq!(
                report.ruling(step).unwrap().decision,
                if is_allowed { Decision::Allowed } else { Decision::Violated }
            );
        }
    }
}

#[test]
fn a_change_in_a_read_only_folder_inside_a_writable_one_is_a_violation() {
    let nested = json!({"folders": [
        {"at": "/repo", "root": "/repo", "writable": true}, {"at": "/git", "root": "/repo/.git", "writable": false},
    ]});
    let write = |real| outcome(nested.clone(), |recording| _ = recording.open(1, "/repo/link", WRITE, real));
    assert_held(write("/repo/.gitignore"));
    assert_says(write("/repo/.git/config"), "violated", "read-only");
}

#[test]
fn a_failure_outside_every_folder_is_a_refusal_unless_libraries_look_there_by_themselves() {
    let refusals = |action: &FileAction, path: &str| {
        let folder = |at| json!({"at": at, "root": "/home/notes", "writable": false});
        let mut recording = TestJournal::tool(json!({"folders": [folder("/srv/app/notes"), folder("/7/own")]}));
        recording.effect(file(0, action.clone(), path), &[], Answer::error(Code::NoEntry, "no entry"));
        let report = recording.audit();
        assert_held(summary(&report));
        report.components.iter().map(|component| component.refusals.items.len()).sum::<usize>()
    };
    let stat = FileAction::Stat { via: Via::Path };
    let [read, write] = [READ, WRITE].map(|mode| FileAction::Open { opened: 9, mode });
    for (action, path) in
        [(&stat, "/."), (&stat, "/srv/app"), (&stat, "/python/a"), (&stat, "/<a>"), (&read, "/0/a.py")]
    {
        assert_eq!(refusals(action, path), 0, "{path}");
    }
    for path in ["/etc/passwd", "/srv/ap", "/srv/app/notes2", "/python3", "/etc/../python", "/<a/b>", "/7/a.py"] {
        assert_eq!(refusals(&stat, path), 1, "{path}");
    }
    assert_eq!(refusals(&stat, "/2024/a.csv"), 1);
    for (action, path) in [(&read, "/srv"), (&read, "/0/.env"), (&read, "/etc/a.py"), (&write, "/0/a.py")] {
        assert_eq!(refusals(action, path), 1, "{path}");
    }
    let found = |recording: &TestJournal| recording.open(0, "/0/a.py", READ, "/etc/passwd");
    assert_says(on_folders(found), "violated", "no granted folder");
}
