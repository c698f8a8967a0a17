//! The commands that show what journals hold.

use super::transcript::Transcript;

#[test]
fn view() {
    Transcript::new().run("view").run("view demo.vbj --step 4").run("view missing.vbj").assert_snapshot("view");
}

#[test]
fn log() {
    Transcript::new()
        .run("log demo.vbj")
        .run("log process.vbj --full")
        .run("log demo.vbj outcome:denied --json")
        .run("log demo.vbj absent-word")
        .run("log demo.vbj kind:nonsense")
        .run("log damaged.vbj")
        .run("log missing.vbj")
        .run_into_closed_pipe("log demo.vbj")
        .assert_snapshot("log");
}

#[test]
fn ls() {
    Transcript::new()
        .run("ls")
        .run("ls --json")
        .run("ls -n 1")
        .run("ls outcome:denied")
        .run("ls since:nonsense")
        .assert_snapshot("ls");
}

#[test]
fn search() {
    Transcript::new()
        .run("search kind:process")
        .run("search collector.example --in demo.vbj")
        .run("search outcome:denied --in demo.vbj --json")
        .run("search absent-word")
        .run("search absent-word --in redacted.vbj")
        .run("search")
        .assert_snapshot("search");
}

#[test]
fn diff() {
    Transcript::new()
        .run("diff demo.vbj demo.vbj")
        .run("diff demo.vbj unsealed.vbj")
        .run("diff process.vbj last")
        .run("diff process.vbj last --json")
        .run("diff damaged.vbj damaged.vbj")
        .run("diff demo.vbj missing.vbj")
        .assert_snapshot("diff");
}

#[test]
fn changes() {
    let mut transcript = Transcript::new();
    let spec =
        "[tools.files]\ncomponent = 'builtin:files'\nfolders = [{ path = 'notes', at = '/notes', writable = true }]";
    transcript.world.write("writer.toml", spec);
    transcript
        .prepare(r#"call writer.toml files.write '{"path": "/notes/b.txt", "content": "new\n"}' -o wrote.vbj"#)
        .run("changes wrote.vbj")
        .run("changes process.vbj")
        .run("changes damaged.vbj")
        .assert_snapshot("changes");
}
