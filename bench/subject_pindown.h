/* SPDX-License-Identifier: MIT */
/* pindown, with the monitor that PINDOWN_MONITOR names, and limits always in force. */
#include <pindown/pindown.h>

typedef struct pindown_cache subject;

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

/* max_regions 0: more than any row uses. */
static inline subject *subject_open(size_t max_regions)
{
    const struct pindown_backend backend = {
        .size = sizeof backend, .pin = pin_nothing, .unpin = unpin_nothing};
    const struct pindown_options options = {.size = sizeof options,
                                            .max_bytes = (size_t)1 << 40,
                                            .max_regions = max_regions ? max_regions : 1 << 20};
    subject *cache = NULL;
    if (pindown_open(&backend, NULL, &options, &cache))
        die(pindown_last_error());
    return cache;
}

static inline void subject_close(subject *cache)
{
    if (pindown_close(cache))
        die(pindown_last_error());
}

static inline void subject_use(subject *cache, void *addr, size_t len)
{
    struct pindown_ref *ref;
    if (__builtin_expect(pindown_get(cache, addr, len, PINDOWN_LOCAL_WRITE, &ref), 0))
        die(pindown_last_error());
    pindown_put(ref);
}

static inline void subject_do_nothing(void)
{
    pindown_version();
}
