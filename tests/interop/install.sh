#!/usr/bin/env bash
# Installs the outside programs that the tests in this folder use, under $VERBATIM_TOOLS.
set -euo pipefail
cd "$(dirname "$0")"
. ../../.ci/tools.sh

need_python --requirement requirements.txt --requirement ../../contrib/requirements.txt --constraint constraints.txt

need_conda llama bin/llama-server 'llama.cpp=9222=cpu*'
if [ ! -e "$VERBATIM_TOOLS/smol.gguf" ]; then
    "$VERBATIM_TOOLS/venv/bin/python" to_gguf.py "$VERBATIM_TOOLS/smol.part"
    mv "$VERBATIM_TOOLS/smol.part" "$VERBATIM_TOOLS/smol.gguf"
fi
need_node agents @anthropic-ai/claude-code@2.1.358 @anthropic-ai/sdk@1.25.0

need_debian curl strace
need_debian golang-go golang-golang-x-mod-dev
# The witness needs a newer Python than the other packages do.
need_conda witness bin/pip python=3.12 pip
locked witness "$VERBATIM_TOOLS/witness/bin/pip" install --quiet --disable-pip-version-check --root-user-action ignore \
    aics-witness==0.1.0 aics-tlog==0.2.1 cryptography==51.0.1 cffi==2.1.1 pycparser==3.12 >&2

need_conda seaweedfs bin/weed seaweedfs=4.18
need_conda kubernetes bin/kube-apiserver kubernetes-server=1.34.3 etcd=3.4.16
command -v chromium >/dev/null || need_debian chromium
need_debian iproute2 bubblewrap
need_debian openssl
need_debian_files docker-registry
need_node codex @openai/codex@0.177.3
need_node gemini @google/gemini-cli@0.72.0
need_node opencode opencode-ai@1.19.5
need_conda aider bin/pip python=3.12 pip
locked aider "$VERBATIM_TOOLS/aider/bin/pip" install --quiet --disable-pip-version-check --root-user-action ignore \
    aider-chat==0.86.2 >&2
need_frameworks requirements-frameworks.txt --constraint constraints-frameworks.txt
need_node vercel ai@7.1.5 @ai-sdk/anthropic@4.0.119 @ai-sdk/openai@4.0.133 zod@4.6.7
need_jco
need_wasm_rust
