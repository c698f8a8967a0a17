//! `builtin:files`: read, write, edit, list and search in the granted folders.

#![cfg_attr(test, allow(dead_code, reason = "the exports are left out of tests"))]

mod folders;
mod listing;
mod search;
mod text;
mod utf16;

use std::io::Read;

use folders::Folders;

#[allow(clippy::too_many_arguments, reason = "generated code")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit", "../../components/files.wit"],
        inline: "package verbatim:guest;
            world guest {
                include verbatim:files/files;
                import wasi:filesystem/preopens@0.2.12;
            }",
        generate_all,
    });
}

const DEFAULT_LINES: u32 = 2000;
const MAX_EDITED_BYTES: u64 = 16 << 20;

struct Files;
// In a native test, exports named `read` and `write` would replace the C library's.
#[cfg(not(test))]
bindings::export!(Files with_types_in bindings);

impl bindings::Guest for Files {
    fn read(path: String, offset: Option<u32>, limit: Option<u32>, column: Option<u32>) -> Result<String, String> {
        let start =
            text::Position { line: offset.unwrap_or(1).max(1).into(), column: column.unwrap_or(1).max(1).into() };
        let lines = Folders::granted().locate(&path).and_then(|place| {
            text::excerpt(utf16::decoded(place.reader()?)?, start, limit.unwrap_or(DEFAULT_LINES).max(1))
        });
        lines.map_err(failure("read", &path))
    }

    fn write(path: String, content: String) -> Result<String, String> {
        let written = Folders::granted().locate(&path).and_then(|place| {
            place.make_parents()?;
            place.replace(content.as_bytes())
        });
        written.map_err(failure("write", &path))?;
        let unit = if content.len() == 1 { "byte" } else { "bytes" };
        Ok(format!("Wrote {} {unit} to {path}.", content.len()))
    }

    fn edit(path: String, old: String, new: String) -> Result<String, String> {
        let edited = Folders::granted().locate(&path).and_then(|place| {
            let mut content = Vec::new();
            place.reader()?.take(MAX_EDITED_BYTES + 1).read_to_end(&mut content).map_err(|error| error.to_string())?;
            if content.len() as u64 > MAX_EDITED_BYTES {
                return Err(format!("it is larger than {} MiB", MAX_EDITED_BYTES >> 20));
            }
            place.replace(&utf16::edit(&content, |text| text::replace_once(text, &old, &new))?)
        });
        edited.map_err(failure("edit", &path))?;
        Ok(format!("Edited {path}."))
    }

    fn list(path: Option<String>, offset: Option<u32>) -> Result<String, String> {
        let folders = Folders::granted();
        let Some(path) = path else {
            return Ok(folders.roots()?.iter().map(|root| format!("{}/\n", root.trim_end_matches('/'))).collect());
        };
        let entries = folders.locate(&path).and_then(|place| place.entries());
        let first = offset.unwrap_or(1).max(1) as usize;
        entries.and_then(|entries| listing::show(&entries, first)).map_err(failure("list", &path))
    }

    fn search(text: String, path: Option<String>) -> Result<String, String> {
        search::search(&Folders::granted(), &text, path)
    }
}

fn failure(verb: &str, path: &str) -> impl FnOnce(String) -> String {
    move |cause| format!("cannot {verb} {path}: {cause}")
}
