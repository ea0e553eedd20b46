# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# Sets source and build, and moves into a scratch folder.
set -euo pipefail
# shellcheck disable=SC2034 # for the scripts that read this one
source=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../..") build=$(realpath "$1") CC=${CC:-cc}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset "${!PINDOWN_@}" MAKEFLAGS

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

need() {
    for program; do
        command -v "$program" >/dev/null || { echo "skipped: $program is not installed"; exit 77; }
    done
}

# Shows the output only of a command that fails.
quietly() {
    "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log"; fail "$*"; }
}

# own-backend uses two buffers three times each.
runs_own_backend() {
    quietly "$@"
    grep -qx '4 hits, 2 misses' "$scratch/log" || { cat "$scratch/log"; fail "$* did not cache"; }
    echo "ok: $*"
}

runs_copy() {
    head -c 3000000 /dev/urandom >original
    rm -f copied
    quietly "$@" original copied
    cmp original copied
    echo "ok: $*"
}
