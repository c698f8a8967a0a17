use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use verbatim_format::*;
use verbatim_snapshot::*;

/// A home, a project and a journal.
pub struct Lab {
    _folder: tempfile::TempDir,
    pub base: PathBuf,
    pub project: PathBuf,
    pub home: Home,
    pub grants: Grants,
    pub journal: PathBuf,
}

pub struct Session {
    pub writer: Arc<Writer>,
    snapshotter: Snapshotter,
}

pub fn grant(root: &Path) -> FolderGrant {
    let root = root.to_str().unwrap().to_owned();
    FolderGrant { at: root.clone(), root, writable: true, ..FolderGrant::default() }
}

impl Lab {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        let project = base.join("project");
        fs::create_dir(&project).unwrap();
        let grants = Grants { folders: vec![grant(&project)], ..Grants::default() };
        let home = Home::at(&base.join("home"));
        Self { _folder: folder, journal: base.join("run.vbj"), base, project, home, grants }
    }

    pub fn path(&self, name: impl AsRef<[u8]>) -> PathBuf {
        self.project.join(OsStr::from_bytes(name.as_ref()))
    }

    pub fn write(&self, name: impl AsRef<[u8]>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn remove(&self, name: impl AsRef<[u8]>) {
        remove(&self.path(name));
    }

    pub fn link(&self, name: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    /// Begins a journal that has its process step and no snapshot yet.
    pub fn open(&self) -> Session {
        let _ = fs::remove_file(&self.journal);
        let key = self.home.signing_key().unwrap();
        let writer = Writer::create(&self.journal, Opening::new("test", Origin::Contained), key).unwrap();
        let declaration = Declaration::outside("process", Role::Process, Origin::Contained);
        writer.declare(Declaration { grants: Some(&self.grants), ..declaration }).unwrap();
        writer.begin(None, 1, &Call::new(Op::Process)).unwrap();
        let snapshotter = Snapshotter::new(&self.home, &[&self.grants], std::slice::from_ref(&self.journal)).unwrap();
        Session { writer, snapshotter }
    }

    /// Its first snapshot is step 2.
    pub fn start(&self) -> Session {
        let mut session = self.open();
        session.record(Moment::Start).unwrap();
        session
    }

    /// Records a session that does this.
    pub fn session(&self, work: impl FnOnce()) -> History {
        let session = self.start();
        work();
        session.end();
        self.history()
    }

    pub fn history(&self) -> History {
        History::read(&Journal::load(&self.journal).unwrap()).unwrap()
    }

    pub fn store(&self) -> Store {
        Store::open(&self.home).unwrap()
    }

    pub fn prepare<'a>(&self, to: RestoreTo, contents: &'a dyn Contents) -> Result<Restore<'a>> {
        let session = Journal::load(&self.journal).unwrap().start().unwrap().session;
        Restore::prepare(&self.history(), to, contents, &self.home, session)
    }

    /// Gives the number that undoes it.
    pub fn restore(&self, to: RestoreTo) -> Result<Option<u64>> {
        let store = self.store();
        let restore = self.prepare(to, &store)?;
        restore.apply(&|_, _| {}).map(|()| restore.number())
    }

    /// The changed files of a whole session, each as `created name`.
    pub fn changes(&self, history: &History) -> Vec<String> {
        let changes = history.end().unwrap().changes_since(&history.start().unwrap());
        let line = |change: &Change| {
            Some(format!("{} {}", change.kind()?, change.path.strip_prefix(&self.project).unwrap().display()))
        };
        changes.iter().filter_map(line).collect()
    }

    pub fn tree(&self) -> Tree {
        tree(&self.project)
    }
}

impl Session {
    pub fn record(&mut self, moment: Moment) -> Result<()> {
        self.snapshotter.record(&self.writer, 1, 1, moment, &|_| {}).map(drop)
    }

    pub fn scan(&mut self) {
        self.record(Moment::ModelRequest).unwrap();
    }

    pub fn end(mut self) {
        self.record(Moment::End).unwrap();
        self.seal();
    }

    pub fn seal(self) {
        self.writer.finish(1, &Answer::default()).unwrap();
        self.writer.seal(EndReason::Completed).unwrap();
    }
}

pub fn remove(path: &Path) {
    if path.symlink_metadata().unwrap().is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
}

/// Each relative path's whole mode and content, read without the crate under test.
pub type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn tree(root: &Path) -> Tree {
    let mut tree = Tree::new();
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let content = match metadata.file_type() {
                kind if kind.is_symlink() => path.read_link().unwrap().as_os_str().as_bytes().into(),
                kind if kind.is_file() => fs::read(&path).unwrap(),
                _ => Vec::new(),
            };
            tree.insert(path.strip_prefix(root).unwrap().into(), (metadata.mode(), content));
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
    tree
}

/// Runs git with no configuration of the machine's, and gives what it printed.
pub fn git(folder: &Path, arguments: &[&str]) -> String {
    let output = Command::new("git")
        .current_dir(folder)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_CEILING_DIRECTORIES", folder.parent().unwrap())
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn error<T>(result: Result<T>) -> String {
    format!("{:#}", result.err().expect("it fails"))
}

/// Waits until the stamps of what was just written are old enough to be relied on.
pub fn let_stamps_settle() {
    std::thread::sleep(std::time::Duration::from_millis(80));
}
