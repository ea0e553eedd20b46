/* SPDX-License-Identifier: MIT */
#include "os/lock.h"

#include <linux/futex.h>
#include <time.h>

#include "os/syscall.h"

enum { SPINS = 200, YIELDS = 16, NAP_US = 50 };

void pd_futex_wait(_Atomic uint32_t *word, uint32_t value)
{
    pd_syscall_sure(SYS_futex, word, FUTEX_WAIT_PRIVATE, value);
}

void pd_futex_wake(_Atomic uint32_t *word, int count)
{
    pd_syscall_sure(SYS_futex, word, FUTEX_WAKE_PRIVATE, count);
}

void pd_lock_contended(struct pd_lock *lock)
{
    for (int i = 0; i < SPINS; i++) {
        uint32_t seen = atomic_load_explicit(&lock->word, memory_order_relaxed);
        if (seen == PD_UNLOCKED && atomic_compare_exchange_weak(&lock->word, &seen, PD_LOCKED))
            return;
    }
    while (atomic_exchange(&lock->word, PD_CONTENDED) != PD_UNLOCKED)
        pd_futex_wait(&lock->word, PD_CONTENDED);
}

void pd_sleep_us(long us)
{
    struct timespec left = {.tv_nsec = us * 1000};
    while (pd_syscall_sure(SYS_nanosleep, &left, &left) == -EINTR)
        continue;
}

void pd_back_off(unsigned round)
{
    if (round < YIELDS)
        pd_syscall_sure(SYS_sched_yield);
    else
        pd_sleep_us(NAP_US);
}
