/* SPDX-License-Identifier: MIT */
#include "os/wiped.h"

/* The linker defines these two for any section whose name is an identifier. */
extern struct pd_wiped first[] __asm__("__start_pindown_wiped")
    __attribute__((visibility("hidden")));
extern struct pd_wiped end[] __asm__("__stop_pindown_wiped") __attribute__((visibility("hidden")));

static size_t room_for(const struct pd_wiped *wiped)
{
    return pd_round_out(0, wiped->size, PD_LINE - 1).end;
}

int pd_wiped_init(void)
{
    static void *_Atomic mapping;
    size_t size = 0;
    for (const struct pd_wiped *wiped = first; wiped < end; wiped++)
        size += room_for(wiped);
    const int error = pd_wiped_once(&mapping, size);
    if (error)
        return error;
    /* Threads that race here store the same values. */
    char *next = atomic_load(&mapping);
    for (struct pd_wiped *wiped = first; wiped < end; next += room_for(wiped++))
        if (!atomic_load(&wiped->memory))
            atomic_store(&wiped->memory, next);
    return 0;
}
