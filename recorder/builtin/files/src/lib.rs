//! `builtin:files`: read, write, edit, list and search in the granted folders.

#![cfg_attr(test, allow(dead_code, reason = "the exports are left out of tests"))]

mod folders;
mod search;
mod text;

use std::io::Read;

use bindings::wasi::filesystem::types::DescriptorType;
use folders::Folders;
use text::MAX_OUTPUT;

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
    fn read(path: String, offset: Option<u32>, limit: Option<u32>) -> Result<String, String> {
        let lines = Folders::granted().locate(&path).and_then(|place| {
            text::excerpt(place.reader()?, offset.unwrap_or(1).max(1), limit.unwrap_or(DEFAULT_LINES).max(1))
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
            place.replace(&text::replace_once(&content, &old, &new)?)
        });
        edited.map_err(failure("edit", &path))?;
        Ok(format!("Edited {path}."))
    }

    fn list(path: Option<String>) -> Result<String, String> {
        let folders = Folders::granted();
        let Some(path) = path else {
            return Ok(folders.roots()?.iter().map(|root| format!("{}/\n", root.trim_end_matches('/'))).collect());
        };
        let entries = folders.locate(&path).and_then(|place| place.entries()).map_err(failure("list", &path))?;
        if entries.is_empty() {
            return Ok("[The folder is empty.]".into());
        }
        let mut output = String::new();
        for (shown, (name, kind)) in entries.iter().enumerate() {
            if output.len() + name.len() > MAX_OUTPUT {
                return Ok(format!("{output}[Cut after {shown} of {} entries.]", entries.len()));
            }
            output.push_str(name);
            output.push_str(match kind {
                DescriptorType::Directory => "/\n",
                DescriptorType::SymbolicLink => "@\n",
                _ => "\n",
            });
        }
        Ok(output)
    }

    fn search(text: String, path: Option<String>) -> Result<String, String> {
        search::search(&Folders::granted(), &text, path)
    }
}

fn failure(verb: &str, path: &str) -> impl FnOnce(String) -> String {
    move |cause| format!("cannot {verb} {path}: {cause}")
}
