//! The patterns of `skip` and `hide`, which are written as in `.gitignore`.

use std::collections::HashSet;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use verbatim_format::FolderGrant;

/// Refuses what `.gitignore` would pass over in silence, since a pattern that matches nothing hides nothing.
pub(super) fn check(pattern: &str) -> Result<(), String> {
    let segments = Rule::parse(pattern).segments;
    if pattern.starts_with('#') || pattern.trim() != pattern || pattern.contains(char::is_control) {
        return Err("it starts with `#`, or has a control character or a space at one end".into());
    }
    if pattern.starts_with("~/") || segments.iter().any(|segment| matches!(segment.as_str(), "" | "." | "..")) {
        return Err("write a name such as \".env\", or a path from the folder such as \"/config/keys\"".into());
    }
    // A policy compares the segments one by one, so each must be valid alone too.
    for glob in segments.iter().map(|segment| format!("/{segment}")).chain([pattern.into()]) {
        let mut builder = GitignoreBuilder::new("/");
        builder.allow_unclosed_class(false).add_line(None, &glob).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn matcher(patterns: &[String]) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    patterns.iter().try_for_each(|pattern| builder.add_line(None, pattern).map(drop)).ok()?;
    builder.build().ok()
}

/// Whether the patterns cover a path inside their folder, or one of the folders on the way to it.
fn cover(patterns: &[String], relative: &Path, is_folder: bool) -> bool {
    let Some(matcher) = matcher(patterns) else { return false };
    let mut paths = relative.ancestors().filter(|path| !path.as_os_str().is_empty());
    paths.any(|path| matcher.matched(path, is_folder || path != relative).is_ignore())
}

/// Whether a folder's `hide` covers this real path.
pub(super) fn hides(folder: &FolderGrant, path: &Path, is_folder: bool) -> bool {
    path.strip_prefix(&folder.root).is_ok_and(|inside| cover(&folder.hide, inside, is_folder))
}

/// The rules of a folder's `hide` as they apply inside `inner`, each with the pattern that it comes from.
fn rules_within<'a>(folder: &'a FolderGrant, inner: &Path) -> Vec<(&'a str, Rule)> {
    let Ok(names) = inner.strip_prefix(&folder.root) else { return Vec::new() };
    let mut rules: Vec<_> = folder.hide.iter().map(|pattern| (pattern.as_str(), Rule::parse(pattern))).collect();
    for name in names {
        let name = name.to_string_lossy();
        let within = |(pattern, rule): (&'a str, Rule)| rule.within(&name).into_iter().map(move |rule| (pattern, rule));
        rules = rules.into_iter().flat_map(within).collect();
        // Each `**` leads to the same rest of a pattern in several ways, and those would multiply.
        let mut seen = HashSet::new();
        rules.retain(|(pattern, rule)| seen.insert((pattern.as_ptr(), rule.segments.len())));
    }
    rules
}

/// Gives the patterns by which `required` hides something inside `inner` that `given` may not hide. The patterns are
/// compared by their form, so one may be named that is in fact kept.
pub(super) fn not_hidden<'a>(required: &'a FolderGrant, given: &FolderGrant, inner: &Path) -> Vec<&'a str> {
    let rules = rules_within(required, inner);
    let given: Vec<_> = rules_within(given, inner).into_iter().map(|(_, rule)| rule).collect();
    let mut missing = Vec::new();
    for (index, (pattern, rule)) in rules.iter().enumerate().filter(|(_, (_, rule))| !rule.is_exception) {
        // The last rule that matches decides, so only the exceptions after a rule can undo it.
        let is_harmless = |exception: &Rule| {
            let is_allowed = |(_, own): &(_, Rule)| own.is_exception && own.covers(exception);
            exception.is_apart_from(rule) || rules[index..].iter().any(is_allowed)
        };
        let last = given.iter().rposition(|own| !own.is_exception && own.covers(rule));
        if !last.is_some_and(|last| given[last..].iter().filter(|own| own.is_exception).all(is_harmless)) {
            missing.push(*pattern);
        }
    }
    missing.dedup();
    missing
}

/// A pattern as the globs of a path's segments, from its folder.
#[derive(Clone)]
struct Rule {
    is_exception: bool,
    only_folders: bool,
    segments: Vec<String>,
}

impl Rule {
    fn parse(pattern: &str) -> Self {
        let rest = pattern.strip_prefix('!').unwrap_or(pattern);
        let path = rest.strip_suffix('/').unwrap_or(rest);
        let mut segments: Vec<_> = path.strip_prefix('/').unwrap_or(path).split('/').map(String::from).collect();
        if !path.contains('/') {
            segments.insert(0, "**".into());
        }
        // A final `**` matches what is inside a folder, but not the folder.
        if segments.last().is_some_and(|last| last == "**") {
            segments.push("*".into());
        }
        Self { is_exception: rest != pattern, only_folders: path != rest, segments }
    }

    /// The rules that match inside the folder of this name what this one matches from its parent.
    fn within(&self, name: &str) -> Vec<Self> {
        let rest = Self { segments: self.segments[1..].to_vec(), ..self.clone() };
        match self.segments[0].as_str() {
            _ if rest.segments.is_empty() => Vec::new(),
            "**" => [vec![self.clone()], rest.within(name)].concat(),
            first if matches_name(first, name) => vec![rest],
            _ => Vec::new(),
        }
    }

    /// Whether it is sure to match every path that `other` matches.
    fn covers(&self, other: &Self) -> bool {
        (other.only_folders || !self.only_folders) && segments_cover(&self.segments, &other.segments)
    }

    /// Whether it is sure that no path matches both.
    fn is_apart_from(&self, other: &Self) -> bool {
        let excludes = |glob: &str, name: &str| is_literal(name) && !matches_name(glob, name);
        self.segments
            .last()
            .zip(other.segments.last())
            .is_some_and(|(own, its)| excludes(own, its) || excludes(its, own))
    }
}

fn segments_cover(own: &[String], other: &[String]) -> bool {
    let covers =
        |glob: &str, its: &str| glob == its || glob == "*" && its != "**" || is_literal(its) && matches_name(glob, its);
    // The numbers of `other`'s segments that the globs so far can cover, in order. Trying each way in turn would take
    // exponential time.
    let mut ends = vec![0];
    for glob in own {
        let Some(first) = ends.first().copied() else { return false };
        ends = if glob == "**" {
            (first..=other.len()).collect()
        } else {
            let goes_on = |end: &usize| other.get(*end).is_some_and(|its| covers(glob, its));
            ends.into_iter().filter(goes_on).map(|end| end + 1).collect()
        };
    }
    ends.contains(&other.len())
}

fn is_literal(glob: &str) -> bool {
    !glob.contains(['*', '?', '[', '{', '\\'])
}

fn matches_name(glob: &str, name: &str) -> bool {
    // The matcher would trim a space from the end of the glob.
    if is_literal(glob) {
        glob == name
    } else {
        cover(&[format!("/{glob}/**")], &Path::new(name).join("inside"), false)
    }
}
