/* SPDX-License-Identifier: MIT */
#include "trial.h"

static void unmap_whole(struct trial *trial)
{
    trial_need(trial, munmap(trial->addr, trial->len) == 0, "munmap");
    trial_refill(trial, trial->addr, trial->len);
}

/* The first page, then the last, then one inside. */
static void unmap_page(struct trial *trial)
{
    const size_t offsets[] = {0, trial->len - trial->page, trial->len / 2};
    char *const page = trial->addr + offsets[trial->outcome.rounds % 3];
    trial_need(trial, munmap(page, trial->page) == 0, "munmap");
    trial_refill(trial, page, trial->page);
}

static void map_over(struct trial *trial)
{
    trial_need(trial,
               mmap(trial->addr, trial->len, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) !=
                   MAP_FAILED,
               "mmap(MAP_FIXED)");
}

static void move(struct trial *trial, char *from, char *to, int flags, const char *call)
{
    flags |= MREMAP_MAYMOVE | MREMAP_FIXED;
    trial_need(trial, mremap(from, trial->len, trial->len, flags, to) == to, call);
}

static void move_away(struct trial *trial)
{
    move(trial, trial->addr, trial_map(trial), 0, "mremap");
    trial_refill(trial, trial->addr, trial->len);
}

static void move_onto(struct trial *trial)
{
    move(trial, trial_map(trial), trial->addr, 0, "mremap");
}

static void move_pages_only(struct trial *trial)
{
    move(trial, trial->addr, trial_map(trial), REMAP_DONTUNMAP, "mremap(MREMAP_DONTUNMAP)");
}

static void shrink_and_grow(struct trial *trial)
{
    trial_need(trial, mremap(trial->addr, trial->len, trial->len / 2, 0) == trial->addr, "mremap");
    trial_need(trial, mremap(trial->addr, trial->len / 2, trial->len, 0) == trial->addr, "mremap");
}

const struct way mapping_ways[] = {
    {"munmap", "mappings", "unmap the buffer", .replace = unmap_whole},
    {"munmap-part", "mappings", "unmap one page of it", .replace = unmap_page},
    {"map-fixed", "mappings", "map over it with MAP_FIXED", .replace = map_over},
    {"mremap-away", "mappings", "move it elsewhere", .replace = move_away},
    {"mremap-onto", "mappings", "move another mapping onto it", .replace = move_onto},
    {"mremap-shrink", "mappings", "shrink it and grow it again", .replace = shrink_and_grow},
    {"mremap-dontunmap", "mappings", "move its pages, and leave it mapped",
     .replace = move_pages_only},
    {0},
};
