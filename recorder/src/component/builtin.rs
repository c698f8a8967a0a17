//! The components inside the binary. `.ci/components` builds them from `builtin/`.

use std::sync::LazyLock;

use verbatim_format::Digest;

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

fn digest_of(name: &str) -> Option<Digest> {
    BUILTINS.iter().find(|builtin| builtin.name == name).map(|builtin| Digest::of(builtin.code))
}

/// Whether the host replaces a file in one step for this code, which it does only for the very code of `builtin:files`.
pub fn gets_replacements(code: Digest) -> bool {
    static FILES: LazyLock<Option<Digest>> = LazyLock::new(|| digest_of("builtin:files"));
    *FILES == Some(code)
}

/// Whether the host always decompresses responses for this code, which it does only for the very code of
/// `builtin:fetch`. Decoders of its own would be stored in every journal that uses it.
pub(crate) fn gets_decoded_responses(code: Digest) -> bool {
    static FETCH: LazyLock<Option<Digest>> = LazyLock::new(|| digest_of("builtin:fetch"));
    *FETCH == Some(code)
}

/// The digests of built-in components in earlier releases, whose journals still hold them.
const EARLIER: [(&str, &str); 3] = [
    ("builtin:agent", "bf7d6f9bcb8069ada96e988c35d3253cef993323d417df2caa04d69a3fe11c5c"),
    ("builtin:fetch", "0dafcb7b9995a742891c22525c77ca9008c7facf36a5cec19d96a788035dd345"),
    ("builtin:files", "8c13ec2f12b36154c2bcd68886e20e2e40306fe111e1931a16ab967982293d28"),
];

/// Returns the name of the built-in component whose code has this digest, in this release or an earlier one.
pub fn name_of(digest: &Digest) -> Option<&'static str> {
    let current = BUILTINS.iter().find(|builtin| Digest::of(builtin.code) == *digest);
    let earlier = || EARLIER.iter().find(|(_, known)| *known == digest.to_string()).map(|(name, _)| *name);
    current.map(|builtin| builtin.name).or_else(earlier)
}
