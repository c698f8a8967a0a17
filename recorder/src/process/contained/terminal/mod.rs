//! Connects a contained process to the user's standard streams, without giving it any of them.

mod modes;
mod pty;
mod relay;
mod streams;

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::io::Errno;
use signal_hook::SigId;
use signal_hook::consts::{SIGCONT, SIGTSTP, SIGWINCH};
use verbatim_isolation::{Handle, Stdio};

use self::pty::Pty;
use self::relay::{Relay, Request, Shared, UserTerminal};
use self::streams::{Input, Output};
use crate::approvals::keyboard::TICK;
use crate::approvals::prompt::Reply;
use crate::approvals::{Ask, Decision, Question};
use crate::os;

#[doc(hidden)]
pub use self::modes::ScreenState;

/// The user's side of a contained process's standard streams. Dropping it passes on the last output and restores the terminal.
pub struct Console {
    shared: Arc<Shared>,
    /// None if there is no terminal.
    remote: Option<Arc<Remote>>,
    terminal_thread: Option<JoinHandle<()>>,
    /// The relays of the streams, until they start.
    waiting: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// The relays of the streams end when this is closed.
    open: Option<PipeWriter>,
    closing: Arc<PipeReader>,
    handlers: Vec<SigId>,
}

/// Sends requests to the terminal's relay.
struct Remote {
    requests: Sender<Request>,
    wake: UnixStream,
}

impl Remote {
    fn send(&self, request: Request) {
        if self.requests.send(request).is_ok() {
            let _ = (&self.wake).write(&[0]);
        }
    }

    fn ask(&self, question: &Question) -> Option<Decision> {
        while !question.withdrawn.is_cancelled() {
            let (sender, reply) = channel();
            self.send(Request::Ask(question.clone(), sender));
            match reply.recv().ok()? {
                Reply::Decided(decision) => return Some(decision),
                Reply::Interrupted => return Some(Decision::No),
                Reply::Unanswered => std::thread::sleep(TICK),
            }
        }
        None
    }
}

impl Console {
    /// Also gives the streams for the process. The terminal is not touched until the start, or a question.
    pub fn open() -> io::Result<(Self, Stdio)> {
        let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let error = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let (closing, open) = io::pipe()?;
        let mut console = Self {
            shared: Arc::default(),
            remote: None,
            terminal_thread: None,
            waiting: Mutex::default(),
            threads: Mutex::default(),
            open: Some(open),
            closing: Arc::new(closing),
            handlers: Vec::new(),
        };

        // The user's terminal is that of the input, or else the controlling one.
        let is_controlling = !input.is_terminal() || is_controlling_terminal(&input);
        let [has_input, has_output, has_error] = [&input, &output, &error]
            .map(|stream| if is_controlling { is_controlling_terminal(stream) } else { is_same_file(stream, &input) });
        let keyboard = match os::controlling_terminal() {
            Ok(terminal) if is_controlling => Some(terminal),
            _ => [(has_input, &input), (has_output, &output), (has_error, &error)]
                .into_iter()
                .find_map(|(is_on_terminal, stream)| is_on_terminal.then(|| stream.try_clone()))
                .transpose()?,
        };
        let mut slave = None;
        if let Some(keyboard) = keyboard {
            let screen = if has_output { &output } else { &keyboard }.try_clone()?;
            let pty = (has_input || has_output || has_error).then(|| Pty::like(&keyboard)).transpose()?;
            let (pty, process_end) = pty.unzip();
            slave = process_end;
            console.add_terminal(UserTerminal { keyboard, screen, is_input: has_input, is_output: has_output }, pty)?;
        }

        let on_pty = |is_on_terminal: bool| slave.as_ref().filter(|_| is_on_terminal).map(OwnedFd::try_clone);
        let is_merged = is_same_file(&output, &error);
        let input = on_pty(has_input).unwrap_or_else(|| console.add_input(input))?;
        let output = on_pty(has_output).unwrap_or_else(|| console.add_output(output))?;
        // One pipe for both keeps their order.
        let error = if is_merged {
            output.try_clone()
        } else {
            on_pty(has_error).unwrap_or_else(|| console.add_output(error))
        }?;
        Ok((console, Stdio { input, output, error, terminal: slave }))
    }

    fn add_terminal(&mut self, terminal: UserTerminal, pty: Option<Pty>) -> io::Result<()> {
        let (wake, woken) = UnixStream::pair()?;
        wake.set_nonblocking(true)?;
        // A flag is registered first, so that it is set by the time that the relay wakes.
        let mut signals = vec![SIGWINCH, SIGCONT];
        self.handlers.push(signal_hook::flag::register(SIGCONT, self.shared.was_continued.clone())?);
        if !terminal.is_exclusive() {
            self.handlers.push(signal_hook::flag::register(SIGTSTP, self.shared.is_stop_asked.clone())?);
            signals.push(SIGTSTP);
        }
        for signal in signals {
            self.handlers.push(signal_hook::low_level::pipe::register(signal, wake.try_clone()?)?);
        }
        let (requests, received) = channel();
        let relay = Relay::new(terminal, pty, self.shared.clone())?;
        // An error means that the terminal has hung up, so there is nobody to tell.
        self.terminal_thread = Some(std::thread::spawn(move || drop(relay.run(&received, &woken))));
        self.remote = Some(Arc::new(Remote { requests, wake }));
        Ok(())
    }

    fn add_input(&self, source: File) -> io::Result<OwnedFd> {
        if is_null(&source) {
            return Ok(File::open(NULL)?.into());
        }
        let (input, process_end) = Input::through_pipe(source)?;
        let closing = self.closing.clone();
        // Input that cannot be read ends there.
        self.waiting.lock().unwrap().push(Box::new(move || drop(input.relay(&closing))));
        Ok(process_end)
    }

    fn add_output(&self, destination: File) -> io::Result<OwnedFd> {
        if is_null(&destination) {
            return Ok(File::options().write(true).open(NULL)?.into());
        }
        let (output, process_end) = if destination.is_terminal() {
            let (pty, slave) = Pty::like(&destination)?;
            (Output { source: pty.master, destination }, slave)
        } else {
            Output::through_pipe(destination)?
        };
        let shared = self.shared.clone();
        let closing = self.closing.clone();
        self.waiting.lock().unwrap().push(Box::new(move || match output.relay(&shared.hold, &closing) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let _ = writeln!(io::stderr(), "verbatim: cannot pass on the command's output: {error}");
            }
            _ => {}
        }));
        Ok(process_end)
    }

    /// Begins to relay. The terminal may be in raw mode from now on, where a line of the host's own must end in `\r\n`.
    pub fn start(&self) {
        self.remote.iter().for_each(|remote| remote.send(Request::Start));
        self.threads.lock().unwrap().extend(self.waiting.lock().unwrap().drain(..).map(std::thread::spawn));
    }

    /// Lets Ctrl-Z stop the sandbox's first program even if none of its streams is on the terminal.
    pub fn pass_stops_to(&self, sandbox: Handle) {
        self.shared.sandbox.get_or_init(|| sandbox);
    }

    /// Asks on the user's terminal, where the process can neither read a question nor answer it.
    pub fn ask(&self) -> Ask {
        let remote = self.remote.clone();
        Box::new(move |question| remote.as_ref()?.ask(question))
    }

    /// Restores the terminal, stops this process, and returns when it is continued. With no shell that could continue it,
    /// this returns at once.
    pub fn suspend(&self) {
        if let Some(remote) = &self.remote {
            let (sender, running) = channel();
            self.shared.urgent.fetch_add(1, Ordering::SeqCst);
            remote.send(Request::Suspend(sender));
            let _ = running.recv();
        }
    }

    /// Passes on the last output, and restores the terminal.
    pub fn close(self) {}
}

impl Drop for Console {
    fn drop(&mut self) {
        // The terminal comes first, since the last output may have to wait for a pager.
        if let Some(remote) = &self.remote {
            self.shared.urgent.fetch_add(1, Ordering::SeqCst);
            remote.send(Request::Close);
            let _ = self.terminal_thread.take().map(JoinHandle::join);
        }
        self.open = None;
        for thread in self.threads.lock().unwrap().drain(..) {
            let _ = thread.join();
        }
        for handler in self.handlers.drain(..) {
            signal_hook::low_level::unregister(handler);
        }
    }
}

const NULL: &str = "/dev/null";

/// The null device is not relayed, since some programs read their input only if it is a pipe or a file.
fn is_null(stream: &File) -> bool {
    let device = |found: std::fs::Metadata| found.file_type().is_char_device().then(|| found.rdev());
    let own = stream.metadata().ok().and_then(device);
    own.is_some() && own == std::fs::metadata(NULL).ok().and_then(device)
}

fn is_controlling_terminal(stream: &File) -> bool {
    stream.is_terminal() && rustix::termios::tcgetpgrp(stream) != Err(Errno::NOTTY)
}

fn is_same_file(one: &File, other: &File) -> bool {
    let identity = |file: &File| file.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some() && identity(one) == identity(other)
}
