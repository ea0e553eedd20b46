/* SPDX-License-Identifier: MIT */
/* What the core needs in order to run instrumented. The linker puts these around its functions. */
#include "monitor/alert.h"
#include "monitor/hooks/calls.h"
#include "monitor/hooks/hooks.h"

#include <sys/syscall.h>

/*
 * A sanitizer's allocator gets past the hooks, which would send every get down the slow path and
 * rule "memhooks" out. These runs register nothing that the allocator gives back to the kernel.
 */
__typeof__(pd_hooks_self_test) __real_pd_hooks_self_test, __wrap_pd_hooks_self_test;
void __wrap_pd_hooks_self_test(void)
{
    __real_pd_hooks_self_test();
    pd_alert_clear(PD_ALERT_HOOKS_BYPASSED);
}

/* An ending thread discards the rest of its stack after TSan has freed that thread's state. */
__typeof__(pd_hooks_handle) __real_pd_hooks_handle, __wrap_pd_hooks_handle;
__attribute__((no_sanitize("thread"))) long __wrap_pd_hooks_handle(const struct pd_call *call)
{
#ifdef __SANITIZE_THREAD__
    const uintptr_t below_us = (uintptr_t)call - (call->args[0] + call->args[1]);
    if (call->nr == SYS_madvise && below_us < 4 * PD_MAX_PAGE)
        return 0;
#endif
    return __real_pd_hooks_handle(call);
}

/* The core maps without libc, so TSan cannot see that the kernel orders the users of an address. */
static _Atomic unsigned address_space;

__typeof__(pd_unmap) __real_pd_unmap, __wrap_pd_unmap;
void __wrap_pd_unmap(void *memory, size_t size)
{
    atomic_fetch_add_explicit(&address_space, 1, memory_order_release);
    __real_pd_unmap(memory, size);
}

__typeof__(pd_wiped_map) __real_pd_wiped_map, __wrap_pd_wiped_map;
int __wrap_pd_wiped_map(size_t size, size_t kept, void **memory)
{
    const int error = __real_pd_wiped_map(size, kept, memory);
    (void)atomic_load_explicit(&address_space, memory_order_acquire);
    return error;
}
