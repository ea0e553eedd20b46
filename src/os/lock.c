/* SPDX-License-Identifier: MIT */
#include "os/lock.h"

#include <linux/futex.h>
#include <time.h>

#include "os/syscall.h"

/*
 * About ten microseconds of spinning. A cache holds its lock across a membarrier before it unpins,
 * and a waiter that sleeps meanwhile can lose ten times as long in waking up.
 */
enum { SPINS = 20000 };

enum { YIELDS = 16, NAP_US = 50 };

void pd_futex_wait(_Atomic uint32_t *word, uint32_t value)
{
    pd_syscall_sure(SYS_futex, word, FUTEX_WAIT_PRIVATE, value);
}

void pd_futex_wait_ms(_Atomic uint32_t *word, uint32_t value, int64_t most)
{
    const struct timespec timeout = {most / 1000, most % 1000 * 1000000};
    pd_syscall_sure(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &timeout);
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
