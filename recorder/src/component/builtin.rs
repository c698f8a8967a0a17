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

/// The digests of built-in components in earlier releases, whose journals still hold them.
const EARLIER: [(&str, &str); 1] =
    [("builtin:files", "8c13ec2f12b36154c2bcd68886e20e2e40306fe111e1931a16ab967982293d28")];

/// Returns the name of the built-in component whose code has this digest, in this release or an earlier one.
pub fn name_of(digest: &verbatim_format::Digest) -> Option<&'static str> {
    let current = BUILTINS.iter().find(|builtin| verbatim_format::Digest::of(builtin.code) == *digest);
    let earlier = || EARLIER.iter().find(|(_, known)| *known == digest.to_string()).map(|(name, _)| *name);
    current.map(|builtin| builtin.name).or_else(earlier)
}
