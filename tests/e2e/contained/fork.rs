//! `fork` of a contained session.

use serde_json::{Value, json};

use super::replay::world_with_agent;
use super::tools::world_with_server;
use crate::support::wire::Upstream;
use crate::support::{Output, World};

/// Three model calls, with an upload and a deletion before the second.
const SCRIPT: &str = "tool a 'cat cache/input; mktemp' > first; curl -sS $URL/upload -d data; rm old.txt
                      tool b 'ls' > second; tool c 'echo last' > third";

impl World {
    fn model_calls(&self, journal: &str) -> Vec<Value> {
        let steps = self.run(&["log", journal, "--all", "--json"]).exits(0).json_lines();
        steps.into_iter().filter(|step| step["kind"] == "model").collect()
    }

    /// Forks at the model call with this position, from 0, into the folder `name` and the journal `NAME.vbj`.
    fn fork_at(&self, journal: &str, call: usize, name: &str, flags: &[&str]) -> Output {
        let at = self.model_calls(journal)[call]["step"].to_string();
        let output = format!("{name}.vbj");
        let fork = ["fork", journal, "--at", &at, "--spec", "spec.toml", "--to", name, "-o", &output];
        self.run_without_terminal(&[&fork, flags].concat())
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }
}

fn recorded(upstream: &Upstream, rest: &str) -> Option<World> {
    let world = world_with_agent(upstream, rest)?;
    world.write("project/old.txt", "old");
    world.record_agent(SCRIPT).exits(0);
    Some(world)
}

#[test]
fn a_fork_sends_nothing_again_and_its_journal_stands_alone() {
    let upstream = Upstream::counting();
    let Some(world) = recorded(&upstream, "home = 'kept'") else { return };
    world.fork_at("run.vbj", 1, "fork", &[]).exits(0);

    assert_eq!(upstream.requests().len(), 4 + 2);
    let answers = |folder: &str| ["first", "second", "third"].map(|name| world.text(&format!("{folder}/{name}")));
    let has_answers = |folder, numbers: [u32; 3]| {
        answers(folder).iter().zip(numbers).all(|(text, number)| text.contains(&format!("answer {number}")))
    };
    assert!(has_answers("project", [0, 2, 3]) && has_answers("fork", [0, 4, 5]), "{:?}", answers("fork"));
    let inherited: Vec<_> = world.model_calls("fork.vbj").iter().map(|step| step["inherited"] == true).collect();
    assert_eq!(inherited, [true, false, false]);

    std::fs::remove_file(world.path("run.vbj")).unwrap();
    world.run(&["verify", "fork.vbj"]).exits(0);
    world.run(&["audit", "fork.vbj"]).exits(0);
    assert_eq!(world.replays_as("matched", &["fork.vbj"])["answered_calls"], 4);
    let changes = world.run(&["changes", "fork.vbj", "--json"]).exits(0).json_lines();
    assert!(
        changes
            .iter()
            .any(|change| change["path"] == json!(world.path("fork/old.txt")) && change["change"] == "deleted")
    );

    world.fork_at("fork.vbj", 2, "project/again", &[]).exits(0);
    assert!(has_answers("project/again", [0, 4, 6]));
    world.run(&["audit", "project/again.vbj"]).exits(0);
    world.replays_as("matched", &["project/again.vbj"]);
    world.run(&["restore", "project/again.vbj"]).exits(0);
    assert!(world.path("project/again/old.txt").exists() && !world.path("project/old.txt").exists());
}

#[test]
fn a_supplied_answer_takes_the_place_of_the_call() {
    let upstream = Upstream::counting();
    let Some(world) = recorded(&upstream, "") else { return };
    for (name, flag) in [("result", "--result"), ("error", "--error")] {
        let sent = upstream.requests().len();
        world.fork_at("run.vbj", 1, name, &[flag, "Something else"]).exits(0);
        assert_eq!(upstream.requests().len(), sent + 1);
        assert!(world.text(&format!("{name}/second")).contains("Something else"));
        let journal = format!("{name}.vbj");
        assert_eq!(world.model_calls(&journal)[1]["code"], "supplied");
        world.run(&["audit", &journal]).exits(0);
        world.replays_as("matched", &[&journal]);
    }
}

#[test]
fn a_fork_that_diverges_before_its_step_does_not_go_live() {
    let upstream = Upstream::counting();
    let Some(world) = recorded(&upstream, "") else { return };
    world.write("project/cache/input", "two\n");
    world.fork_at("run.vbj", 1, "result", &[]).exits(2).says("did not go live").says("$.messages[2].content");
    world.replays_as("incomplete", &["result.vbj"]);
    assert_eq!(upstream.requests().len(), 4);
    world.fork_at("run.vbj", 2, "ignored", &["--ignore", "$.messages[2].content"]).exits(0);

    world.record_agent("date +%N > file; tool a true").exits(0);
    let sent = upstream.requests().len();
    world.fork_at("run.vbj", 0, "file", &[]).exits(2).says("other file");
    assert_eq!(upstream.requests().len(), sent);
}

#[test]
fn a_fork_has_only_the_grants_of_the_spec_that_is_named_now() {
    let upstream = Upstream::counting();
    let Some(world) = recorded(&upstream, "") else { return };
    let narrow = world
        .text("spec.toml")
        .replace(&upstream.grant(), &format!("local = [{{ host = '{}', paths = ['/v2'] }}]", upstream.address()));
    world.write("policy.toml", &narrow);
    world.fork_at("run.vbj", 1, "refused", &["--policy", "policy.toml"]).exits(2);
    assert!(!world.path("refused").exists());

    world.write("spec.toml", narrow);
    world.fork_at("run.vbj", 1, "fork", &["--policy", "policy.toml"]).exits(0);
    assert_eq!(upstream.requests().len(), 4);
    let outcomes: Vec<_> = world.model_calls("fork.vbj").iter().map(|step| step["outcome"].clone()).collect();
    assert_eq!(outcomes, ["ok", "denied", "denied"]);
    world.run(&["audit", "fork.vbj"]).exits(0);
}

#[test]
fn a_fork_needs_a_trusted_journal_a_model_call_and_a_new_folder() {
    let upstream = Upstream::counting();
    let Some(world) = recorded(&upstream, "") else { return };
    world.run(&["fork", "run.vbj", "--at", "2", "--spec", "spec.toml"]).exits(2).says("--to");
    world
        .run(&["fork", "run.vbj", "--at", "2", "--spec", "spec.toml", "--to", "new"])
        .exits(2)
        .says("not a model call");
    world.fork_at("run.vbj", 1, "project", &[]).exits(2).says("not empty");
    let other = world_with_agent(&upstream, "").unwrap();
    other.write("run.vbj", world.read("run.vbj"));
    other.fork_at("run.vbj", 1, "fork", &[]).exits(2).says("not trusted");
    assert_eq!(upstream.requests().len(), 4);
}

#[test]
fn one_connection_to_a_tool_is_answered_from_the_journal_and_then_by_the_server() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_server("") else { return };
    world.write(
        "spec.toml",
        world.text("spec.toml").replacen("[process]", &format!("[process]\n{}", upstream.grant()), 1),
    );
    let script = format!(
        r#"mkfifo /tmp/in /tmp/out; verbatim mcp -- sh server.sh < /tmp/in > /tmp/out & exec 3> /tmp/in 4< /tmp/out
           call() {{ echo '{{"id":'$1',"method":"'$2'","params":{{"name":"tell"}}}}' >&3; read -r line <&4; echo "$line" > $1; }}
           call 1 initialize; call 2 tools/call; curl -sS {}/v1/chat/completions -d '{{}}'; call 3 tools/call"#,
        upstream.url
    );
    world.contain(&script).exits(0);
    world.write("vault/secret.txt", "changed since");
    world.fork_at("last", 0, "fork", &[]).exits(0);
    assert!(world.text("fork/2").contains("from the vault") && world.text("fork/3").contains("changed since"));
    world.run(&["audit", "fork.vbj"]).exits(0);
    world.replays_as("matched", &["fork.vbj"]);
}

#[test]
fn a_fork_copies_no_hidden_file_of_a_skipped_folder() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_agent(&upstream, "") else { return };
    world.write("spec.toml", world.text("spec.toml").replace("'.env'", "'cache/token'"));
    world.write("project/cache/token", "secret");
    world.record_agent("tool a 'cat cache/token'; tool b true").exits(0);
    world.fork_at("run.vbj", 1, "fork", &[]).exits(0);
    assert_eq!([world.text("fork/cache/token"), world.text("fork/cache/input")], ["", "one\n"]);
}

#[test]
fn a_fork_refuses_a_wider_folder_in_which_it_would_repeat_a_write() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_agent(&upstream, "") else { return };
    let spec = world.text("spec.toml");
    let grant = |folder: &str| world.write("spec.toml", spec.replace("['.env'] }", &format!("['.env'] }}, {folder}")));
    world.write("top/data/log", "");
    grant("{ path = 'top/data', writable = true }");
    world.record_agent("echo once >> ../top/data/log; tool a true").exits(0);
    grant("{ path = 'top', writable = true, snapshot = false }");
    world.fork_at("run.vbj", 0, "fork", &[]).exits(2).says("made twice");
    assert_eq!(world.text("top/data/log"), "once\n");
    assert!(!world.path("fork").exists());
}

#[test]
fn a_fork_of_a_worktree_has_a_repository_of_its_own() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_agent(&upstream, "") else { return };
    let with_repository = "['.env'] }, { path = 'main/.git', writable = true }";
    world.write("spec.toml", world.text("spec.toml").replace("['.env'] }", with_repository));
    let names = |folder: &str| format!("gitdir: {}\n", world.path(folder).join(".git/worktrees/project").display());
    world.write("project/.git", names("main"));
    world.write("main/.git/worktrees/project/gitdir", format!("{}\n", world.path("project/.git").display()));
    world.record_agent("date +%N > ../main/.git/worktrees/project/index; tool a true").exits(0);

    world.fork_at("run.vbj", 0, "fork", &[]).exits(0);
    assert_eq!([world.text("project/.git"), world.text("fork/.git")], [names("main"), names("fork-2")]);
    assert_eq!(world.text("fork-2/.git/worktrees/project/gitdir"), format!("{}\n", world.path("fork/.git").display()));
    world.replays_as("matched", &["fork.vbj"]);
}

#[test]
fn a_fork_has_the_recorded_umask() {
    let upstream = Upstream::counting();
    let Some(world) = world_with_agent(&upstream, "") else { return };
    world.record_agent("umask > mask; tool a true").exits(0);
    let at = world.model_calls("run.vbj")[0]["step"].to_string();
    world.run_with_other_umask(&["fork", "run.vbj", "--at", &at, "--spec", "spec.toml", "--to", "fork"]).exits(0);
    assert_eq!(world.text("fork/mask"), world.text("project/mask"));
}
