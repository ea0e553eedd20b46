/* SPDX-License-Identifier: MIT */
#include "os/wiped.h"

/* The linker defines these two for any section whose name is an identifier. */
extern struct pd_wiped __start_pindown_wiped[] __attribute__((visibility("hidden")));
extern struct pd_wiped __stop_pindown_wiped[] __attribute__((visibility("hidden")));

static size_t room_for(const struct pd_wiped *wiped)
{
    return pd_round_out(0, wiped->size, PD_LINE - 1).end;
}

int pd_wiped_init(void)
{
    static void *_Atomic mapping;
    struct pd_wiped *const first = __start_pindown_wiped, *const end = __stop_pindown_wiped;
    size_t size = 0;
    for (const struct pd_wiped *wiped = first; wiped < end; wiped++)
        size += room_for(wiped);
    const int error = pd_wiped_once(&mapping, size);
    if (error)
        return error;
    /* The first store wins, since another thread may be using that state already. */
    char *next = atomic_load(&mapping);
    for (struct pd_wiped *wiped = first; wiped < end; next += room_for(wiped++))
        atomic_compare_exchange_strong(&wiped->memory, &(void *){NULL}, next);
    return 0;
}
