//! The commands that record a session.

use super::transcript::Transcript;

#[test]
fn demo() {
    Transcript::new()
        .run("demo -o incident.vbj")
        .run("demo -o incident.vbj")
        .mask(r"/[^ (]*/verbatim-demo-\w{6}", "[DEMO]")
        // Tools run side by side, so the steps are numbered differently each time. The snapshot of `audit` has numbers.
        .mask(r"\(step \d+", "(step [N]")
        .mask(r"(?m)^(  [ !]) step \d+ +", "$1 step [N]  ")
        .mask(r"(Who, and where\?\n +proven +).*", "$1[USER, MACHINE AND FOLDER]")
        .mask(r"confined, \d+ steps", "confined, [N] steps")
        .assert_snapshot("demo");
}

#[test]
fn init() {
    Transcript::new().run("init").run("init").run("init 'my agent/spec.toml'").assert_snapshot("init");
}

#[test]
fn run() {
    Transcript::new()
.run(r#"run spec.toml '[{"op": "say", "text": "Hello."}]'"#)
.run(r#"run spec.toml '[{"op": "call", "calls": [{"name": "files__read", "arguments": {"path": "/notes/../spec.toml"}}]}]' -o refused.vbj"#)
.run(r#"run spec.toml '[{"op": "fail", "text": "out of ideas"}]' -o failed.vbj"#)
.run("run spec.toml")
.run("run missing.toml Hello")
.run("run spec.toml Hello --approve nobody:write")
.assert_snapshot("run");
}

#[test]
fn call() {
    Transcript::new()
        .run(r#"call spec.toml files.read '{"path": "/notes/a.txt"}'"#)
        .run(r#"call spec.toml files.read '{"path": "/notes/../spec.toml"}' -o refused.vbj"#)
        .run("call spec.toml files.read nonsense -o invalid.vbj")
        .run("call spec.toml files.shred")
        .run("call spec.toml mail.send")
        .run(r#"call spec.toml files.read '{"path": "/notes/a.txt"}' -o demo.vbj"#)
        .assert_snapshot("call");
}

#[test]
fn serve() {
    let mut transcript = Transcript::new();
    let request = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
    transcript
        .run_with_input("serve spec.toml -o served.vbj", &format!("{request}\n"))
        .run("serve missing.toml")
        .assert_snapshot("serve");
}

#[test]
fn record() {
    Transcript::new()
        .run("record -- sh -c 'echo out; echo err >&2; exit 4'")
        .run("record -o demo.vbj -- true")
        .run("record -- ./no-such-program")
        .run("record")
        .run("record python3 agent.py")
        .run("record spec.toml")
        .assert_snapshot("record");
}

#[test]
fn mcp() {
    let mut transcript = Transcript::new();
    transcript.world.write("server.sh", r#"read request; echo '{"jsonrpc":"2.0","id":1,"result":{}}'; cat"#);
    transcript
        .run_with_input("mcp -o mcp.vbj -- sh server.sh", "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}\n")
        .run("mcp -- ./no-such-program")
        .run("mcp --url nonsense")
        .run("mcp")
        .assert_snapshot("mcp");
}

#[test]
fn fork() {
    Transcript::new()
        .prepare(r#"call spec.toml files.read '{"path": "/notes/a.txt"}' -o parent.vbj"#)
        .run("fork parent.vbj --at 1 --spec spec.toml -o live.vbj")
        .run("fork parent.vbj --at 1 --spec spec.toml --result 'another note' -o supplied.vbj")
        .run("fork parent.vbj --at 999 --spec spec.toml")
        .run("fork process.vbj --at 1 --spec spec.toml")
        .run("fork damaged.vbj --at 1 --spec spec.toml")
        .assert_snapshot("fork");
}

#[test]
fn resume() {
    let mut transcript = Transcript::new();
    let spec =
        "[tools.files]\ncomponent = 'builtin:files'\nfolders = [{ path = 'notes', at = '/notes', writable = true }]";
    transcript.world.write("writer.toml", spec);
    transcript.prepare(r#"call writer.toml files.write '{"path": "/notes/b.txt", "content": "b"}' -o whole.vbj"#);

    // The journal is cut back, as a crash would leave it, until the tool call has no result.
    let mut journal = transcript.world.read("whole.vbj");
    loop {
        journal.truncate(journal.len() - 32);
        transcript.world.write("cut.vbj", &journal);
        if transcript.world.run(&["log", "cut.vbj", "step:1", "--json"]).json()["outcome"] != "ok" {
            break;
        }
    }
    transcript
        .run("resume cut.vbj --spec writer.toml --unknown retry --again -o resumed.vbj")
        .run("resume whole.vbj --spec writer.toml")
        .run("resume missing.vbj --spec writer.toml")
        .assert_snapshot("resume");
}

/// What it says of the machine differs from one to the next, and has tests of its own.
#[test]
fn doctor() {
    let mut transcript = Transcript::new();
    transcript.world.write("typo.toml", "[process]\nfolder = []");
    transcript.run("doctor spec.toml").run("doctor typo.toml");
    transcript
        .mask(r"(?s)This machine can(not)? contain a process.*?\n(\[|--)", "[MACHINE]\n$2")
        .assert_snapshot("doctor");
}

#[test]
fn restore() {
    Transcript::new().run("restore demo.vbj").run("restore damaged.vbj").run("restore").assert_snapshot("restore");
}
