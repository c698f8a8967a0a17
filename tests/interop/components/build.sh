#!/usr/bin/env bash
# Builds python.wasm and javascript.wasm into a folder, with the stock tools.
set -euo pipefail
if [ $# -ne 1 ]; then
    echo "usage: $0 OUT_DIR" >&2
    exit 2
fi
mkdir -p "$1"
out=$(cd "$1" && pwd)
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../../..
source "$root/.ci/tools.sh"

need_python --constraint "$here/../requirements.txt" componentize-py
need_jco

# Both tools want the WASI packages beside the world, and they leave files beside the source.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for language in python javascript; do
    cp -R "$here/$language" "$scratch/"
    mkdir -p "$scratch/$language/wit/deps"
    mv "$scratch/$language/world.wit" "$scratch/$language/wit/"
    cp "$root"/recorder/wit/deps/*.wit "$scratch/$language/wit/deps/"
done

cd "$scratch/python"
"$VERBATIM_TOOLS/venv/bin/componentize-py" -d wit -w python componentize app -o "$out/python.wasm"
cd "$scratch/javascript"
"$VERBATIM_TOOLS/jco/node_modules/.bin/jco" componentize app.js --wit wit --out "$out/javascript.wasm"
