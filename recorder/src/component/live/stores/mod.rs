//! A workload's stores. They are tables of one database in the home, which several processes may use at once.

mod actions;
mod database;
mod pages;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::{Deserialize, Serialize};
use verbatim_format::{Digest, Home, UserError, os};

use self::database::StoreFile;
use crate::spec::Spec;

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
    file: Arc<StoreFile>,
    granted: BTreeSet<String>,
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
        Self { file: StoreFile::new(home, owner), granted }
    }

    /// Tells this workload's stores from any other's. Knowing it gives no access to them.
    pub fn id(&self) -> String {
        self.file.owner.id()
    }

    /// The names of the stores that its components may open.
    pub fn granted(&self) -> &BTreeSet<String> {
        &self.granted
    }

    /// Whether the workload has never used a store in this home.
    pub fn are_new(&self) -> bool {
        !self.file.path().exists()
    }

    /// Whether a store has no keys.
    pub fn is_empty(&self, name: &str) -> anyhow::Result<bool> {
        if self.are_new() {
            return Ok(true);
        }
        self.file.with(|database| {
            let Some(table) = open_for_reading(database, name)? else { return Ok(true) };
            Ok(table.iter()?.next().is_none())
        })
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
        let entries = self.file.home.root().join(OWNERS).read_dir().into_iter().flatten().flatten();
        let owners = entries.filter_map(|entry| serde_json::from_slice(&std::fs::read(entry.path()).ok()?).ok());
        owners.filter(|owner| *owner != self.file.owner)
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
        os::folder_of(&self.file.path()).read_dir().ok()?.next()?.ok()?;
        let Owner { spec, name } = &self.file.owner;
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
        for name in present.into_iter().chain([self.file.owner.name.clone()]).chain(known).chain(by_default) {
            let owner = Owner { spec: spec.clone(), name };
            let other = Self { file: StoreFile::new(&self.file.home, owner), granted: BTreeSet::new() };
            if other.file.owner != self.file.owner && !other.are_new() {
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
        self.file.with(|own| other.file.with(|other| self.copy_keys(other, own)))
    }

    fn copy_keys(&self, from: &Database, to: &Database) -> anyhow::Result<CopiedKeys> {
        let mut copied = CopiedKeys::default();
        let transaction = to.begin_write()?;
        for name in &self.granted {
            let Some(source) = open_for_reading(from, name)? else { continue };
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
}

/// Returns a store's table, unless nothing was ever written to it.
fn open_for_reading(
    database: &Database,
    store: &str,
) -> anyhow::Result<Option<ReadOnlyTable<&'static str, &'static [u8]>>> {
    match database.begin_read()?.open_table(Table::new(store)) {
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        table => Ok(Some(table?)),
    }
}
