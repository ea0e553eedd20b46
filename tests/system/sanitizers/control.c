/* SPDX-License-Identifier: MIT */
/*
 * Tests that the library is really instrumented: each case is a misuse that only shows inside it,
 * and must be reported.
 */
#include "support/harness.h"
#include "support/pinned.h"

#include <pthread.h>
#include <stdlib.h>

static struct pindown_ref *take(void)
{
    static char bytes[8];
    struct pindown_ref *ref;
    CHECK_OK(pindown_get(pinned_open(PINDOWN_MONITOR_MANUAL)->cache, bytes, sizeof bytes, 0, &ref));
    return ref;
}

TEST(address)
{
    size_t *const lengths = malloc(sizeof *lengths);
    pindown_ref_range(take(), NULL, lengths + 1);
    free(lengths);
}

TEST(undefined)
{
    size_t lengths[2];
    pindown_ref_range(take(), NULL, (size_t *)((uintptr_t)lengths + 1));
}

static void *tell_length(void *ref)
{
    static size_t len;
    pindown_ref_range(ref, NULL, &len);
    return NULL;
}

TEST(thread)
{
    struct pindown_ref *const ref = take();
    pthread_t other;
    CHECK_EQ(pthread_create(&other, NULL, tell_length, ref), 0);
    tell_length(ref);
    pthread_join(other, NULL);
}
