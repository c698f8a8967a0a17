//! The standard streams of a contained process, and questions on a terminal that it shares with the host.

use std::process::Command;

use serde_json::json;

use super::tools::{CALL, world_with_server};
use super::{PROJECT, contained_world};
use crate::support::lab::{FOLDERS, Lab, probe_call};
use crate::support::terminal::Terminal;
use crate::support::{Output, World, binary};

const QUESTION: &str = "[n] no:";

fn on_terminal(world: &World, script: &str) -> Terminal {
    Terminal::run(world, &["record", "--spec", "spec.toml", "--", "sh", "-c", script])
}

/// A shell in which `$contain COMMAND` records a command.
fn shell(world: &World, program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(world.path("")).env_clear();
    command.envs(world.command(&[]).get_envs().map(|(name, value)| (name, value.unwrap())));
    command.env("contain", format!("{} record --spec spec.toml --", binary().display())).env("PS1", "prompt> ");
    command
}

fn run_script(world: &World, script: &str) -> Output {
    Output::of(&mut shell(world, "setsid", &["--wait", "sh", "-c", script]))
}

fn job_control_shell(world: &World) -> Terminal {
    let mut terminal = Terminal::of(&shell(world, "bash", &["--norc", "-i"]));
    terminal.resize(200, 60).shows("prompt>");
    terminal
}

fn deciders(world: &World) -> Vec<String> {
    let approvals = world.run(&["log", "last", "kind:approval", "--json", "--full"]).json_lines();
    approvals.iter().map(|step| step["bodies"]["response_detail"]["text"].as_str().unwrap_or_default().into()).collect()
}

#[test]
fn files_and_pipes_cannot_be_opened_again_with_other_rights() {
    let Some(world) = contained_world("[process]") else { return };
    world.write("input", "given\n");
    world.write("log", "earlier\n");
    run_script(
        &world,
        "$contain sh -c 'cat; echo changed > /proc/self/fd/0; echo new > /proc/self/fd/1' < input >> log",
    )
    .exits(0);
    assert_eq!((world.read("input"), world.read("log")), (b"given\n".into(), b"earlier\ngiven\nnew\n".into()));
    let output =
        run_script(&world, "{ sleep 2; echo own; } | { $contain sh -c 'echo planted > /proc/self/fd/0'; cat; }");
    assert_eq!(output.stdout, "own\n");
}

#[test]
fn input_that_the_process_does_not_read_is_left_for_the_next_command() {
    let Some(world) = contained_world(PROJECT) else { return };
    world.write("input", "one\ntwo\n");
    let commands = "{ $contain sh -c 'read line; echo first $line'; read line; echo next $line; }";
    for script in [format!("{commands} < input"), format!("cat input | {commands}")] {
        assert_eq!(run_script(&world, &script).exits(0).stdout, "first one\nnext two\n");
    }
}

#[test]
fn all_output_arrives_in_order() {
    let Some(world) = contained_world(PROJECT) else { return };
    let lines: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(run_script(&world, "seq 200000 | $contain cat").exits(0).stdout == lines);
    let output =
        run_script(&world, "$contain sh -c 'for n in $(seq 1 2 999); do echo $n; echo $((n+1)) >&2; done' 2>&1");
    assert!(output.stdout.starts_with(&lines[..lines.find("\n1001").unwrap()]), "{}", output.stdout);
    assert!(on_terminal(&world, "seq 200000").ends_well().starts_with(&lines.replace('\n', "\r\n")));
}

#[test]
fn a_closed_output_pipe_ends_the_process() {
    let Some(world) = contained_world(PROJECT) else { return };
    run_script(&world, "{ $contain yes; echo status $? >&2; } | head -n 1").exits(0).says("status 141");
}

#[test]
fn the_process_has_a_terminal_of_its_own_with_the_same_settings_and_size() {
    let Some(world) = contained_world(PROJECT) else { return };
    let look = "sh -c 'stty -g; stty size; stat -L -c %t:%T /dev/stdout'";
    let script = format!("stty erase x; {look}; $contain {look}; {look}");
    let output = Terminal::of(&shell(&world, "sh", &["-c", &script])).ends_well();
    let lines: Vec<_> =
        output.lines().filter(|line| !line.contains(char::is_alphabetic) || !line.contains(' ')).collect();
    let [before, inside, after] = [&lines[..3], &lines[3..6], &lines[lines.len() - 3..]];
    assert_eq!((before, &before[..2]), (after, &inside[..2]), "{output}");
    assert_ne!(before[2], inside[2]);
}

#[test]
fn resizing_ctrl_c_and_the_end_of_input_reach_the_process() {
    let Some(world) = contained_world(PROJECT) else { return };
    let mut terminal = on_terminal(&world, "trap 'stty size' WINCH; echo ready; while :; do sleep 0.1; done");
    terminal.shows("ready").resize(100, 40).shows("40 100").press("\x03");
    assert_eq!(terminal.ends(), 130);

    let mut terminal = on_terminal(&world, "tr a-z A-Z; exit 9");
    terminal.press("typed ahead\n\x04").shows("TYPED AHEAD");
    assert_eq!(terminal.ends(), 9);
}

#[test]
fn the_terminal_is_restored_after_a_process_that_is_killed() {
    let Some(world) = contained_world(PROJECT) else { return };
    let child = r"stty raw -echo; printf '\033[?1049h\033[?25l\033[?2004h\033]0;'; kill -9 \$\$";
    let script = format!("before=$(stty -g); $contain sh -c \"{child}\"; test $? = 137 && test $before = $(stty -g)");
    Terminal::of(&shell(&world, "sh", &["-c", &script])).ends_well();
}

#[test]
fn ctrl_z_stops_the_job_and_fg_continues_it() {
    let Some(world) = contained_world(PROJECT) else { return };
    let child = "-c 'echo re\"\"ady; until test -e go; do date +%N > beat; sleep 0.05; done; exit 5'";
    // The stop can come before the first beat.
    world.write("beat", "");
    // With no pty the host cannot free a stop that comes inside a `vfork`, which bash does not use.
    for (program, redirection) in
        [("sh", ""), ("sh", "| cat"), ("sh", "< /dev/null"), ("bash", "< /dev/null 2>&1 | cat")]
    {
        let mut terminal = job_control_shell(&world);
        terminal
            .press(&format!("set -o pipefail; rm -f go; $contain {program} {child} {redirection}\n"))
            .shows("ready");
        terminal.press("\x1a").shows("Stopped");
        terminal.press(
            "sleep 0.3; cat beat > last; sleep 0.3; cmp beat last && echo st''ill; touch go; fg; echo status $?\n",
        );
        terminal.shows("still").shows("status 5");
    }
}

#[test]
fn a_job_in_the_background_leaves_the_keys_to_the_shell() {
    let Some(world) = contained_world(PROJECT) else { return };
    let mut terminal = job_control_shell(&world);
    terminal.press("$contain sh -c 'echo re\"\"ady; read line; echo got $line' &\n").shows("ready");
    terminal.press("echo sh''ell; fg\n").shows_times("read line", 2).press("keys\r").shows("got keys");
    assert!(terminal.screen().contains("shell"));
}

#[test]
fn a_pager_keeps_its_keys_and_a_process_in_a_pipeline_gets_its_own() {
    let Some(world) = contained_world(PROJECT) else { return };
    let pager = "{ read first; stty -icanon -echo < /dev/tty; echo paging; sleep 0.5; head -c 3 /dev/tty; touch done; stty sane < /dev/tty; }";
    let script = format!("$contain sh -c 'echo; until test -e done; do sleep 0.1; done' | {pager}");
    Terminal::of(&shell(&world, "sh", &["-c", &script])).shows("paging").press("key").shows("key").ends_well();

    let script = "$contain sh -c 'echo ready; read line; echo got $line' | tr a-z A-Z; echo end";
    Terminal::of(&shell(&world, "sh", &["-c", script])).press("keys\r").shows("GOT KEYS").shows("\nend").ends_well();
}

#[test]
fn the_process_can_neither_read_nor_answer_a_question() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    let script = format!(
        "cat /dev/tty > heard & (while :; do echo y > /dev/tty; printf '\\033[2Jforged\\005'; sleep 0.05; done) & noise=$!; \
         {CALL} > first; {CALL} > second; kill $noise; echo over; until test -s heard; do sleep 0.1; done"
    );
    let mut terminal = on_terminal(&world, &script);
    let screen = terminal.shows(QUESTION).screen();
    assert!(screen.starts_with("Approval needed (call):\n  | call vault.tell\n"), "{screen}");
    // These are what a terminal sends for its title, a paste, a status report and a click.
    terminal.press("\x1b]ly\r\x1b\\\x1b[200~y\r\x1b[201~\x1b[?1;2$y\x1b[M yy");
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(terminal.press("n").shows("no: n").screen().trim_end(), format!("{screen}n"));
    terminal.press("\r").reply_to_query(1);
    terminal.shows(QUESTION).press("y\r").shows("over").press("own line\r");
    assert!(!terminal.ends_well().contains('\x05'));
    assert_eq!(deciders(&world), ["user", "user once"]);
    assert_eq!(world.read("project/heard"), b"own line\n");
}

#[test]
fn what_is_typed_ahead_is_no_answer() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    let mut terminal = on_terminal(&world, &format!("printf '\\033[?1049hready'; {CALL}"));
    let reply = terminal.reply_to_query(0);
    terminal.press(&format!("y\r{reply}")).shows(QUESTION).press("n\r");
    assert_eq!((terminal.ends(), deciders(&world)), (0, vec!["user".into()]));

    // This terminal never replies. Its keys wait from before the start, since the process has no stream on it.
    world.write("project/call.sh", CALL);
    let script = "read start; $contain sh call.sh > out 2>&1 < /dev/null";
    let mut terminal = Terminal::of(&shell(&world, "sh", &["-c", script]));
    terminal.press("\ry\r").shows(QUESTION).press("n\r");
    assert_eq!((terminal.ends(), deciders(&world)), (0, vec!["user".into()]));
}

#[test]
fn a_full_screen_process_cannot_hide_a_question_and_gets_its_screen_back() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    for screen in ["", r"\033[?1049h"] {
        let draw = format!(r"{screen}\033[2J\033[?25l\033[?1002h\033[3;4r\033[9;9H\033[30;40mdrawn\033]0;unfinished");
        let script = format!(
            r"stty raw -echo; printf '{draw}'; head -c 1 > /dev/null; {CALL} > out; printf '\007'; head -c 1 > key"
        );
        let mut terminal = on_terminal(&world, &script);
        let before = terminal.shows("drawn").state();
        let asking = terminal.press("g").shows(QUESTION).state();
        assert!(!asking.contains("drawn") && !asking.contains("[30") && !asking.contains("?1002h"), "{asking:?}");
        terminal.press("y\r").shows("drawn").reaches(&before).press("k").ends_well();
        assert_eq!(world.read("project/key"), b"k");
    }
}

#[test]
fn a_long_question_has_pages() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    let call = CALL.replace(r#""tell""#, &format!(r#""tell","arguments":"{} last""#, "x".repeat(1500)));
    let mut terminal = on_terminal(&world, &call);
    terminal.shows("page 1 of 2").press(" ").shows("page 2 of 2").shows("last").shows("In short: call vault.tell");
    terminal.press("a\r").shows("from the vault").ends_well();
}

#[test]
fn a_question_goes_away_with_its_request_or_its_session() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    let wait = "until test -e go; do sleep 0.1; done; rm go";
    let cancel = r#"echo '{"method":"notifications/cancelled","params":{"requestId":1}}'"#;
    let cancelling = CALL.replace("echo", "{ echo").replace(" |", &format!("; {wait}; {cancel}; }} |"));
    let mut terminal = on_terminal(&world, &format!("{cancelling}; echo cancelled; read line; {CALL} & {wait}"));
    terminal.shows(QUESTION);
    world.write("project/go", "");
    terminal.shows("cancelled").press("\r").shows(QUESTION);
    world.write("project/go", "");
    terminal.ends_well();
    assert!(!terminal.screen().contains(QUESTION));
    assert_eq!(deciders(&world), ["", ""]);
}

#[test]
fn ctrl_c_at_a_question_refuses_and_interrupts() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    let mut terminal = on_terminal(&world, &format!("{CALL}; sleep 1000"));
    assert_eq!((terminal.shows(QUESTION).press("\x03").ends(), deciders(&world)), (130, vec!["user".into()]));
}

#[test]
fn a_question_of_a_job_in_the_background_waits_for_fg() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    world.write("project/call.sh", CALL);
    let mut terminal = job_control_shell(&world);
    terminal.press("$contain sh call.sh > out 2>&1 < /dev/null &\n").shows("`fg` shows the question");
    terminal.press("fg; cat out\n").shows(QUESTION).press("y\r").shows("from the vault");
}

#[test]
fn a_cancelled_call_of_a_component_does_not_hold_up_the_next_question() {
    let lab = Lab::new(&format!("approve = ['write']\n{FOLDERS}"));
    for id in [1, 2] {
        let params = probe_call(json!([{"op": "write", "on": "/out", "path": id.to_string(), "text": "new"}]));
        lab.write(&format!("call{id}"), format!("{}\n", json!({"id": id, "method": "tools/call", "params": params})));
    }
    let cancel = r#"{"method":"notifications/cancelled","params":{"requestId":1}}"#;
    let requests = format!("cat call1; until test -e go; do sleep 0.1; done; echo '{cancel}'; cat call2");
    let script = format!("{{ {requests}; }} | {} serve spec.toml", binary().display());
    let mut terminal = Terminal::of(&shell(&lab, "sh", &["-c", &script]));
    terminal.resize(200, 60).shows(QUESTION);
    lab.write("go", "");
    terminal.shows("The question is withdrawn").shows_times(QUESTION, 2).press("y\n").ends_well();
    assert_eq!(["out/1", "out/2"].map(|name| lab.path(name).exists()), [false, true]);
}
