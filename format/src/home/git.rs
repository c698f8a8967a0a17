//! Finds the commit that is checked out. Git is not run, since it would obey a repository that an agent can write.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The most bytes that are read of a list of refs.
const MAX_FILE: u64 = 64 << 20;
/// The most symbolic refs that git follows.
const MAX_DEPTH: usize = 5;

/// The commit of the repository that a folder lies in. None if it has no commit, or keeps its refs in a reftable.
pub(super) fn commit_in(folder: &Path) -> Option<String> {
    let top = folder.ancestors().find(|folder| folder.join(".git").exists())?;
    let own = match read(&top.join(".git")) {
        Some(link) => top.join(link.strip_prefix("gitdir: ")?),
        None => top.join(".git"),
    };
    let common = own.join(read(&own.join("commondir")).unwrap_or_default());
    let mut value = read(&own.join("HEAD"))?;
    for _ in 0..MAX_DEPTH {
        let Some(name) = value.strip_prefix("ref: ") else { break };
        if !name.starts_with("refs/") || name.contains("..") {
            return None;
        }
        value = read(&common.join(name)).or_else(|| packed(&common, name))?;
    }
    (matches!(value.len(), 40 | 64) && value.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(value)
}

fn packed(repository: &Path, name: &str) -> Option<String> {
    let list = read(&repository.join("packed-refs"))?;
    list.lines().filter_map(|line| line.split_once(' ')).find(|(_, listed)| *listed == name).map(|(id, _)| id.into())
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    // Opening a pipe would wait for ever.
    path.is_file().then(|| File::open(path))?.ok()?.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(bytes.trim_ascii_end()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commit_is_found_in_loose_and_packed_refs_and_in_a_worktree() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        let commit = |folder: &str| commit_in(&root.path().join(folder));
        let [packed, loose, detached] = ["a", "b", "c"].map(|digit| digit.repeat(40));
        write("main/.git/HEAD", "ref: refs/heads/main");
        assert_eq!(commit("main"), None);
        write("main/.git/packed-refs", &format!("# pack-refs\n{loose} refs/heads/main2\n{packed} refs/heads/main"));
        assert_eq!(commit("main/src/deep"), Some(packed));
        write("main/.git/refs/heads/main", &loose);
        assert_eq!(commit("main").as_ref(), Some(&loose));

        write("other/.git", "gitdir: ../main/.git/worktrees/other");
        write("main/.git/worktrees/other/commondir", "../..");
        write("main/.git/worktrees/other/HEAD", "ref: refs/heads/main2");
        assert_eq!(commit("other"), Some(loose));
        write("main/.git/worktrees/other/HEAD", &detached);
        assert_eq!(commit("other").as_ref(), Some(&detached));

        write("secret", &detached);
        write("main/.git/HEAD", "ref: refs/../../../secret");
        assert_eq!(commit("main"), None);
    }
}
