/* SPDX-License-Identifier: MIT */
/* A library with a cache of its own, as a transfer engine may have. It needs only release 1.0. */
#include <pindown/pindown.h>

int neighbour_open(void);
int neighbour_hits(const void *addr, int len);

static struct pindown_cache *cache;
static int pins;

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx;
    *handle = req->addr;
    pins++;
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    return 0;
}

int neighbour_open(void)
{
    const struct pindown_backend backend = {.size = sizeof backend, .pin = pin, .unpin = unpin};
    const struct pindown_options options = {.size = sizeof options,
                                            .flags = PINDOWN_OPTION_CACHE_FIRST_USE};
    return pindown_open(&backend, NULL, &options, &cache);
}

/* 1 for a hit, 0 for a miss, or an error. */
int neighbour_hits(const void *addr, int len)
{
    const int before = pins;
    struct pindown_ref *ref = NULL;
    const int error = pindown_get(cache, addr, (size_t)len, 0, &ref);
    pindown_put(ref);
    return error ? error : pins == before;
}
