//! The components inside the binary. `.ci/components` builds them from `builtin/`.

pub struct Builtin {
    pub name: &'static str,
    pub code: &'static [u8],
    /// Has the descriptions of its functions.
    pub wit: Option<&'static str>,
}

pub static BUILTINS: [Builtin; 3] = [
    Builtin { name: "builtin:agent", code: include_bytes!("../../components/agent.wasm"), wit: None },
    Builtin {
        name: "builtin:files",
        code: include_bytes!("../../components/files.wasm"),
        wit: Some(include_str!("../../components/files.wit")),
    },
    Builtin {
        name: "builtin:fetch",
        code: include_bytes!("../../components/fetch.wasm"),
        wit: Some(include_str!("../../components/fetch.wit")),
    },
];

pub fn name_of(digest: &verbatim_format::Digest) -> Option<&'static str> {
    BUILTINS.iter().find(|builtin| verbatim_format::Digest::of(builtin.code) == *digest).map(|builtin| builtin.name)
}
