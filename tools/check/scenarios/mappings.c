/* SPDX-License-Identifier: MIT */
/* Scenarios that unmap, move or map over the buffer through libc. */
#include "groups.h"
#include "run.h"

static void unmap_whole(struct run *run)
{
    run_need(run, munmap(run->addr, run->len) == 0, "munmap");
    run_refill(run, run->addr, run->len);
}

/* The rounds unmap the first page, then the last, and then one in the middle. */
static void unmap_page(struct run *run)
{
    const size_t offsets[] = {0, run->len - run->page, run->len / 2};
    char *const page = run->addr + offsets[run->outcome.rounds % 3];
    run_need(run, munmap(page, run->page) == 0, "munmap");
    run_refill(run, page, run->page);
}

static void map_over(struct run *run)
{
    run_need(run, mmap(run->addr, run->len, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED,
             "mmap(MAP_FIXED)");
}

static void move(struct run *run, char *from, char *to, int flags, const char *call)
{
    flags |= MREMAP_MAYMOVE | MREMAP_FIXED;
    run_need(run, mremap(from, run->len, run->len, flags, to) == to, call);
}

static void move_away(struct run *run)
{
    move(run, run->addr, run_map(run), 0, "mremap");
    run_refill(run, run->addr, run->len);
}

static void move_onto(struct run *run)
{
    move(run, run_map(run), run->addr, 0, "mremap");
}

static void move_pages_only(struct run *run)
{
    move(run, run->addr, run_map(run), REMAP_DONTUNMAP, "mremap(MREMAP_DONTUNMAP)");
}

static void shrink_and_grow(struct run *run)
{
    run_need(run, mremap(run->addr, run->len, run->len / 2, 0) == run->addr, "mremap");
    run_need(run, mremap(run->addr, run->len / 2, run->len, 0) == run->addr, "mremap");
}

const struct scenario mapping_scenarios[] = {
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
