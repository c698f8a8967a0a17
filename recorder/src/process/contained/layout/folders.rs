//! The mounts of the host's folders, with the restrictions inside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use verbatim_format::FolderGrant;
use verbatim_isolation::Mount;

use super::join;
use super::restrictions::Restrictions;

/// A folder of the host, as a sandbox shows it.
pub(super) struct View {
    pub root: PathBuf,
    pub at: PathBuf,
    pub writable: bool,
}

impl View {
    pub fn of_grant(grant: &FolderGrant) -> Self {
        Self { root: grant.root.clone().into(), at: grant.at.clone().into(), writable: grant.writable }
    }

    pub fn read_only(path: PathBuf) -> Self {
        Self { root: path.clone(), at: path, writable: false }
    }

    /// The path on the host of a path inside, if this view holds it.
    pub fn to_host(&self, inside: &Path) -> Option<PathBuf> {
        Some(join(&self.root, inside.strip_prefix(&self.at).ok()?))
    }

    /// The path inside of a path on the host, if this view holds it.
    pub fn to_inside(&self, real: &Path) -> Option<PathBuf> {
        Some(join(&self.at, real.strip_prefix(&self.root).ok()?))
    }
}

/// The view that is seen at a path inside.
pub(super) fn view_at<'a>(views: &'a [View], inside: &Path) -> Option<&'a View> {
    views.iter().filter(|view| inside.starts_with(&view.at)).max_by_key(|view| view.at.components().count())
}

/// The narrowest folder that holds a path decides whether it can change, through whichever view it is reached.
fn is_writable(views: &[View], restrictions: &Restrictions, real: &Path) -> bool {
    let holders = views.iter().filter(|view| real.starts_with(&view.root));
    let narrowest = holders.max_by_key(|view| (view.root.components().count(), view.writable));
    narrowest.is_some_and(|view| view.writable) && !restrictions.is_protected(real)
}

/// One mount for each view, and one for each path in it that is hidden or has other rights. The sandbox keeps the
/// folders on the way to a mount from being renamed.
pub(super) fn mounts(views: &[View], restrictions: &Restrictions) -> Vec<Mount> {
    let roots = views.iter().map(|view| &view.root);
    let boundaries: Vec<_> = roots.chain(&restrictions.protected).chain(&restrictions.hidden).collect();

    let mut mounts = BTreeMap::new();
    for view in views {
        for &real in &boundaries {
            let Some(at) = view.to_inside(real) else { continue };
            let is_seen = view_at(views, &at).is_some_and(|seen| std::ptr::eq(seen, view));
            if !is_seen || (*real != view.root && real.parent().is_some_and(|parent| restrictions.is_hidden(parent))) {
                continue;
            }
            let mount = if *real != view.root && restrictions.is_hidden(real) {
                Mount::Hidden { at: at.clone() }
            } else {
                let writable = is_writable(views, restrictions, real) && (*real != view.root || view.writable);
                Mount::Bind { source: real.into(), at: at.clone(), writable }
            };
            mounts.insert(at, mount);
        }
    }
    mounts.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(views: &[(&str, &str, bool)], hidden: &[&str], protected: &[&str]) -> Vec<String> {
        let views: Vec<_> =
            views.iter().map(|&(root, at, writable)| View { root: root.into(), at: at.into(), writable }).collect();
        let restrictions = Restrictions {
            hidden: hidden.iter().map(PathBuf::from).collect(),
            protected: protected.iter().map(PathBuf::from).collect(),
            ..Restrictions::default()
        };
        let line = |mount| match mount {
            Mount::Bind { source, at, writable } => {
                format!("{} {} {}", at.display(), source.display(), if writable { "rw" } else { "ro" })
            }
            Mount::Hidden { at } => format!("{} hidden", at.display()),
            other => panic!("{other:?}"),
        };
        mounts(&views, &restrictions).into_iter().map(line).collect()
    }

    #[test]
    fn a_read_only_folder_in_a_writable_one_is_read_only_through_both() {
        assert_eq!(
            describe(&[("/p", "/w", true), ("/p/a/docs", "/docs", false)], &[], &[]),
            ["/docs /p/a/docs ro", "/w /p rw", "/w/a/docs /p/a/docs ro"]
        );
    }

    #[test]
    fn a_restriction_holds_in_every_view_and_nothing_is_mounted_beneath_a_hidden_folder() {
        assert_eq!(
            describe(&[("/p", "/a", true), ("/p", "/b", false)], &["/p/s"], &["/p/s/spec.toml"]),
            ["/a /p rw", "/a/s hidden", "/b /p ro", "/b/s hidden"]
        );
    }

    #[test]
    fn a_restriction_is_not_applied_to_another_folder_that_is_mounted_over_it() {
        assert_eq!(
            describe(&[("/p", "/w", true), ("/q", "/w/sub", true)], &["/p/sub/.env"], &[]),
            ["/w /p rw", "/w/sub /q rw"]
        );
    }
}
