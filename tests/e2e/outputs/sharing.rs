//! The commands that copy journals, or convert them to and from other formats.

use super::transcript::Transcript;

#[test]
fn redact() {
    Transcript::new()
        .run("redact demo.vbj --text acct-4471 --reason 'customer data' -o a.vbj")
        .run("redact process.vbj --text Hello --json -o b.vbj")
        .run("redact process.vbj --text absent-word -o c.vbj")
        .run("redact demo.vbj --secrets -o a.vbj")
        .run("redact demo.vbj -o d.vbj")
        .assert_snapshot("redact");
}

#[test]
fn pack() {
    Transcript::new()
        .run("pack demo.vbj -o a.vbj")
        .run("pack process.vbj -o b.vbj --json")
        .run("pack demo.vbj -o a.vbj")
        .run("pack damaged.vbj -o c.vbj")
        .assert_snapshot("pack");
}

#[test]
fn import() {
    let mut transcript = Transcript::new();
    transcript.world.write("chat.jsonl", crate::import::claude_transcript());
    transcript.world.write("empty.jsonl", "");
    transcript
        .run("import chat.jsonl -o a.vbj")
        .run("import chat.jsonl -o b.vbj --json")
        .run("import spec.toml missing.jsonl")
        .run("import chat.jsonl empty.jsonl -o many")
        .assert_snapshot("import");
}

#[test]
fn export() {
    Transcript::new()
        .run("export process.vbj --to otlp")
        .run("export process.vbj --to html")
        .run("export unsealed.vbj -o report.html")
        .run("export demo.vbj -o report.txt")
        .run("export demo.vbj --to html -o fork.vbj")
        .run("export demo.vbj --to html --full")
        .run("export demo.vbj --to pdf")
        .mask_version()
        .assert_snapshot("export");
}

#[test]
fn push() {
    Transcript::new().run("push nonsense").run("push").assert_snapshot("push");
}

#[test]
fn pull() {
    Transcript::new().run("pull nonsense").run("pull").assert_snapshot("pull");
}

#[test]
fn prune() {
    Transcript::new()
        .run("prune")
        .run("prune --older-than soon")
        .run("prune --older-than 1s --dry-run")
        .run("prune --older-than 1s")
        .assert_snapshot("prune");
}
