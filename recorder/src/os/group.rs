//! Tells a signal that was sent to this process's whole group from one that was sent to this process alone.
//!
//! The kernel does not say which it was. So an idle shell stays in the group, and reports the signals that reach it too.
//! Moving the command to a group of its own would instead take it from the terminal, and from a SIGKILL of the group.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::processes::process_status;

/// Prints the number of each signal, and an empty line for each question. A trap makes `read` fail, as the end does.
const SCRIPT: &str = r#"for n do trap "echo $n; trapped=1" "$n"; done
while trapped=; read -r question || [ "$trapped" ]; do [ "$question" ] && echo; done"#;
/// A shell that takes longer to answer has been stopped, unless it is waiting for a processor or the disk.
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// Ends when it is dropped, or when this process does.
pub(super) struct GroupWatcher {
    shell: Child,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl GroupWatcher {
    pub fn start(signals: &[i32]) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "sh"]).args(signals.iter().map(i32::to_string)).env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut shell = command.spawn()?;
        let questions = shell.stdin.take().expect("it is piped");
        let answers = BufReader::new(shell.stdout.take().expect("it is piped")).lines();
        Ok(Self { shell, questions, answers })
    }

    /// The signals that the group got since the last call. None if the shell no longer answers.
    pub async fn take_signals(&mut self) -> Option<Vec<i32>> {
        let shell = self.shell.id()?.to_string();
        self.questions.write_all(b"?\n").await.ok()?;
        let ask = async {
            let mut signals = Vec::new();
            while let Ok(number) = self.answers.next_line().await.ok()??.parse() {
                signals.push(number);
            }
            Some(signals)
        };
        let mut ask = std::pin::pin!(ask);
        loop {
            // This is read before the wait, since a shell that has just answered is asleep again.
            let is_busy = process_status(&shell, "State").is_some_and(|state| state.starts_with(['R', 'D']));
            match tokio::time::timeout(ANSWER_TIME, &mut ask).await {
                Ok(signals) => return signals,
                Err(_) if is_busy => {}
                Err(_) => return None,
            }
        }
    }
}
