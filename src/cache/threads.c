/* SPDX-License-Identifier: MIT */
#include "cache/threads.h"

#include <errno.h>
#include <pthread.h>

#include "cache/scan.h"
#include "monitor/monitor.h"
#include "os/board.h"
#include "os/lock.h"
#include "os/process.h"

/* For the records, and for the blocks by which their rings grow. */
#define ZONE_SIZE ((size_t)256 << 20)
enum { STORES_DRAIN_US = 10000 };

struct records {
    struct pd_lock lock; /* guards the next two; only the board's lock is taken under it */
    struct pd_thread *idle;
    union pd_board_block *next_row;
    struct pd_thread *_Atomic all;
    _Atomic uint32_t in_use;
};
static PD_WIPED(the_records, struct records);

static struct pd_ref no_slots[2];
_Thread_local struct pd_self pd_self PD_FAST_TLS = {no_slots, NULL, NULL};

static struct pd_zone zone;
static pthread_key_t exit_key;
static bool have_key;
static atomic_bool all_fence; /* no reference is being taken without a fence */

static struct records *records(void)
{
    return pd_wiped(&the_records);
}

static void retire(void *record)
{
    struct pd_thread *const thread = record;
    pd_self.thread = NULL;
    pd_self.cursor = no_slots;
    if (!pd_thread_is_usable(thread))
        return;
    pd_block_leave(thread->ring.current);
    pd_lock(&records()->lock);
    thread->next_idle = records()->idle;
    records()->idle = thread;
    pd_unlock(&records()->lock);
    atomic_fetch_sub(&records()->in_use, 1);
}

int pd_threads_init(void)
{
    int error = pd_zone_reserve(&zone, ZONE_SIZE);
    if (!error && !have_key && pthread_key_create(&exit_key, retire) != 0)
        error = pindown_fail(-ENOMEM, "the process has no thread-specific key left");
    have_key |= !error;
    return error;
}

static struct pd_thread *take_record(struct records *all)
{
    struct pd_thread *thread = all->idle;
    if (thread) {
        all->idle = thread->next_idle;
        return thread;
    }
    if (!all->next_row)
        all->next_row = pd_board_take();
    if (all->next_row && (thread = pd_zone_take(&zone, sizeof *thread))) {
        thread->hits = all->next_row->row;
        all->next_row = NULL;
        pd_ring_init(&thread->ring, &thread->first, &zone);
        thread->next = atomic_load(&all->all);
        atomic_store(&all->all, thread);
    }
    return thread;
}

struct pd_thread *pd_thread_make_record(void)
{
    pd_lock(&records()->lock);
    struct pd_thread *const thread = take_record(records());
    pd_unlock(&records()->lock);
    if (!thread)
        return NULL;
    /* Paired with pd_threads_alone(): if a reaper skips its barrier, we see its entries dead. */
    atomic_fetch_add(&records()->in_use, 1);
    pd_block_enter(thread->ring.current);
    pd_self.thread = thread;
    pd_self.hits = thread->hits;
    pd_self.cursor = thread->ring.current->slots;
    if (pthread_setspecific(exit_key, thread) == 0)
        return thread;
    retire(thread);
    return NULL;
}

uint64_t pd_thread_serial(void)
{
    static _Atomic uint64_t last;
    static _Thread_local uint64_t own PD_FAST_TLS;
    if (!own)
        own = atomic_fetch_add(&last, 1) + 1;
    return own;
}

const struct pd_thread *pd_threads_all(void)
{
    return atomic_load(&records()->all);
}

uint64_t pd_threads_hits(uint32_t owner)
{
    uint64_t sum = 0;
    for (const struct pd_thread *thread = pd_threads_all(); thread; thread = thread->next) {
        /* It is NULL if a signal handler has forked during the walk, and this is the child. */
        const _Atomic uint64_t *const hits = thread->hits;
        sum += hits ? atomic_load_explicit(&hits[owner], memory_order_relaxed) : 0;
    }
    return sum;
}

void pd_threads_choose_barrier(void)
{
    if (pd_barrier_everywhere())
        return;
    pd_monitor_demand_fences();
    /* No get can be running if no cache has ever been opened. */
    if (!atomic_load(&zone.base))
        atomic_store(&all_fence, true);
}

bool pd_threads_alone(void)
{
    return atomic_load(&records()->in_use) == pd_thread_is_usable(pd_self.thread);
}

void pd_threads_barrier(void)
{
    if (atomic_load(&all_fence) || pd_barrier_everywhere())
        return;
    /*
     * membarrier() was allowed at the open, and is refused now. From here on every get fences. A
     * get that has begun cannot be made to, so wait far longer than any CPU keeps its store
     * buffered.
     */
    pd_monitor_demand_fences();
    pd_sleep_us(STORES_DRAIN_US);
    atomic_store(&all_fence, true);
}
