# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# Sets source, build and version, and moves into a scratch folder.
set -euo pipefail
# shellcheck disable=SC2034 # for the scripts that read this one
source=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../..") build=$(realpath "$1") CC=${CC:-cc}
# shellcheck disable=SC2034
version=$(sed -n 's/^#define PINDOWN_VERSION "\(.*\)"/\1/p' "$source/include/pindown/pindown.h")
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

# Writes NAME.abi for each library, and sets compare to the command that compares two such files.
describe_libraries() {
    need abidw abidiff readelf
    if [[ $(uname -m) != x86_64 ]] || ! grep -q 'debug_info' <(readelf -S "$build"/lib*/libpindown.so); then
        echo "skipped: the record is of x86-64, and comparing needs debug information"
        exit 77
    fi
    "$source/abi/describe" "$build" .
    # shellcheck disable=SC2034
    compare=(abidiff --suppressions "$source/abi/foreign-types")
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
