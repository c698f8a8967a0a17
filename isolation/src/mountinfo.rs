//! Reads the kernel's tables of mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// A line of `mountinfo`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct MountEntry {
    pub id: u64,
    pub point: PathBuf,
    pub file_system: String,
}

pub(crate) fn parse(table: &[u8]) -> Vec<MountEntry> {
    table.split(|byte| *byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    let mut fields = line.split(|byte| *byte == b' ');
    let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let point = unescape(fields.nth(3)?)?;
    let file_system = String::from_utf8_lossy(fields.skip_while(|field| *field != b"-").nth(1)?).into();
    Some(MountEntry { id, point, file_system })
}

/// The kernel writes a space, a tab, a newline and a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        bytes.extend(rest);
    }
    Some(OsString::from_vec(bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_optional_fields_are_read() {
        let entry = MountEntry { id: 7, point: "/a b\\040".into(), file_system: "ext4".into() };
        assert_eq!(parse(b"7 1 8:1 / /a\\040b\\134040 rw shared:1 master:2 - ext4 /dev/sda1 rw\n"), [entry]);
    }
}
