# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# Adds to packaging's common.bash: release, which holds 1.0's source/ and build/, and host, the
# address to listen on. The scratch folder is in the current one, since /tmp may not be durable.
# shellcheck disable=SC2034 # for the scripts that read this one
host=${PINDOWN_TEST_ADDR:-127.0.0.1} provider=${PINDOWN_TEST_ADDR:+verbs}
export TMPDIR=$PWD IPATH_NO_BACKTRACE=1 FI_OFI_RXM_MSG_RX_SIZE=128
# shellcheck source=tests/system/packaging/common.bash
. "$(dirname "${BASH_SOURCE[0]}")/../packaging/common.bash"
release=$build/tests/system/released/1.0 provider=${provider:-tcp} server=''
trap '[[ ! $server ]] || kill "$server" 2>/dev/null || true; rm -rf "$scratch"' EXIT

need_release() {
    [[ -e $release/complete ]] || { echo "skipped: release 1.0 is not built; released-build says why"; exit 77; }
}

need_disk() {
    [[ $(stat -fc %T .) != tmpfs ]] || { echo "skipped: the build is on tmpfs, where no write is durable"; exit 77; }
}

# start_server COMMAND...: sets address from the first line that it prints.
start_server() {
    : >server.out
    "$@" >server.out 2>server.err &
    server=$!
    until address=$(grep -om1 "$host:[0-9]*" server.out); do
        kill -0 "$server" 2>/dev/null || { await_server; fail "$1 printed no address"; }
        sleep 0.02
    done
}

await_server() {
    local status=0
    wait "$server" || status=$?
    server=''
    ((status == 0)) || { cat server.out server.err; fail "the server ended with status $status"; }
}

stop_server() {
    kill "$server"
    await_server
}
