/* SPDX-License-Identifier: MIT */
#include "claims.h"

#include <pthread.h>
#include <search.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *taken; /* a tree of tsearch() */

/* A child holds none of its parent's regions, and the tree may have been half changed. */
static void forget_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    taken = NULL;
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

static int by_address(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

bool claims_take(const struct ibv_mr *region)
{
    pthread_mutex_lock(&lock);
    const bool claimed = !tfind(region, &taken, by_address) && tsearch(region, &taken, by_address);
    pthread_mutex_unlock(&lock);
    return claimed;
}

void claims_give_back(const struct ibv_mr *region)
{
    pthread_mutex_lock(&lock);
    tdelete(region, &taken, by_address);
    pthread_mutex_unlock(&lock);
}
