//! A workload's stores. They are tables of one database in the home, which several processes may use at once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, bail};
use redb::{ConcurrencyMode, Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::{Deserialize, Serialize};
use verbatim_format::{Answer, Call, Code, Digest, Home, Status, StoreAction, UserError, os};

use super::{EffectResult, LiveHandler, as_json};
use crate::component::handler::Stop;
use crate::spec::Spec;

const KEYS_PER_PAGE: usize = 10_000;
/// The folder of the home that says which spec each database belongs to. It serves only to name them to the user.
const OWNERS: &str = "workloads";

/// A setting of a journal: the [`Stores::id`] of its workload.
pub const STORES_ID: &str = "stores";
/// A journal has this setting if its workload had never used a store when the session began.
pub const STORES_ARE_NEW: &str = "stores_new";

type Table<'a> = TableDefinition<'a, &'static str, &'static [u8]>;

/// Identifies a workload by the real path and name of its spec. The name alone would not do, since any spec can claim it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Owner {
    spec: PathBuf,
    name: String,
}

impl Owner {
    fn id(&self) -> String {
        format!("{:.32}", Digest::of(&[self.spec.as_os_str().as_encoded_bytes(), b"\0", self.name.as_bytes()].concat()))
    }
}

/// The stores of one workload.
pub struct Stores {
    home: Home,
    owner: Owner,
    granted: BTreeSet<String>,
    database: Mutex<Option<Arc<Database>>>,
}

/// What came of copying another workload's stores.
#[derive(Default)]
pub struct CopiedKeys {
    /// How many keys were added.
    pub added: u64,
    /// How many keys had another value here already, which they keep.
    pub kept: u64,
}

/// The real path that a file had, even if it or its folders are gone.
fn former_real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.file_name() {
        Some(name) => former_real_path(os::folder_of(path)).join(name),
        None => path.into(),
    })
}

impl Stores {
    /// The stores of this spec in this home. Nothing is opened or created yet.
    pub fn of(spec: &Spec, home: &Home) -> Self {
        let owner = Owner { spec: spec.path.clone(), name: spec.name.clone() };
        let granted = spec.grants().into_iter().flat_map(|(_, grants)| grants.stores).collect();
        Self { home: home.clone(), owner, granted, database: Mutex::default() }
    }

    /// Tells this workload's stores from any other's. Knowing it gives no access to them.
    pub fn id(&self) -> String {
        self.owner.id()
    }

    /// The names of the stores that its components may open.
    pub fn granted(&self) -> &BTreeSet<String> {
        &self.granted
    }

    fn path(&self) -> PathBuf {
        self.home.root().join("stores").join(format!("{}.redb", self.id()))
    }

    /// Whether the workload has never used a store in this home.
    pub fn are_new(&self) -> bool {
        !self.path().exists()
    }

    /// Whether a store has no keys.
    pub fn is_empty(&self, name: &str) -> anyhow::Result<bool> {
        if self.are_new() {
            return Ok(true);
        }
        let Some(table) = self.open_for_reading(Table::new(name))? else { return Ok(true) };
        Ok(table.iter()?.next().is_none())
    }

    /// The settings with which a journal says whose stores its session used.
    pub fn settings(&self) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        if !self.granted.is_empty() {
            settings.insert(STORES_ID.into(), self.id());
            settings.extend(self.are_new().then(|| (STORES_ARE_NEW.into(), "true".into())));
        }
        settings
    }

    /// The other workloads that are known to have stores in this home.
    fn other_owners(&self) -> impl Iterator<Item = Owner> {
        let entries = self.home.root().join(OWNERS).read_dir().into_iter().flatten().flatten();
        let owners = entries.filter_map(|entry| serde_json::from_slice(&std::fs::read(entry.path()).ok()?).ok());
        owners.filter(|owner| *owner != self.owner)
    }

    /// The spec of the other workload that has this id, if the home knows it.
    pub fn spec_with_id(&self, id: &str) -> Option<PathBuf> {
        self.other_owners().find(|owner| owner.id() == id).map(|owner| owner.spec)
    }

    /// Says that the stores are new, if the home has others that the user may have meant.
    pub(crate) fn warning(&self) -> Option<String> {
        if self.granted.is_empty() || !self.are_new() {
            return None;
        }
        os::folder_of(&self.path()).read_dir().ok()?.next()?.ok()?;
        let Owner { spec, name } = &self.owner;
        let is_alike = |other: &Owner| other.name == *name || other.spec.parent() == spec.parent();
        let former = self.other_owners().find(|other| other.spec == *spec || is_alike(other) && !other.spec.exists());
        Some(format!(
            "the stores of {} are new and empty, since stores belong to a spec's path and name; if it was moved or \
             renamed, `--stores-from {}` copies the old ones",
            spec.display(),
            former.map_or("OLD_SPEC".into(), |former| former.spec).display()
        ))
    }

    /// The stores of another workload, whose spec is or was at `path`.
    fn find_other(&self, path: &Path) -> anyhow::Result<Self> {
        let spec = former_real_path(path);
        let present = Spec::load(path).ok().map(|spec| spec.name);
        let known = self.other_owners().filter(|owner| owner.spec == spec).map(|owner| owner.name);
        let by_default = spec.file_stem().map(|stem| stem.to_string_lossy().into_owned());
        for name in present.into_iter().chain([self.owner.name.clone()]).chain(known).chain(by_default) {
            let owner = Owner { spec: spec.clone(), name };
            let other = Self { home: self.home.clone(), owner, granted: BTreeSet::new(), database: Mutex::default() };
            if other.owner != self.owner && !other.are_new() {
                return Ok(other);
            }
        }
        bail!(UserError::new(
            format!("this home has no other stores for a spec at {}", spec.display()),
            "give the path that the spec had when it used them"
        ))
    }

    /// Adds to each granted store the keys that it lacks, from the workload whose spec is or was at `path`.
    pub fn copy_from(&self, path: &Path) -> anyhow::Result<CopiedKeys> {
        let other = self.find_other(path)?;
        let mut copied = CopiedKeys::default();
        let transaction = self.database()?.begin_write()?;
        for name in &self.granted {
            let Some(source) = other.open_for_reading(Table::new(name))? else { continue };
            let mut target = transaction.open_table(Table::new(name))?;
            for entry in source.iter()? {
                let (key, value) = entry?;
                let is_same = target.get(key.value())?.map(|own| own.value() == value.value());
                if is_same.is_none() {
                    target.insert(key.value(), value.value())?;
                }
                copied.added += u64::from(is_same.is_none());
                copied.kept += u64::from(is_same == Some(false));
            }
        }
        transaction.commit().context("cannot copy the stores")?;
        Ok(copied)
    }

    fn database(&self) -> anyhow::Result<Arc<Database>> {
        let mut database = self.database.lock().unwrap();
        if database.is_none() {
            self.home.folder("stores")?;
            let path = self.path();
            let note = self.home.folder(OWNERS)?.join(self.id());
            // A path that is not UTF-8 gets no note, and so is only missing from hints.
            if let (false, Ok(owner)) = (note.exists(), serde_json::to_vec(&self.owner)) {
                os::replace(&note, &owner)?;
            }
            let mut builder = Database::builder();
            builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(32 << 20);
            if !path.exists() {
                // The database is created under a temporary name, because a half-created one would never open.
                let draft = tempfile::NamedTempFile::new_in(os::folder_of(&path))?;
                builder.create(draft.path())?.close()?;
                if let Err(error) = draft.persist_noclobber(&path) {
                    anyhow::ensure!(path.exists(), error);
                }
                os::sync_folder_of(&path)?;
            }
            *database = Some(builder.open(path)?.into());
        }
        Ok(database.clone().expect("it was just opened"))
    }

    fn open_for_reading(&self, table: Table) -> anyhow::Result<Option<ReadOnlyTable<&'static str, &'static [u8]>>> {
        match self.database()?.begin_read()?.open_table(table) {
            Err(TableError::TableDoesNotExist(_)) => Ok(None),
            table => Ok(Some(table?)),
        }
    }

    fn read(&self, table: Table, action: &StoreAction, key: &str) -> anyhow::Result<Answer> {
        let table = self.open_for_reading(table)?;
        if let StoreAction::Keys { cursor } = *action {
            let entries = table.as_ref().map(|table| table.iter()).transpose()?.into_iter().flatten();
            let keys =
                entries.skip(cursor as usize).take(KEYS_PER_PAGE + 1).map(|entry| Ok(entry?.0.value().to_owned()));
            let mut keys = keys.collect::<anyhow::Result<Vec<_>>>()?;
            let next = (keys.len() > KEYS_PER_PAGE).then(|| cursor + KEYS_PER_PAGE as u64);
            keys.truncate(KEYS_PER_PAGE);
            return Ok(as_json(&keys).with_cursor(next));
        }
        let value = table.as_ref().map(|table| table.get(key)).transpose()?.flatten();
        let data = value.as_ref().filter(|_| *action == StoreAction::Get).map(|value| value.value().to_vec());
        Ok(if value.is_some() { Answer::present(data.unwrap_or_default()) } else { Answer::absent() })
    }

    fn change(&self, table: Table, action: &StoreAction, key: &str, value: &[u8]) -> anyhow::Result<Answer> {
        let transaction = self.database()?.begin_write()?;
        let mut table = transaction.open_table(table)?;
        let mut answer = Answer::default();
        match action {
            StoreAction::Increment { by } => {
                let before =
                    table.get(key)?.map_or(Some(0), |value| str::from_utf8(value.value()).ok()?.parse::<u64>().ok());
                let Some(after) = before.and_then(|before| before.checked_add(*by)) else {
                    return Ok(Answer::error(Code::NotANumber, "the value is not a decimal number, or would overflow"));
                };
                table.insert(key, after.to_string().as_bytes())?;
                answer = Answer::incremented(after);
            }
            StoreAction::Delete => drop(table.remove(key)?),
            _ => drop(table.insert(key, value)?),
        }
        drop(table);
        transaction.commit()?;
        Ok(answer)
    }
}

impl LiveHandler {
    pub(super) fn store(&self, action: &StoreAction, call: &Call) -> EffectResult {
        let name = String::from_utf8_lossy(&call.target);
        let key = String::from_utf8_lossy(&call.detail);
        if !self.enforced().stores.iter().any(|granted| *granted == name) {
            return Ok(Answer::denied(Code::NotGranted, format!("the store `{name}` is not granted")));
        }
        let stores = &self.session.workload().stores;
        let table = Table::new(&name);
        let done = match action {
            StoreAction::Open => Ok(Answer::default()),
            _ if action.changes() => {
                self.writer().commit()?;
                stores.change(table, action, &key, &call.data)
            }
            _ => stores.read(table, action, &key),
        };
        if *action == StoreAction::Get
            && done.as_ref().is_ok_and(|value| value.data.len() as u64 > self.enforced().limits.body)
        {
            return Err(self.stopped(Stop::Body, Status::Denied));
        }
        Ok(done.unwrap_or_else(|error| Answer::error(Code::Store, format!("the store failed: {error:#}"))))
    }
}
