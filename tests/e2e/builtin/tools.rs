use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use serde_json::{Value, json};
use verbatim_format::Journal;

use crate::support::Output;
use crate::support::lab::{FOLDERS, Lab};
use crate::support::wire::Upstream;

fn lab(component: &str, grants: &str) -> Lab {
    let lab = Lab::new("");
    lab.write("spec.toml", format!("[tools.{component}]\ncomponent = 'builtin:{component}'\n{grants}"));
    lab
}

fn call(lab: &Lab, function: &str, arguments: Value) -> Output {
    lab.record(&["call", "spec.toml", function, &arguments.to_string()]).output
}

#[test]
fn list_and_search_name_what_they_cannot_show() {
    let lab = lab("files", FOLDERS);
    for name in [b"men\xfc", b"men\xe9"] {
        std::fs::write(lab.path("notes").join(OsStr::from_bytes(name)), "café").unwrap();
    }
    lab.write("notes/.git/HEAD", "café");
    lab.write("notes/binary", "café\0");
    lab.write("notes/latin", b"caf\xe9");
    lab.write("notes/wide", b"\xff\xfec\0a\0f\0\xe9\0");
    verbatim_format::os::symlink(Path::new("wide"), &lab.path("notes/link")).unwrap();
    call(&lab, "files.list", json!({"path": "/notes"}))
        .exits(0)
        .says("link@\nmen\u{fffd}\nmen\u{fffd}\nwide\n[In a name");
    let found = call(&lab, "files.search", json!({"text": "café", "path": "/notes"})).exits(0).stdout;
    let expected = "/notes/wide:1: café
[Not searched in full, because it is Git's own data: /notes/.git]
[Not searched in full, because it is a symbolic link, which is followed only as `path`: /notes/link]
[Not searched in full, because it is binary: /notes/binary]
[Not searched in full, because it is not UTF-8, so only ASCII text can be found in it: /notes/latin]
[Not searched in full, because no such name exists, or the name is not UTF-8 and so cannot be opened: /notes/men\u{fffd}, /notes/men\u{fffd}]";
    assert_eq!(found.trim_end(), expected);
}

#[test]
fn a_long_line_is_read_to_its_end_and_a_utf_16_file_is_edited_as_text() {
    let lab = lab("files", FOLDERS);
    lab.write("notes/long", "x".repeat(1 << 16) + "the end");
    call(&lab, "files.read", json!({"path": "/notes/long"})).exits(0).says("Read on with offset 1 and column 65537.]");
    let rest = call(&lab, "files.read", json!({"path": "/notes/long", "offset": 1, "column": 65537}));
    assert_eq!(rest.exits(0).stdout, "the end\n");

    lab.write("out/wide", b"\xfe\xff\0a\0b");
    call(&lab, "files.edit", json!({"path": "/out/wide", "old": "b", "new": "é"})).exits(0);
    assert_eq!(lab.read("out/wide"), b"\xfe\xff\0a\0\xe9");
    assert_eq!(call(&lab, "files.read", json!({"path": "/out/wide"})).stdout, "aé\n");
}

#[test]
fn fetch_decodes_each_content_encoding_and_the_charset_within_it() {
    const TEXT: &[u8] = b"Gr\xfc\xdfe";
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(TEXT).unwrap();
    let mut deflate = ZlibEncoder::new(Vec::new(), Compression::default());
    deflate.write_all(TEXT).unwrap();
    let cases = [
        ("identity", TEXT.to_vec(), "\n\nGrüße\n"),
        ("gzip", gzip.finish().unwrap(), "\n\nGrüße\n"),
        ("deflate", deflate.finish().unwrap(), "\n\nGrüße\n"),
        // One block of five bytes that is not compressed, and an empty last block.
        ("br", [b"\x40\x00\x10", TEXT, b"\x03"].concat(), "\n\nGrüße\n"),
        ("zstd", zstd::encode_all(TEXT, 1).unwrap(), "\n\nGrüße\n"),
        ("gzip", b"this is no gzip stream".to_vec(), "its content encoding is damaged"),
        ("compress", TEXT.to_vec(), "is none of gzip"),
    ];
    let responses = cases.clone();
    let server = Upstream::start(move |number, _, out| {
        let (encoding, body, _) = &responses[number];
        out.sized(
            &format!("content-type: text/plain; charset=latin1\r\ncontent-encoding: {encoding}\r\n"),
            body.len(),
            body,
        );
    });
    let lab = lab("fetch", &server.grant());
    for (_, _, expected) in cases {
        call(&lab, "fetch.get", json!({"url": server.url})).says(expected);
    }
}

#[test]
fn neither_tool_decodes_a_secret_out_of_utf_16() {
    const SECRET: &str = "s3cret-0123456789";
    let orders: [fn(u16) -> [u8; 2]; 2] = [u16::to_le_bytes, u16::to_be_bytes];
    for order in orders {
        let wide: Vec<u8> = format!("\u{feff}<{SECRET}>").encode_utf16().flat_map(order).collect();
        let body = wide.clone();
        let server = Upstream::start(move |_, _, out| out.sized("", body.len(), &body));
        let secrets = "secrets = { TOKEN = { file = 'token', hosts = [] } }";
        let files = format!("[tools.files]\ncomponent = 'builtin:files'\n{FOLDERS}");
        let lab = lab("fetch", &format!("{}\n{secrets}\n{files}", server.grant()));
        lab.write("token", SECRET);
        lab.write("notes/wide", wide);
        call(&lab, "fetch.get", json!({"url": server.url})).exits(0).says("\n\n<verbatim-secret-");
        call(&lab, "files.read", json!({"path": "/notes/wide"})).exits(1).says("holds the value of a secret");
    }
}

#[test]
fn fetch_sends_a_url_as_browsers_do_and_reads_on_without_repeating_a_change() {
    let server = Upstream::start(|_, _, out| out.json(200, "", "x".repeat(1 << 16) + "the end"));
    let lab = lab("fetch", &server.grant());
    let url = format!("{}/rows[1]/100%/é?a[]=5% b#top", server.url);
    call(&lab, "fetch.get", json!({"url": url})).exits(0).says("Read on with offset 65536.]");
    call(&lab, "fetch.get", json!({"url": url, "offset": 65536})).exits(0).says("\n\nthe end\n");
    call(&lab, "fetch.request", json!({"method": "POST", "url": url, "offset": 65536})).exits(1).says("only for GET");
    let requests = server.requests();
    assert!(requests[0].head.starts_with("GET /rows[1]/100%/%C3%A9?a[]=5%%20b "), "{}", requests[0].head);
    assert_eq!(requests.len(), 2);
}

#[test]
fn a_build_is_compared_with_a_journal_of_the_first_release_by_the_schemas_of_that_release() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/golden");
    let [path, key] = ["demo.vbj", "key.pub"].map(|name| golden.join(name).to_str().unwrap().to_owned());
    let journal = Journal::load(Path::new(&path)).unwrap();
    let files = journal.components().into_iter().find(|component| component.name == "files").unwrap();
    let lab = Lab::new("");
    lab.write("alike.wasm", [&journal.read_code(&files).unwrap().unwrap()[..], b"\0\x02\x01x"].concat());
    lab.write("newer.wasm", include_bytes!("../../../recorder/components/files.wasm"));
    lab.run(&["replay", &path, "--key", &key, "--with", "files=alike.wasm"]).exits(0);
    lab.run(&["replay", &path, "--key", &key, "--with", "files=newer.wasm"])
        .exits(1)
        .says("files__read.parameters.properties.column");
}
