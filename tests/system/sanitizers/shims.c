/* SPDX-License-Identifier: MIT */
/* Provides the wrappers that the linker puts around core functions in a build with a sanitizer. */
#include "cache/invariants.h"
#include "monitor/alert.h"
#include "monitor/hooks/calls.h"
#include "monitor/hooks/hooks.h"

#include <sys/syscall.h>

/*
 * A sanitizer's allocator bypasses the hooks. The alert for that would send every get down the slow
 * path, and make "memhooks" unavailable. It is safe to clear, since these runs register no memory
 * that the allocator gives back to the kernel.
 */
__typeof__(pd_hooks_self_test) __real_pd_hooks_self_test, __wrap_pd_hooks_self_test;
void __wrap_pd_hooks_self_test(void)
{
    __real_pd_hooks_self_test();
    pd_alert_clear(PD_ALERT_HOOKS_BYPASSED);
}

/*
 * An exiting thread discards the rest of its stack after TSan has freed that thread's state, so no
 * instrumented code may run for that call.
 */
__typeof__(pd_hooks_handle) __real_pd_hooks_handle, __wrap_pd_hooks_handle;
__attribute__((no_sanitize("thread"))) long __wrap_pd_hooks_handle(const struct pd_call *call)
{
#ifdef __SANITIZE_THREAD__
    const uintptr_t below_this_frame = (uintptr_t)call - (call->args[0] + call->args[1]);
    if (call->nr == SYS_madvise && below_this_frame < 4 * PD_MAX_PAGE)
        return 0;
#endif
    return __real_pd_hooks_handle(call);
}

/*
 * The core maps memory without libc, so TSan cannot see that an unmap happens before the next map
 * of the same address. A release and an acquire of this counter tell it so.
 */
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

/*
 * Only the kernel orders the checker's reads before the event thread's next writes, so TSan cannot
 * see that either. The event thread changes the alerts before it writes anything else.
 */
__typeof__(pd_check_invariants) __real_pd_check_invariants, __wrap_pd_check_invariants;
const char *__wrap_pd_check_invariants(void)
{
    const char *const broken = __real_pd_check_invariants();
    pd_alert_raise(0);
    return broken;
}
