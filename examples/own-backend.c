/* SPDX-License-Identifier: MIT */
/* A cache over a device of your own, which here only prints. It needs nothing but the core. */
#include <pindown/pindown.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int pin(void *ctx, const struct pindown_request *req, void **handle)
{
    int *const pins = (int *)ctx;
    printf("pin %d: %zu bytes\n", ++*pins, req->len);
    *handle = req->addr; /* a real device gives its key or region here */
    return 0;
}

static int unpin(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    puts("unpin");
    return 0;
}

static void check(int error)
{
    if (error) {
        fprintf(stderr, "own-backend: %s\n", pindown_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    struct pindown_backend backend;
    memset(&backend, 0, sizeof backend);
    backend.size = sizeof backend;
    backend.pin = pin;
    backend.unpin = unpin;
    int pins = 0;
    struct pindown_cache *cache;
    check(pindown_open(&backend, &pins, NULL, &cache));

    /* So large that free() returns it to the kernel. The next often has the same address. */
    const size_t size = (size_t)40 << 20;
    for (int buffers = 0; buffers < 2; buffers++) {
        char *const buffer = (char *)calloc(1, size);
        for (int uses = 0; uses < 3; uses++) {
            struct pindown_ref *ref;
            check(pindown_get(cache, buffer, 65536, PINDOWN_LOCAL_WRITE, &ref));
            /* The device would now use ref->handle. */
            pindown_put(ref);
        }
        free(buffer);
    }

    struct pindown_stats stats;
    stats.size = sizeof stats;
    check(pindown_stats(cache, &stats));
    printf("%d hits, %d misses\n", (int)stats.hits, (int)stats.misses);
    check(pindown_close(cache));
    return EXIT_SUCCESS;
}
