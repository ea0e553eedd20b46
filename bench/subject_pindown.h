/* SPDX-License-Identifier: MIT */
/* pindown, with the monitor that PINDOWN_MONITOR names, and limits always in force. */
#include <errno.h>

#include <pindown/pindown.h>

typedef struct pindown_cache subject;
typedef struct pindown_ref subject_ref;

static inline int pin_nothing(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx;
    count_pin();
    *handle = req->addr;
    return 0;
}

static inline int unpin_nothing(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    return 0;
}

static inline int identify_as_host(void *ctx, const void *addr, struct pindown_allocation *found)
{
    (void)ctx, (void)addr, (void)found;
    return -ENOENT;
}

static inline subject *open_with(size_t max_regions, bool identifies)
{
    const struct pindown_backend backend = {
        .size = sizeof backend, .pin = pin_nothing, .unpin = unpin_nothing};
    const struct pindown_options options = {.size = sizeof options,
                                            .max_bytes = (size_t)1 << 40,
                                            .max_regions = max_regions ? max_regions : 1 << 20,
                                            .identify = identifies ? identify_as_host : NULL};
    subject *cache = NULL;
    if (pindown_open(&backend, NULL, &options, &cache))
        die(pindown_last_error());
    return cache;
}

/* max_regions 0: more than any row uses. */
static inline subject *subject_open(size_t max_regions)
{
    return open_with(max_regions, false);
}

static inline subject *subject_open_identifying(void)
{
    return open_with(0, true);
}

static inline void subject_close(subject *cache)
{
    if (pindown_close(cache))
        die(pindown_last_error());
}

static inline void subject_get(subject *cache, void *addr, size_t len, subject_ref **ref)
{
    if (__builtin_expect(pindown_get(cache, addr, len, PINDOWN_LOCAL_WRITE, ref), 0))
        die(pindown_last_error());
}

static inline void subject_put(subject *cache, subject_ref *ref)
{
    (void)cache;
    pindown_put(ref);
}

static inline void subject_use_with_flags(subject *cache, void *addr, size_t len)
{
    const struct pindown_request request = {sizeof request, addr, len, PINDOWN_LOCAL_WRITE,
                                            PINDOWN_REQUEST_LOOKUP | PINDOWN_REQUEST_SHARED};
    subject_ref *ref;
    if (__builtin_expect(pindown_get_ex(cache, &request, &ref), 0))
        die(pindown_last_error());
    pindown_put(ref);
}

/* It has more rights than the gets ask for. */
static inline void subject_add_arena(subject *cache, void *addr, size_t len)
{
    const struct pindown_request request = {sizeof request, addr, len,
                                            PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE,
                                            PINDOWN_REQUEST_SHARED};
    struct pindown_arena *arena;
    if (pindown_arena_add(cache, &request, &arena))
        die(pindown_last_error());
}

static inline void subject_use_list(subject *cache, const struct iovec *list)
{
    struct pindown_piece pieces[LIST_LENGTH];
    size_t count = LIST_LENGTH;
    if (pindown_get_list(cache, list, LIST_LENGTH, PINDOWN_LOCAL_WRITE, 0, pieces, &count))
        die(pindown_last_error());
    pindown_put_list(pieces, count);
}

static inline void subject_use_identifying(subject *cache, void *addr, size_t len)
{
    subject_ref *ref;
    subject_get(cache, addr, len, &ref);
    pindown_put(ref);
}

static inline void subject_expect_fast_hits(subject *cache, size_t first_times)
{
    struct pindown_monitor_info info = {.size = sizeof info};
    struct pindown_stats stats = {.size = sizeof stats};
    if (pindown_describe(cache, &info) || pindown_stats(cache, &stats))
        die(pindown_last_error());
    const bool probes =
        info.monitor == PINDOWN_MONITOR_STRICT || info.monitor == PINDOWN_MONITOR_USERFAULTFD;
    if (!probes && stats.slow_hits > first_times + stats.hits / 100)
        die("more than a hundredth of the hits left the fast path");
}

static inline void subject_do_nothing(void)
{
    pindown_version();
}
