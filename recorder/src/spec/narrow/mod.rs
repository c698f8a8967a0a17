//! Edits a spec down to the grants that some sessions needed. All else in the file stays as it was written.

mod removal;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, Value};
use verbatim_egress::hosts::Pattern;
use verbatim_format::text::{inert_line, without_bom};
use verbatim_format::{Grants, HostGrant, UserError, os};

use self::removal::{mark_table, remove, render, replace_values};
use super::{HARNESS, PROCESS, Spec, policy};

/// A spec's file, with fewer grants.
pub struct Narrowed {
    /// The new text.
    pub text: String,
    /// Each party's name and grants in the new text.
    pub grants: Vec<(String, Grants)>,
    /// What was taken away, as one inert line each.
    pub removed: Vec<String>,
    path: PathBuf,
    original: String,
}

impl Narrowed {
    /// Narrows the spec at `path`. `needed` has the grants that each party used, and lacks the parties that never ran.
    pub fn of(path: &Path, needed: &[(String, Grants)]) -> Result<Self> {
        let path = path.canonicalize()?;
        let original = read(&path)?;
        let body = without_bom(&original);
        let parse = |text: &str| Spec::parse(&path, os::folder_of(&path), text);
        let spec = parse(body)?;
        let mut document: DocumentMut = body.replace("\r\n", "\n").parse()?;
        let mut removed = Vec::new();
        for (name, granted) in spec.parties() {
            let used = needed.iter().find(|(own, _)| own == name).map(|(_, grants)| grants);
            let is_tool = name != HARNESS && (name != PROCESS || spec.process.is_none());
            let parent = if is_tool { child(document.as_item_mut(), "tools") } else { Some(document.as_item_mut()) };
            let Some(parent) = parent else { continue };
            let mut editor = PartyEditor { name, granted, removed: &mut removed };
            if used.is_none() && name != HARNESS {
                editor.report(format!("the whole {}, which never ran", if is_tool { "tool" } else { "process" }));
                remove(parent, name);
            } else if let Some(table) = child(parent, name) {
                editor.narrow(table, used.unwrap_or(&Grants::default()), body);
            }
        }

        let edited = render(&document);
        let edited = if body.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited };
        let edited = if removed.is_empty() { body } else { &edited };
        let narrowed = parse(edited).context("the narrowed spec would not be valid")?;
        let excesses = policy::excesses(&narrowed, &[], &spec);
        ensure!(excesses.is_empty(), "the narrowed spec would grant more: {}", inert_line(&excesses.join("; ")));
        let text = format!("{}{edited}", &original[..original.len() - body.len()]);
        Ok(Self { text, grants: narrowed.grants(), removed, path, original })
    }

    /// Replaces the file whole or not at all. It keeps its permissions, and symbolic links to it stay links.
    pub fn save(&self) -> Result<()> {
        let path = self.path.display();
        let metadata = self.path.metadata()?;
        ensure!(
            !metadata.permissions().readonly(),
            UserError::new(format!("{path} is read-only"), "leave out --write")
        );
        ensure!(
            read(&self.path)? == self.original,
            UserError::new(format!("{path} was changed during the audit"), "run this again")
        );
        let written = os::replace_shared(&self.path, |file| {
            os::copy_access(&metadata, file)?;
            file.write_all(self.text.as_bytes())
        });
        written.with_context(|| format!("cannot write {path}"))
    }
}

/// Reads a spec with its byte-order mark, if it has one.
fn read(path: &Path) -> Result<String> {
    let text = crate::read_within(path, crate::MAX_TEXT).and_then(|bytes| Ok(String::from_utf8(bytes)?));
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// `Item::get_mut` would add the key.
fn child<'a>(table: &'a mut Item, key: &str) -> Option<&'a mut Item> {
    table.as_table_like_mut()?.get_mut(key)
}

/// What becomes of one entry in a list of grants.
enum Change {
    Keep,
    Remove,
    MakeReadOnly,
    Replace(Vec<HostGrant>),
}

struct PartyEditor<'a> {
    name: &'a str,
    granted: &'a Grants,
    removed: &'a mut Vec<String>,
}

impl PartyEditor<'_> {
    fn report(&mut self, what: String) {
        self.removed.push(inert_line(&format!("{}: {what}", self.name)).into());
    }

    fn narrow(&mut self, table: &mut Item, used: &Grants, spec_text: &str) {
        let granted = self.granted;
        // A journal does not show which files a process read.
        if granted.process.is_none() {
            edit_list(table, "folders", &self.folder_changes(used));
        }
        edit_list(table, "hosts", &self.host_changes("the host", &granted.hosts, &used.hosts));
        edit_list(table, "local", &self.host_changes("the local host", &granted.local, &used.local));

        let mut stores = Vec::new();
        for store in &granted.stores {
            stores.push(if used.stores.contains(store) { Change::Keep } else { self.removal("the store", store) });
        }
        edit_list(table, "stores", &stores);

        let variables: Vec<_> = granted.env.keys().filter(|name| !used.env.contains_key(*name)).collect();
        self.remove_keys(table, "env", "the variable", &variables);

        let mut unused = Vec::new();
        for secret in &granted.secrets {
            let name = &secret.name;
            let sent = used.secrets.iter().find(|own| own.name == *name);
            // A file in `home_files` may need the placeholder, though it was never sent.
            if sent.is_none() && !(granted.process.is_some() && spec_text.contains(&format!("${{{name}}}"))) {
                unused.push(name);
                continue;
            }
            let entries = |hosts: &[String]| -> Vec<_> {
                hosts.iter().map(|host| HostGrant { host: host.clone(), ..HostGrant::default() }).collect()
            };
            let needed = sent.map(|sent| entries(&sent.hosts)).unwrap_or_default();
            let changes = self.host_changes(&format!("sending {name} to"), &entries(&secret.hosts), &needed);
            let hosts = child(table, "secrets").and_then(|secrets| child(child(secrets, name)?, "hosts"));
            hosts.into_iter().for_each(|hosts| apply(hosts, &changes));
        }
        self.remove_keys(table, "secrets", "the secret", &unused);
    }

    fn removal(&mut self, kind: &str, name: &str) -> Change {
        self.report(format!("{kind} {name}"));
        Change::Remove
    }

    fn remove_keys(&mut self, table: &mut Item, key: &str, kind: &str, names: &[&String]) {
        let Some(entries) = child(table, key).filter(|_| !names.is_empty()) else { return };
        names.iter().for_each(|name| self.report(format!("{kind} {name}")));
        if entries.as_table_like().is_some_and(|entries| entries.len() == names.len()) {
            remove(table, key);
        } else {
            names.iter().for_each(|name| remove(entries, name));
        }
    }

    fn folder_changes(&mut self, used: &Grants) -> Vec<Change> {
        let mut changes = Vec::new();
        for folder in &self.granted.folders {
            changes.push(match used.folders.iter().find(|own| own.at == folder.at) {
                None => self.removal("the folder", &folder.at),
                Some(own) if folder.writable && !own.writable => {
                    self.report(format!("writing in {}", folder.at));
                    Change::MakeReadOnly
                }
                Some(_) => Change::Keep,
            });
        }
        changes
    }

    /// Puts each needed entry in the place of the granted one that allowed it. An entry that several allowed together
    /// takes the place of the first that has its host.
    fn host_changes(&mut self, kind: &str, granted: &[HostGrant], needed: &[HostGrant]) -> Vec<Change> {
        let mut replacements = vec![Vec::new(); granted.len()];
        for need in needed {
            let same = granted.iter().position(|grant| grant == need);
            let whole = || granted.iter().position(|grant| policy::allows_all(grant, need));
            let by_host = || granted.iter().position(|grant| covers(&grant.host, &need.host));
            if let Some(index) = same.or_else(whole).or_else(by_host) {
                replacements[index].push(need.clone());
            }
        }
        let change = |(grant, new): (&HostGrant, Vec<HostGrant>)| match new.as_slice() {
            [] => self.removal(kind, &describe(grant)),
            [only] if policy::allows_all(only, grant) && policy::allows_all(grant, only) => Change::Keep,
            _ => {
                let left = Vec::from_iter(new.iter().map(describe)).join(" and ");
                self.report(format!("{kind} {}, except {left}", describe(grant)));
                Change::Replace(new)
            }
        };
        granted.iter().zip(replacements).map(change).collect()
    }
}

fn covers(pattern: &str, host: &str) -> bool {
    pattern.parse::<Pattern>().is_ok_and(|pattern| host.parse::<Pattern>().is_ok_and(|host| pattern.covers(&host)))
}

fn describe(HostGrant { host, methods, paths }: &HostGrant) -> String {
    let limits: Vec<_> =
        [methods, paths].into_iter().filter(|list| !list.is_empty()).map(|list| list.join(", ")).collect();
    if limits.is_empty() { host.clone() } else { format!("{host} ({})", limits.join(" ")) }
}

/// Changes the entries of a list, and removes its key if neither an entry nor a comment is left in it.
fn edit_list(table: &mut Item, key: &str, changes: &[Change]) {
    let Some(list) = child(table, key).filter(|_| !changes.is_empty()) else { return };
    apply(list, changes);
    let has_comment = |array: &Array| array.trailing().as_str().is_some_and(|text| text.contains('#'));
    if list.as_array().is_some_and(|array| array.is_empty() && !has_comment(array)) {
        remove(table, key);
    }
}

/// `changes` has one item for each entry of the list, which may be an array or tables with `[[headers]]`.
fn apply(list: &mut Item, changes: &[Change]) {
    if let Some(array) = list.as_array_mut() {
        replace_values(array, |index, value| match &changes[index] {
            Change::Keep => vec![value.clone()],
            Change::Remove => Vec::new(),
            Change::MakeReadOnly => {
                let mut folder = Item::Value(value.clone());
                remove(&mut folder, "writable");
                folder.into_value().into_iter().collect()
            }
            Change::Replace(grants) => grants.iter().map(host_value).collect(),
        });
    } else if let Some(tables) = list.as_array_of_tables_mut() {
        let old: Vec<Table> = tables.iter().cloned().collect();
        tables.clear();
        tables.extend(old.into_iter().zip(changes).flat_map(|(table, change)| change_table(table, change)));
    }
}

fn change_table(mut table: Table, change: &Change) -> Vec<Table> {
    match change {
        Change::Keep => vec![table],
        Change::MakeReadOnly => {
            let mut folder = Item::Table(table);
            remove(&mut folder, "writable");
            folder.into_table().into_iter().collect()
        }
        Change::Remove => {
            mark_table(&mut table);
            vec![table]
        }
        Change::Replace(grants) => {
            mark_table(&mut table);
            std::iter::once(table).chain(grants.iter().map(|grant| host_table(grant).into_table())).collect()
        }
    }
}

fn host_value(grant: &HostGrant) -> Value {
    if grant.methods.is_empty() && grant.paths.is_empty() { Value::from(&grant.host) } else { host_table(grant).into() }
}

fn host_table(grant: &HostGrant) -> InlineTable {
    let mut table = InlineTable::from_iter([("host", &grant.host)]);
    for (key, list) in [("methods", &grant.methods), ("paths", &grant.paths)] {
        if !list.is_empty() {
            table.insert(key, Array::from_iter(list).into());
        }
    }
    table
}
