//! The components inside the binary. `.ci/components` builds them from `builtin/`.

/// A component that ships inside the binary.
pub struct Builtin {
    /// The name that a spec uses, such as `builtin:files`.
    pub name: &'static str,
    /// Its WebAssembly code.
    pub code: &'static [u8],
    /// The WIT text that describes its functions.
    pub wit: Option<&'static str>,
}

/// Every built-in component. The first is the default harness.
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

/// Returns the name of the built-in component whose code has this digest.
pub fn name_of(digest: &verbatim_format::Digest) -> Option<&'static str> {
    BUILTINS.iter().find(|builtin| verbatim_format::Digest::of(builtin.code) == *digest).map(|builtin| builtin.name)
}
