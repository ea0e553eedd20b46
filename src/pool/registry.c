/* SPDX-License-Identifier: MIT */
#include "registry.h"
#include "slabs.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>

/*
 * Pools take their locks from this array so that the fork handlers touch static data only: a
 * child's heap may have holes where memory was registered, and it must still reach its exec().
 * Nothing is allocated, freed or unmapped under any of these locks. Only the fork handler
 * and the checker hold more than one, and they take list_lock last.
 */
enum { POOL_LOCKS = 16 };
static struct {
    alignas(64) pthread_mutex_t mutex;
} pool_locks[POOL_LOCKS];

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct pd_range_node *listed; /* list_lock */
static atomic_bool any_listed;       /* written under list_lock */
static unsigned generation;          /* written only while a child has one thread */
static atomic_bool handles_fork, may_retry;

static void lock_all(void)
{
    for (size_t i = 0; i < POOL_LOCKS; i++)
        pthread_mutex_lock(&pool_locks[i].mutex);
    pthread_mutex_lock(&list_lock);
}

static void unlock_all(void)
{
    pthread_mutex_unlock(&list_lock);
    for (size_t i = 0; i < POOL_LOCKS; i++)
        pthread_mutex_unlock(&pool_locks[i].mutex);
}

static void start_child(void)
{
    generation++;
    listed = NULL;
    atomic_store_explicit(&any_listed, false, memory_order_relaxed);
    unlock_all();
}

static void add_handlers(void)
{
    const bool added = pthread_atfork(lock_all, unlock_all, start_child) == 0;
    atomic_store(added ? &handles_fork : &may_retry, true);
}

static void set_up(void)
{
    /* A child runs this again if it was forked while another thread was in here. */
    if (generation != 0) {
        atomic_store(&handles_fork, true);
        return;
    }
    for (size_t i = 0; i < POOL_LOCKS; i++)
        pthread_mutex_init(&pool_locks[i].mutex, NULL);
    add_handlers();
}

bool pd_pool_add_fork_handlers(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);
    if (atomic_exchange(&may_retry, false))
        add_handlers();
    return handles_fork;
}

pthread_mutex_t *pd_registry_pool_lock(void)
{
    static atomic_uint next;
    const unsigned turn = atomic_fetch_add_explicit(&next, 1, memory_order_relaxed);
    return pd_pool_add_fork_handlers() ? &pool_locks[turn % POOL_LOCKS].mutex : NULL;
}

unsigned pd_registry_generation(void)
{
    return generation;
}

void pd_registry_add(struct pd_slab_listing *listing)
{
    pthread_mutex_lock(&list_lock);
    pd_ranges_insert(&listed, &listing->range);
    atomic_store_explicit(&any_listed, true, memory_order_relaxed);
    pthread_mutex_unlock(&list_lock);
}

void pd_registry_remove(const struct pd_slab_listing *listing)
{
    pthread_mutex_lock(&list_lock);
    pd_ranges_remove(&listed, &listing->range);
    atomic_store_explicit(&any_listed, listed != NULL, memory_order_relaxed);
    pthread_mutex_unlock(&list_lock);
}

#ifdef PINDOWN_TEST_POINTS
const char *pd_registry_inspect(const char *(*check)(const struct pd_range_node *root))
{
    pthread_mutex_lock(&list_lock);
    const char *const broken = check(listed);
    pthread_mutex_unlock(&list_lock);
    return broken;
}
#endif

bool pd_slab_find(uintptr_t start, uintptr_t end, struct pd_slab_extent *extent)
{
    /* Relaxed: whoever asks about a pool's buffer is already ordered after its allocation. */
    if (!atomic_load_explicit(&any_listed, memory_order_relaxed))
        return false;
    pthread_mutex_lock(&list_lock);
    const struct pd_range_node *const range = pd_ranges_find(listed, start, end);
    const bool found = range && range->start <= start && end <= range->end;
    if (found) {
        const uint32_t access = ((const struct pd_slab_listing *)range)->access;
        *extent = (struct pd_slab_extent){range->start, range->end, access};
    }
    pthread_mutex_unlock(&list_lock);
    return found;
}
