//! A sandbox as the host sees it: prepared, then running, then gone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::retry_on_intr;
use rustix::process::{getegid, geteuid};

use crate::channel::Channel;
use crate::error::Error;
use crate::event::Event;
use crate::init_process::{InitLink, InitProcess};
use crate::plan::{Mount, Plan, Watched};
use crate::ports::PortTable;
use crate::protocol::{Change, During, Order, Reply, Request, Stage};
use crate::report::{self, MountTable};
use crate::sys::signals::SignalState;
use crate::watch::Watcher;

/// The only descriptors that the first program gets.
#[derive(Debug)]
pub struct Stdio {
    /// The standard input.
    pub input: OwnedFd,
    /// The standard output.
    pub output: OwnedFd,
    /// The standard error.
    pub error: OwnedFd,
    /// The slave of a pseudo-terminal, which becomes the controlling terminal. Without it there is none.
    pub terminal: Option<OwnedFd>,
}

/// A sandbox whose first process waits to run the command. Dropping it ends the sandbox.
#[derive(Debug)]
pub struct Prepared {
    /// What the kernel reports of the waiting process, by topic.
    pub kernel: BTreeMap<String, String>,
    /// The plan's listeners, in their order. They block, and the stream sockets listen.
    pub sockets: Vec<OwnedFd>,
    ports: PortTable,
    init: InitProcess,
    first: Channel,
    filter_listener: Option<OwnedFd>,
    watched: Watched,
    mounts: MountTable,
}

/// A sandbox whose command was started. Dropping it kills all that is in it.
pub struct Running {
    init: InitProcess,
    watcher: Option<Watcher>,
    mounts: Option<MountTable>,
    displaced: Vec<PathBuf>,
    end: Option<Change>,
}

/// Signals a sandbox from any thread. Once the sandbox is gone, it does nothing.
#[derive(Clone, Debug)]
pub struct Handle(Arc<InitLink>);

/// Finds out whether this machine allows a sandbox, by building a small one.
pub fn probe() -> Result<(), Error> {
    let null = || File::open("/dev/null").map(OwnedFd::from).during(Stage::Plan, "open /dev/null");
    let plan = Plan { mounts: vec![Mount::Proc, Mount::Dev], cwd: "/".into(), ..Plan::default() };
    prepare(&plan, Stdio { input: null()?, output: null()?, error: null()?, terminal: None }).map(drop)
}

/// Builds the sandbox and finds the command in it. Nothing of the plan's runs until [`Prepared::start`].
pub fn prepare(plan: &Plan, stdio: Stdio) -> Result<Prepared, Error> {
    let mut streams = vec![stdio.input.as_fd(), stdio.output.as_fd(), stdio.error.as_fd()];
    // Paths from a folder's descriptor would lead to all of the host's files.
    if streams.iter().any(|stream| fstat(stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir())) {
        return Err(Error::Setup("a standard stream is a folder".into()));
    }
    streams.extend(stdio.terminal.as_ref().map(AsFd::as_fd));
    let uid = geteuid().as_raw();
    let order = Order {
        plan: plan.clone(),
        uid,
        gid: getegid().as_raw(),
        is_machine_root: fs::metadata("/proc").during(Stage::Walls, "read /proc")?.uid() == uid,
        signals: SignalState::at_start(),
    };
    let init = InitProcess::spawn(plan.weakened()).during(Stage::Namespaces, "create namespaces")?;
    let channel = &init.link.channel;
    channel.send(&order, &streams).during(Stage::Plan, "send the plan to the sandbox")?;

    let mut sockets = Vec::new();
    for _ in &plan.listeners {
        sockets.extend(next_descriptors(channel)?);
    }
    let [first, remount_log] = next_descriptors(channel)?.try_into().expect("init sends a channel and its log");
    let first = Channel::from(first);
    let mut descriptors = next_descriptors(&first)?.into_iter();
    let process = descriptors.next().expect("the first process sends its folder");
    let kernel = report::read(process.as_fd()).during(Stage::Plan, "read the kernel's report of the sandbox")?;
    let mounts = MountTable::open(process.as_fd(), remount_log).during(Stage::Plan, "read the sandbox's mounts")?;
    let ports = PortTable::open(process.as_fd(), &plan.listeners);
    Ok(Prepared {
        kernel,
        sockets,
        ports,
        init,
        first,
        filter_listener: descriptors.next(),
        watched: plan.watched,
        mounts,
    })
}

/// Waits for the next step of the setup, and gives the descriptors that come with it.
fn next_descriptors(channel: &Channel) -> Result<Vec<OwnedFd>, Error> {
    match channel.receive().during(Stage::Plan, "hear from the sandbox")? {
        Some((Reply::Bound | Reply::Forked | Reply::Waiting, descriptors)) => Ok(descriptors),
        Some((Reply::Failed(failure), _)) => Err(failure.into()),
        Some((Reply::Changed(_), _)) | None => Err(Error::Setup("the sandbox ended while it was being built".into())),
    }
}

impl Prepared {
    /// Runs the command. `on_event` is called on another thread.
    pub fn start(self, on_event: impl FnMut(Event) + Send + 'static) -> Result<Running, Error> {
        let watcher = self.filter_listener.map(|listener| Watcher::spawn(listener, self.watched, self.ports, on_event));
        let watcher = watcher.transpose().during(Stage::Plan, "watch the sandbox")?;
        let running = Running { init: self.init, watcher, mounts: Some(self.mounts), displaced: Vec::new(), end: None };
        self.first.send(&(), &[]).during(Stage::Plan, "start the command")?;
        // The exec closes the channel. Init speaks first only if the process is stopped before it gets that far.
        // The kernel looks at them in order, so a failure that was sent before init's reply is seen with it.
        let mut ready = [&running.init.link.channel, &self.first].map(|channel| PollFd::new(channel, PollFlags::IN));
        retry_on_intr(|| poll(&mut ready, None)).during(Stage::Plan, "hear from the sandbox")?;
        if !ready[1].revents().is_empty()
            && let Some((Reply::Failed(failure), _)) =
                self.first.receive().during(Stage::Plan, "hear from the sandbox")?
        {
            return Err(failure.into());
        }
        Ok(running)
    }
}

impl Running {
    /// Gives a handle for other threads.
    pub fn handle(&self) -> Handle {
        Handle(self.init.link.clone())
    }

    /// Blocks until the first program stops or ends. At its end, every process is gone and every event is delivered.
    pub fn wait(&mut self) -> io::Result<Change> {
        if let Some(end) = self.end {
            return Ok(end);
        }
        let end = match self.init.link.channel.receive()? {
            Some((Reply::Changed(Change::Stopped), _)) => return Ok(Change::Stopped),
            Some((Reply::Changed(end), _)) => end,
            // Init is gone, and the kernel kills what it leaves.
            _ => Change::Killed(libc::SIGKILL),
        };
        self.end = Some(end);
        self.finish();
        if let Some(mounts) = self.mounts.take() {
            self.displaced = mounts.displaced()?;
        }
        Ok(end)
    }

    /// After the end, the places of the mounts that were no longer there, or had been put back.
    ///
    /// A mount goes when the user deletes or replaces its mount point outside, and moves when that is renamed. Init
    /// puts a cover, or a bind of a file over itself, back as soon as the path exists again. The path is listed all the
    /// same, since it was neither hidden nor read-only in between.
    pub fn displaced_mounts(&self) -> &[PathBuf] {
        &self.displaced
    }

    fn finish(&mut self) {
        self.init.end();
        if let Some(watcher) = self.watcher.take() {
            watcher.finish(match self.end {
                Some(Change::Exited(status)) => Some(status),
                Some(Change::Killed(signal)) => Some(128 + signal as u8),
                Some(Change::Stopped) | None => None,
            });
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Handle {
    /// Sends a signal to the first program.
    pub fn signal(&self, number: i32) {
        self.request(Request::Signal(number));
    }

    /// Sends a signal to the first program's process group, as a terminal would.
    pub fn signal_group(&self, number: i32) {
        self.request(Request::SignalGroup(number));
    }

    /// Continues the first program's process group after [`Change::Stopped`].
    pub fn resume(&self) {
        self.signal_group(libc::SIGCONT);
    }

    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        self.0.kill();
    }

    fn request(&self, request: Request) {
        // This fails only if init has ended.
        let _ = self.0.channel.send(&request, &[]);
    }
}
