/* SPDX-License-Identifier: MIT */
/* Finds the journal's segment, and checks that it belongs to this run. */
#include "segment.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>

enum { HEAP_SHARE = 128 }; /* of RLIMIT_AS */

struct journal *journal;
uint32_t journal_heap_words = HEAP_WORDS;
static pid_t attached_by;

static void shorten_heap(struct journal *found)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur / HEAP_SHARE >= sizeof found->heap)
        return;
    journal_heap_words = (uint32_t)(limit.rlim_cur / HEAP_SHARE / sizeof *found->heap);
    const uintptr_t last_kept = (uintptr_t)&found->heap[journal_heap_words];
    const uintptr_t unused = (last_kept | ((uintptr_t)getpagesize() - 1)) + 1;
    if (unused < (uintptr_t)(found + 1))
        munmap((void *)unused, (uintptr_t)(found + 1) - unused);
}

bool segment_attach(void)
{
    const char *const setting = secure_getenv(JOURNAL_VARIABLE);
    if (!setting)
        return false;
    char *rest;
    const int segment = (int)strtol(setting, &rest, 10);
    struct shmid_ds status;
    if (*rest != ':' || shmctl(segment, IPC_STAT, &status) != 0 ||
        status.shm_segsz != sizeof(struct journal))
        return false;
    struct journal *const found = shmat(segment, NULL, 0);
    if (found == (void *)-1)
        return false;
    if (found->token != strtoull(rest + 1, NULL, 10)) {
        shmdt(found);
        return false;
    }
    madvise(found, sizeof *found, MADV_DONTDUMP);
    shorten_heap(found);
    journal = found;
    attached_by = getpid();
    return true;
}

void segment_detach(void)
{
    shmdt(journal);
    journal = NULL;
}

bool segment_attached_by_this_process(void)
{
    return getpid() == attached_by;
}
