# shellcheck shell=bash
# Source this file. Each `need_` function installs one outside tool under $VERBATIM_TOOLS, unless it is there.

VERBATIM_TOOLS=${VERBATIM_TOOLS:-$HOME/.cache/verbatim-tools}
export VERBATIM_TOOLS

# locked NAME COMMAND...: runs the command while no other script installs or uses NAME.
locked() {
    mkdir -p "$VERBATIM_TOOLS"
    (flock 9 && "${@:2}") 9>"$VERBATIM_TOOLS/$1.lock"
}

# need_conda NAME FILE PACKAGE...: a conda-forge environment in $VERBATIM_TOOLS/NAME, which is complete once it has FILE.
need_conda() {
    locked "$1" install_conda "$VERBATIM_TOOLS/$1" "${@:2}"
}

install_conda() {
    [ -e "$1/$2" ] && return
    if ! command -v micromamba >/dev/null; then
        echo "Cannot install ${*:3}: micromamba is not on PATH. Install micromamba and run this again." >&2
        return 1
    fi
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:3}" >&2
}

# The Rust that builds the committed components, in $VERBATIM_TOOLS/wasm-rust. Another version gives other bytes.
need_wasm_rust() {
    local version=1.96.0
    need_conda wasm-rust lib/rustlib/wasm32-unknown-unknown \
        "rust=$version" "rust-std-wasm32-unknown-unknown=$version" || return
    if [[ $("$VERBATIM_TOOLS/wasm-rust/bin/rustc" --version) != "rustc $version "* ]]; then
        echo "$VERBATIM_TOOLS/wasm-rust is not Rust $version. Remove that folder and run this again." >&2
        return 1
    fi
}

# need_python PIP-ARGUMENT...: packages in the virtual environment $VERBATIM_TOOLS/venv.
need_python() {
    need_venv venv "$@"
}

# need_venv NAME PIP-ARGUMENT...: packages in the virtual environment $VERBATIM_TOOLS/NAME.
need_venv() {
    locked "$1" install_python "$VERBATIM_TOOLS/$1" "${@:2}"
}

install_python() {
    [ -x "$1/bin/pip" ] || python3 -m venv "$1" || return
    "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}" >&2
}

# need_node NAME PACKAGE@VERSION...: packages in $VERBATIM_TOOLS/NAME/node_modules.
need_node() {
    locked "$1" install_node "$VERBATIM_TOOLS/$1" "${@:2}"
}

install_node() {
    [ "$(cat "$1/installed" 2>/dev/null)" = "${*:2}" ] && return
    mkdir -p "$1"
    npm install --prefix "$1" --save-exact --no-audit --no-fund --loglevel=error "${@:2}" >&2 || return
    echo "${*:2}" >"$1/installed"
}

# need_debian PACKAGE...: installs those that are missing.
need_debian() {
    dpkg -s "$@" >/dev/null 2>&1 || locked debian install_debian "$@"
}

install_debian() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet=2 >&2 || return
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet=2 --no-install-recommends "$@" >&2
}

# need_debian_files PACKAGE: the package's files in $VERBATIM_TOOLS/PACKAGE. It is not installed, so it starts no service.
need_debian_files() {
    [ -d "$VERBATIM_TOOLS/$1" ] || locked debian unpack_debian "$1" "$VERBATIM_TOOLS/$1"
}

unpack_debian() {
    [ -d "$2" ] && return
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet=2 >&2 || return
    rm -rf "$2.part" && mkdir "$2.part" || return
    (cd "$2.part" && apt-get download --quiet=2 "$1" >&2 && dpkg --extract ./*.deb . && rm ./*.deb) || return
    mv "$2.part" "$2"
}

# The stock tools for JavaScript components, in $VERBATIM_TOOLS/jco/node_modules.
need_jco() {
    need_node jco @bytecodealliance/jco@1.42.0 @bytecodealliance/componentize-js@0.23.0
}

# need_frameworks REQUIREMENTS PIP-ARGUMENT...: Python, Node.js and these packages in $VERBATIM_TOOLS/frameworks. Unlike
# a virtual environment, it also runs where the tests mount it. Node.js reads proxy variables only in recent versions.
need_frameworks() {
    need_conda frameworks bin/node python=3.13 pip nodejs=24.16.0 || return
    locked frameworks "$VERBATIM_TOOLS/frameworks/bin/python" -m pip install --quiet --disable-pip-version-check \
        --root-user-action ignore --requirement "$@" >&2
}

# What .ci/lint needs beyond tests/interop/install.sh. Call it from the root of the checkout.
need_linters() {
    need_node lint eslint@10.17.0 @eslint/js@10.0.1 globals@17.15.1 typescript@7.1.2 @types/node@20.19.43
    need_conda shellcheck bin/shellcheck shellcheck=0.11.0
    need_python --requirement <(grep '^pyte' benches/requirements.txt) --constraint tests/interop/constraints.txt
}
