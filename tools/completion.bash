# shellcheck shell=bash
# SPDX-License-Identifier: MIT
# Completion for pindown. Commands and options come from --help, so they cannot fall behind it.
_pindown() {
    local current=${COMP_WORDS[COMP_CWORD]} words i
    for ((i = 2; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- ]]; then
            ((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$current")
            return
        fi
    done
    if ((COMP_CWORD == 1)); then
        words="--help --version $("$1" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\).*/\1/p')"
    elif [[ $current == -* ]]; then
        words=$("$1" help "${COMP_WORDS[1]}" 2>/dev/null |
            sed -n 's/^ *\(-., \)\?\(--[a-z][a-z-]*\).*/\2/p' | sort -u)
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _pindown pindown
