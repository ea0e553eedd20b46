/* SPDX-License-Identifier: MIT */
/*
 * Misuse that shows only in pindown-fabric's own code, as it stores the new endpoint. No libc
 * function makes that store, so a report proves that the library is instrumented.
 */
#include "fabric/pair.h"

#include <stdlib.h>

static void *open_into(void *fabric)
{
    const struct pindown_fabric_options options = {.size = sizeof options, .listen = "127.0.0.1:0"};
    CHECK_OK(pindown_fabric_open(&options, fabric));
    return NULL;
}

TEST(address)
{
    void **const outputs = malloc(sizeof *outputs);
    open_into(outputs + 1);
    free(outputs);
}

TEST(undefined)
{
    void *outputs[2];
    open_into((char *)outputs + 1);
}

TEST(thread)
{
    static struct pindown_fabric *fabric;
    pthread_t other;
    CHECK_EQ(pthread_create(&other, NULL, open_into, &fabric), 0);
    open_into(&fabric);
    pthread_join(other, NULL);
}
