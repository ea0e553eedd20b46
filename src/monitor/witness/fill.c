/* SPDX-License-Identifier: MIT */
/*
 * The entries of a mapping share its witness, so to map a page there again would hide from an older
 * entry that it has lost that page. Only absent pages are mapped, and those entries go first:
 *
 *     miss                               hit
 *     the page is absent
 *     invalidate its entries
 *     map the new page
 *                                        the page is present
 *                                        the entry is still live? no: miss
 */
#include "monitor/witness/fill.h"

#include <sys/mman.h>

#include "monitor/quota.h"
#include "monitor/unreaped.h"
#include "os/lock.h"
#include "os/pagemap.h"
#include "os/populate.h"
#include "os/syscall.h"

/*
 * Mappings of huge pages share page tables if they span an aligned GiB, and another process could
 * then map pages in ours. So no run is as long as that.
 */
#define LONGEST_RUN ((uintptr_t)512 << 20)
enum { LOCKS = 64 };

/* A witness is filled under one of these. Only the quota's lock is taken under it. */
static PD_WIPED(the_locks, struct pd_lock[LOCKS]);

static bool invalidate(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)ctx, (void)span;
    if (pd_node_invalidate(node, state))
        pd_note_dead(state.owner);
    return true;
}

/* A fault maps the pages around it too, but only in its own mapping, which mprotect() cuts out. */
static enum pd_obstacle fill_run(const struct pd_witness *witness, struct pd_span run, unsigned how)
{
    /* The pieces of a mapping of huge pages never merge again. */
    if (pd_has_huge_pages(witness) && !pd_quota_allows_mapping())
        return PD_NO_ROOM;
    const uintptr_t shift = witness->span.start - witness->facts.mirror;
    if (!pd_mutated(PD_MUTATION_REFILL_UNNOTICED))
        pd_witness_find_users(witness->name, (struct pd_span){run.start + shift, run.end + shift},
                              invalidate, NULL);
    const bool filled = pd_syscall(SYS_mprotect, run.start, pd_span_len(run), PROT_READ) == 0 &&
                        pd_populate(run, how & PD_POPULATE_PARALLEL);
    /* If it stayed readable, mlockall() would map lost pages again. */
    if (pd_syscall(SYS_mprotect, run.start, pd_span_len(run), PROT_NONE) != 0) {
        pd_witness_end(witness->name);
        return PD_NO_ROOM;
    }
    return filled ? PD_NO_OBSTACLE : PD_NO_PAGES;
}

/* Under the lock. The pages are the witness's own. */
static enum pd_obstacle fill_absent(const struct pd_witness *witness, struct pd_span pages,
                                    uintptr_t page_mask, unsigned how)
{
    const uintptr_t longest = page_mask < LONGEST_RUN ? LONGEST_RUN : page_mask + 1;
    for (struct pd_span run; pages.start < pages.end; pages.start = run.end) {
        const uintptr_t bound = (pages.start | (longest - 1)) + 1;
        if (!pd_pagemap_find_absent(pd_span_common(pages, (struct pd_span){0, bound}), &run))
            return PD_NO_PAGEMAP;
        const enum pd_obstacle obstacle =
            run.start < run.end ? fill_run(witness, run, how) : PD_NO_OBSTACLE;
        if (obstacle)
            return obstacle;
    }
    return PD_NO_OBSTACLE;
}

enum pd_obstacle pd_witness_fill(const struct pd_witness *witness, struct pd_node *node,
                                 const struct pd_memory *memory)
{
    struct pd_lock *const lock =
        (struct pd_lock *)pd_wiped(&the_locks) + (witness->name >> 32) % LOCKS;
    const uintptr_t mask = ((uintptr_t)1 << witness->facts.page_shift) - 1;
    const struct pd_span pages =
        pd_mirrored(witness, pd_round_out(memory->pages.start, pd_span_len(memory->pages), mask));
    const unsigned how =
        (memory->writes ? PD_POPULATE_WRITE : 0) | (memory->in_parallel ? PD_POPULATE_PARALLEL : 0);
    enum pd_obstacle obstacle = PD_NO_OBSTACLE;
    pd_lock(lock);
    if (!pd_pagemap_has_all(pages)) {
        /*
         * The program's own mapping must make the pages, as it would for the pin: it may want huge
         * ones, or have a userfaultfd that supplies their bytes. That can take long, so unlock.
         */
        pd_unlock(lock);
        obstacle = !pd_pagemap_open()                 ? PD_NO_PAGEMAP
                   : !pd_populate(memory->pages, how) ? PD_NO_PAGES
                                                      : PD_NO_OBSTACLE;
        pd_lock(lock);
        if (!obstacle)
            obstacle = fill_absent(witness, pages, mask, how);
    }
    if (!obstacle)
        pd_node_annotate(node, (union pd_state){.witnessed = true});
    pd_unlock(lock);
    return obstacle;
}
