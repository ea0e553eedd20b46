/* SPDX-License-Identifier: MIT */
/* A mutex for which zero bytes mean unlocked, so that a forked child finds it free. */
#ifndef PD_OS_LOCK_H
#define PD_OS_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { PD_UNLOCKED, PD_LOCKED, PD_CONTENDED };

struct pd_lock {
    _Atomic uint32_t word;
};

void pd_lock_contended(struct pd_lock *lock);
/* Sleeps while *word is value. It may return early. */
void pd_futex_wait(_Atomic uint32_t *word, uint32_t value);
void pd_futex_wait_ms(_Atomic uint32_t *word, uint32_t value, int64_t most);
void pd_futex_wake(_Atomic uint32_t *word, int count);
/* One turn of a loop that waits for another thread. Later rounds sleep, whatever the priorities. */
void pd_back_off(unsigned round);
/* Rounds, about a second's worth, after which a signal handler is taken to have left a hook. */
enum { PD_HOOK_PATIENCE = 10000 };
void pd_sleep_us(long us);

static inline bool pd_try_lock(struct pd_lock *lock)
{
    uint32_t expected = PD_UNLOCKED;
    return atomic_compare_exchange_strong(&lock->word, &expected, PD_LOCKED);
}

/* For a thread that may have interrupted the holder. It gives up after about ten milliseconds. */
static inline bool pd_try_lock_briefly(struct pd_lock *lock)
{
    enum { ROUNDS = 100 };
    for (unsigned round = 0; !pd_try_lock(lock); round++) {
        if (round == ROUNDS)
            return false;
        pd_back_off(round);
    }
    return true;
}

static inline void pd_lock(struct pd_lock *lock)
{
    if (!pd_try_lock(lock))
        pd_lock_contended(lock);
}

static inline void pd_unlock(struct pd_lock *lock)
{
    if (atomic_exchange(&lock->word, PD_UNLOCKED) == PD_CONTENDED)
        pd_futex_wake(&lock->word, 1);
}

/* Around work that calls the program's code, and that must not be left half done. */
static inline int pd_hold_cancel(void)
{
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void pd_allow_cancel(int before)
{
    pthread_setcancelstate(before, NULL);
}

#endif
