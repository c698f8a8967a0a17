//! The sandbox of a replay: the recorded one, with copies and overlays in place of the host's folders.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use verbatim_egress::placeholders::placeholder;
use verbatim_format::{FolderGrant, Grants, ProcessGrant};
use verbatim_isolation::{Event, Mount};
use verbatim_recorder::process::contained::launch::Launch;
use verbatim_recorder::process::contained::layout::{self, SpecialPaths, UID_FOR_ROOT};
use verbatim_recorder::process::contained::settings;
use verbatim_recorder::process::contained::tools::ToolsSocket;
use verbatim_recorder::spec::{ProcessSpec, process_home};

use super::Options;
use super::folders::{Copies, give_mode_and_time};
use super::handler::Replayer;
use super::hosts::{HostFolders, is_real_folder, process_of};
use super::session::RecordedSession;
use super::streams::Streams;

/// How often it is checked whether the command has read its input.
const INPUT_CHECK: Duration = Duration::from_millis(50);

/// A replay's sandbox that is planned.
pub(super) struct Sandbox<'a> {
    session: &'a RecordedSession,
    launch: Launch,
    /// The recorded paths that no snapshot holds, and that are read from this machine.
    pub read_in_place: Vec<String>,
    /// What the recorded sandbox had and this one has not.
    pub lacks: Vec<String>,
}

/// Why a replay ended its command.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Time,
    Input,
}

/// How the command ended.
pub(super) struct Run {
    pub status: u8,
    pub stop: Option<Stop>,
    /// The last of what it printed.
    pub output: String,
}

/// The folders of a replay's sandbox, by their place inside. Only copies are granted as writable.
#[derive(Default)]
struct Folders {
    by_place: BTreeMap<PathBuf, FolderGrant>,
    /// The places of the host's folders that the recorded command could write in.
    overlaid: BTreeSet<PathBuf>,
    /// The recorded paths that are not copied, and those of them that are missing.
    in_place: Vec<PathBuf>,
    missing: Vec<PathBuf>,
}

impl Folders {
    fn of(recorded: &[FolderGrant], copies: &Copies, hosts: &HostFolders) -> Self {
        let mut folders = Self { in_place: copies.taken.clone(), missing: copies.missing.clone(), ..Self::default() };
        for grant in recorded.iter().filter(|grant| !grant.no_snapshot) {
            for (skipped, source) in &copies.to_mount {
                let Ok(rest) = skipped.strip_prefix(&grant.root) else { continue };
                let at = Path::new(&grant.at).join(rest).to_string_lossy().into();
                folders.add(FolderGrant { at, no_snapshot: true, hide: Vec::new(), ..grant.clone() }, source);
            }
        }
        for grant in recorded {
            let root = Path::new(&grant.root);
            let source = if grant.no_snapshot { hosts.locate(root) } else { copies.locate(root) };
            let Some(source) = source.filter(|source| is_real_folder(source)) else {
                folders.missing.push(root.into());
                continue;
            };
            folders.in_place.extend(grant.no_snapshot.then(|| root.into()));
            folders.add(grant.clone(), &source);
        }
        folders
    }

    fn add(&mut self, mut grant: FolderGrant, source: &Path) {
        let at = PathBuf::from(&grant.at);
        self.overlaid.remove(&at);
        if grant.no_snapshot && std::mem::take(&mut grant.writable) {
            self.overlaid.insert(at.clone());
        }
        grant.root = source.to_string_lossy().into();
        self.by_place.insert(at, grant);
    }
}

impl<'a> Sandbox<'a> {
    pub fn plan(
        session: &'a RecordedSession,
        copies: &Copies,
        hosts: &HostFolders,
        scratch: &Path,
        options: &Options,
    ) -> Result<Self> {
        let folders = Folders::of(&session.grants.folders, copies, hosts);
        let mut lacks: Vec<_> = folders.missing.iter().map(|path| format!("{} is missing", path.display())).collect();
        let cwd = session.grants.process.as_ref().map(|process| process.cwd.clone()).unwrap_or_default();
        let grants = Grants {
            folders: folders.by_place.values().cloned().collect(),
            env: session.sandbox.environment.clone(),
            process: Some(ProcessGrant { cwd, kept_home: None, watch: Vec::new() }),
            ..session.grants.clone()
        };
        let words: Vec<OsString> = session.words.iter().map(Into::into).collect();
        let command = layout::resolve_command(&grants, &words);
        let command = command.map_err(|error| match lacks.first() {
            Some(lack) => anyhow::anyhow!("{lack}, and the command cannot be started"),
            None => error,
        })?;

        let hidden = session.sandbox.hidden.iter().map(Path::new);
        let hidden = hidden.flat_map(|path| [copies.locate(path), hosts.locate(path)]).flatten();
        // What a spec hides stays hidden, whatever the journal says.
        let hidden = hidden.chain(hosts.hidden.iter().cloned());
        let special = SpecialPaths {
            private: hidden.chain([options.home.root().into()]).chain(options.home.key_files()).collect(),
            read_only: session.sandbox.protected.iter().filter_map(|path| copies.locate(path.as_ref())).collect(),
        };
        let usual_home = process_home(&grants.folders);
        let placeholders = grants.secrets.iter().map(|secret| (secret.name.clone(), placeholder(&secret.name)));
        let placeholders: Vec<_> = placeholders.collect();
        let process = ProcessSpec { name: String::new(), command: Vec::new(), grants, home_files: BTreeMap::new() };
        let mut launch = Launch::new(&process, command, &special, placeholders)?;
        let plan = &mut launch.plan;
        plan.umask = recorded_umask(session);
        plan.environment =
            session.sandbox.environment.iter().map(|(name, value)| (name.into(), value.into())).collect();
        plan.mounts.retain(|mount| *mount != Mount::Memory { at: usual_home.clone() });
        plan.mounts.extend(home_mounts(session, copies, options, &mut lacks)?);
        for (number, mount) in plan.mounts.iter_mut().enumerate() {
            match mount {
                Mount::Bind { source, at, .. } if folders.overlaid.contains(at) => {
                    *mount = overlay(source, at, scratch.join(format!("overlay-{number}")))?;
                }
                Mount::File { at, contents } => *contents = account_file(session, at)?.unwrap_or(contents.clone()),
                _ => {}
            }
        }
        plan.mounts.sort_by(|left, right| layout::place(left).cmp(layout::place(right)));
        let read_in_place = folders.in_place.iter().map(|path| path.to_string_lossy().into()).collect();
        Ok(Self { session, launch, read_in_place, lacks })
    }

    pub async fn run(self, replayer: Arc<Replayer>, time: Duration) -> Result<Run> {
        let (streams, stdio) = Streams::like(self.session).context("cannot make the command's standard streams")?;
        let mut ready = self.launch.prepare(stdio)?;
        let socket = ready.tools_socket.take().expect("every sandbox has one");
        let socket = ToolsSocket::new(socket, &self.session.grants.limits)?;
        let watcher = replayer.clone();
        let on_event = move |event| {
            if let Event::Connect { address, is_datagram, .. } = event {
                let attempt = format!("{} connect {address}", if is_datagram { "udp" } else { "tcp" });
                watcher.tape.lock().unwrap().requests.note_attempt(attempt);
            }
        };
        let reading = async {
            while !streams.was_input_read() {
                tokio::time::sleep(INPUT_CHECK).await;
            }
            Stop::Input
        };
        let stop = async { tokio::time::timeout(time, reading).await.unwrap_or(Stop::Time) };
        let connections = TaskTracker::new();
        let closing = CancellationToken::new();
        let ended = tokio::select! {
            ended = ready.run(replayer.clone(), on_event, None, stop) => ended?,
            never = socket.serve(replayer, connections.clone(), closing.clone()) => match never {},
        };
        closing.cancel();
        connections.close();
        connections.wait().await;
        let stop = streams.was_input_read().then_some(Stop::Input).or(ended.stop);
        Ok(Run { status: ended.status, stop, output: streams.close() })
    }
}

/// The umask with which the recorded command started.
pub(super) fn recorded_umask(session: &RecordedSession) -> Option<u32> {
    let mask = session.sandbox.kernel.get("status")?.lines().find_map(|line| line.strip_prefix("Umask:"))?;
    u32::from_str_radix(mask.trim(), 8).ok().filter(|mask| *mask <= 0o777)
}

/// The home at its recorded place. A fresh one has the files that the spec writes there, which no journal holds.
fn home_mounts(
    session: &RecordedSession,
    copies: &Copies,
    options: &Options,
    lacks: &mut Vec<String>,
) -> Result<Vec<Mount>> {
    let at = session.home()?;
    if let Some(kept) = session.kept_home() {
        let source = copies.locate(kept).context("the kept home has no copy")?;
        return Ok(vec![Mount::Bind { source, at, writable: true }]);
    }
    let mut mounts = vec![Mount::Memory { at: at.clone() }];
    match options.spec {
        _ if !session.has_setting(settings::HOME_FILES) => {}
        Some(spec) => mounts.extend(
            (process_of(spec)?.home_files.iter())
                .map(|(name, text)| Mount::File { at: at.join(name), contents: text.clone().into() }),
        ),
        None => lacks.push("its `home_files` are not recorded; --spec gives them".into()),
    }
    Ok(mounts)
}

/// The recorded user's name and home, for the files that hold them.
fn account_file(session: &RecordedSession, path: &Path) -> Result<Option<Vec<u8>>> {
    let Some(user) = session.sandbox.environment.get("LOGNAME") else { return Ok(None) };
    let uid = if geteuid().is_root() { UID_FOR_ROOT } else { geteuid().as_raw() };
    let gid = getegid().as_raw();
    Ok(match path.to_str() {
        Some("/etc/passwd") => Some(format!("{user}:x:{uid}:{gid}::{}:/bin/sh\n", session.home()?.display()).into()),
        Some("/etc/group") => Some(format!("{user}:x:{gid}:\n").into()),
        _ => None,
    })
}

fn overlay(source: &Path, at: &Path, scratch: PathBuf) -> Result<Mount> {
    fs::create_dir_all(scratch.join("work"))?;
    fs::create_dir(scratch.join("upper"))?;
    // The top of an overlay has the mode and the time of its upper layer.
    give_mode_and_time(&scratch.join("upper"), &source.metadata()?)?;
    Ok(Mount::Overlay { source: source.into(), at: at.into(), scratch, is_optional: false })
}
