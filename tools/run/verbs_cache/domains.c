/* SPDX-License-Identifier: MIT */
/* A hash table from protection domains to caches, which a registration reads without a lock. */
#include "domains.h"

#include "setup.h"

#include <pindown/verbs.h>

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { BUCKET_BITS = 8, BUCKETS = 1 << BUCKET_BITS };

/* A slot is never freed, only used again, so a reader may stand on any. */
struct slot {
    /* NULL while it is free or hidden. A store of it publishes the fields below. */
    struct ibv_pd *_Atomic pd;
    const struct ibv_context *context;
    struct pindown_cache *cache;
    bool relaxed;
    /* A hidden slot belongs to one call of domains_end(), and no lookup finds it. */
    const void *_Atomic hidden_by; /* an address in that call's frame; NULL if it is not hidden */
    struct ibv_pd *hidden;         /* what "pd" was */
    struct slot *next;
};

static struct slot *_Atomic buckets[BUCKETS];
/* Held to change a slot, and by domains_trim(), so that no cache is closed under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* It declares "slot". */
#define FOR_EACH_SLOT()                                                                            \
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)                                            \
        for (struct slot *slot = buckets[bucket]; slot; slot = slot->next)

static void unlock_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(NULL, NULL, unlock_in_child);
}

static struct slot *_Atomic *bucket_of(const struct ibv_pd *pd)
{
    return &buckets[(uint64_t)(uintptr_t)pd * 0x9e3779b97f4a7c15U >> (64 - BUCKET_BITS)];
}

static struct slot *find(const struct ibv_pd *pd, bool relaxed)
{
    struct slot *slot = *bucket_of(pd);
    while (slot && !(slot->pd == pd && slot->relaxed == relaxed))
        slot = slot->next;
    return slot;
}

static void pass_on(void *unused, enum pindown_log_level level, const char *message)
{
    (void)unused, (void)level;
    setup_warn("%s", message);
}

/* The backend is loaded only now, so that it finds the libibverbs that the program has chosen. */
static int open_cache(struct ibv_pd *pd, bool relaxed, struct pindown_cache **cache)
{
    void *const backend = dlopen(VERBS_BACKEND, RTLD_NOW);
    __typeof__(&pindown_verbs_open) const open_verbs =
        backend ? dlsym(backend, "pindown_verbs_open") : NULL;
    if (!open_verbs)
        return pindown_fail(-ENOENT, "%s", dlerror());
    /* With the caches above switched off, shared pools would otherwise be cached by nobody. */
    const bool all_shared = setup_get()->mode == CACHE_REMOTE && !getenv("PINDOWN_SHARED");
    const struct pindown_options options = {
        .size = sizeof options, .log = pass_on, .shared = all_shared ? PINDOWN_SHARED_CHECK : 0};
    const struct pindown_verbs_options verbs = {sizeof verbs,
                                                relaxed ? PINDOWN_VERBS_RELAXED_ORDERING : 0};
    struct pindown_cache *opened;
    struct pindown_monitor_info info = {.size = sizeof info};
    const int error = open_verbs(pd, &verbs, &options, &opened);
    if (error)
        return error;
    if (pindown_describe(opened, &info) == 0 && info.monitor != PINDOWN_MONITOR_MANUAL) {
        *cache = opened;
        return 0;
    }
    pindown_close(opened);
    return pindown_fail(-EINVAL, "PINDOWN_MONITOR is manual, and nobody would report releases");
}

static bool add(struct ibv_pd *pd, bool relaxed, struct pindown_cache *cache)
{
    struct slot *slot = *bucket_of(pd);
    while (slot && (slot->pd || slot->hidden_by))
        slot = slot->next;
    if (!slot && (slot = calloc(1, sizeof *slot))) {
        slot->next = *bucket_of(pd);
        *bucket_of(pd) = slot;
    }
    if (!slot)
        return false;
    slot->context = pd->context;
    slot->cache = cache;
    slot->relaxed = relaxed;
    slot->pd = pd;
    return true;
}

/* The open needs the loader's lock, so it runs without ours: a constructor may be registering. */
__attribute__((noinline)) static struct pindown_cache *first_use(struct ibv_pd *pd, bool relaxed)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    struct pindown_cache *cache = NULL;
    const int error = open_cache(pd, relaxed, &cache);
    if (error && !atomic_flag_test_and_set(&warned))
        setup_warn("a protection domain has no cache: %s", pindown_last_error());
    if (error == -ENOMEM) /* there may be room at the next registration */
        return NULL;
    pthread_mutex_lock(&lock);
    const struct slot *const other = find(pd, relaxed);
    const bool added = !other && add(pd, relaxed, cache);
    pthread_mutex_unlock(&lock);
    if (added)
        return cache;
    pindown_close(cache);
    return other ? other->cache : NULL;
}

struct pindown_cache *domains_cache(struct ibv_pd *pd, bool relaxed)
{
    const struct slot *const slot = find(pd, relaxed);
    return slot ? slot->cache : first_use(pd, relaxed);
}

static uint64_t unpins_of(struct pindown_cache *cache)
{
    struct pindown_stats stats = {.size = sizeof stats};
    pindown_stats(cache, &stats);
    return stats.unpins;
}

bool domains_trim(void)
{
    bool freed = false;
    pthread_mutex_lock(&lock);
    FOR_EACH_SLOT () {
        if (!slot->pd || !slot->cache)
            continue;
        const uint64_t before = unpins_of(slot->cache);
        pindown_trim(slot->cache);
        freed |= unpins_of(slot->cache) != before;
    }
    pthread_mutex_unlock(&lock);
    return freed;
}

static void hide(const void *object, const void *call)
{
    pthread_mutex_lock(&lock);
    FOR_EACH_SLOT () {
        if (slot->pd && (slot->pd == object || slot->context == object)) {
            slot->hidden_by = call;
            slot->hidden = atomic_exchange(&slot->pd, NULL);
        }
    }
    pthread_mutex_unlock(&lock);
}

/*
 * The slots are hidden first, since another thread can be given the same address for a new domain
 * as soon as this one is gone. The lock is not held after that: end() may wait for the loader's, or
 * be cancelled. A cache that the program has left regions in cannot be closed, but then has no idle
 * region that anything would deregister later.
 */
int domains_end(void *object, int (*end)(void *object))
{
    bool keeps_context = false;
    const void *const call = &keeps_context;
    hide(object, call);
    FOR_EACH_SLOT () {
        const int error = slot->hidden_by == call && slot->cache ? pindown_trim(slot->cache) : 0;
        /* A removed device refuses to deregister, and the retry needs the context. */
        keeps_context |= error && error != -ECHILD && slot->context == object;
    }
    const int result = keeps_context ? 0 : end(object), error = errno;
    FOR_EACH_SLOT () {
        if (slot->hidden_by != call)
            continue;
        if (result == 0)
            pindown_close(slot->cache);
        pthread_mutex_lock(&lock);
        slot->pd = result == 0 ? NULL : slot->hidden;
        slot->hidden_by = NULL;
        pthread_mutex_unlock(&lock);
    }
    errno = error;
    return result;
}
