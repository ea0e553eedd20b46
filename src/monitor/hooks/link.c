/* SPDX-License-Identifier: MIT */
#include "monitor/hooks/link.h"

#include <link.h>
#include <string.h>

#include "monitor/hooks/hooks.h"

#define NOTE_NAME "pindown"
enum { NOTE_TYPE = 1 };

struct pd_hooks pd_hooks;
PD_WIPED(pd_hook_mode_, struct pd_hook_mode);
__attribute__((used)) struct pd_hook_link pd_own_link;

/* The note's value is the distance from itself to the link. */
__asm__(".pushsection .note.pindown, \"a\", %note\n"
        ".balign 4\n"
        ".long 8, 4, 1\n"
        ".asciz \"" NOTE_NAME "\"\n"
        ".long pd_own_link - .\n"
        ".popsection\n");

struct pd_hook_link *pd_link_in_notes(uintptr_t at, size_t size)
{
    for (const uintptr_t end = at + size; at + sizeof(ElfW(Nhdr)) <= end;) {
        const ElfW(Nhdr) *const note = (const void *)at;
        const uintptr_t name = at + sizeof *note;
        const uintptr_t value = pd_round_out(name, note->n_namesz, 3).end;
        at = pd_round_out(value, note->n_descsz, 3).end;
        if (at <= end && note->n_type == NOTE_TYPE && note->n_namesz == sizeof NOTE_NAME &&
            memcmp((const void *)name, NOTE_NAME, sizeof NOTE_NAME) == 0)
            return (struct pd_hook_link *)((intptr_t)value + *(const int32_t *)value);
    }
    return NULL;
}

uint32_t pd_call_bit(long nr)
{
    static const long hooked[] = {PD_HOOKED_CALLS};
    for (size_t i = 0; i < sizeof hooked / sizeof *hooked; i++)
        if (hooked[i] == nr)
            return 1U << i;
    return 0;
}

void pd_hooks_set_active(bool active)
{
    atomic_store(&pd_hook_mode()->active, active);
}

bool pd_hooks_libc_is_writable(void)
{
    return atomic_load(&atomic_load(&pd_hooks.link)->text_writable);
}
