/* SPDX-License-Identifier: MIT */
/* Finds the journal's segment, and checks that it belongs to this run. */
#include "segment.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>

struct journal *journal;
static pid_t attached_by;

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
