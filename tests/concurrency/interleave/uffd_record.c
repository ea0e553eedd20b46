/* SPDX-License-Identifier: MIT */
/*
 * Tests the record of what is registered with the userfaultfd. Two unmaps make holes in one range
 * at the same time, and the record must end up with exactly the pages that are left.
 */
#include "monitor/userfaultfd/record.h"
#include "ranges/index.h"
#include "scenarios/memory_calls.h"
#include "support/far_pages.h"
#include "support/harness.h"
#include "support/pinned.h"

#include <unistd.h>

enum { PAGES = 8, FIRST_HOLE = 2, SECOND_HOLE = 5 };

static _Thread_local volatile unsigned points_to_go; /* 0 on the event thread */
static char *array;
static size_t page;

static void unmap_when_due(enum pd_test_point point)
{
    (void)point;
    if (points_to_go && --points_to_go == 0)
        CHECK_EQ(munmap(array + SECOND_HOLE * page, page), 0);
}

static bool add_length(void *total, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)node;
    if (state.kind == PD_KIND_UFFD_RANGE && pd_is_live(state))
        *(size_t *)total += pd_span_len(span);
    return true;
}

TEST(an_unmap_inside_another_at_any_test_point_leaves_each_registered_page_on_record_once)
{
    page = (size_t)getpagesize();
    pd_testing.at_point = unmap_when_due;
    struct device *const device = pinned_open(PINDOWN_MONITOR_STRICT);
    unsigned point = 0;
    do {
        array = reserve_far_pages((PAGES + 2) * page) + page;
        CHECK_EQ(mprotect(array, PAGES * page, READ_WRITE), 0);
        CHECK(pinned_use(device, array, page));
        points_to_go = ++point;
        CHECK_EQ(munmap(array + FIRST_HOLE * page, page), 0);
        if (points_to_go)
            break;
        for (size_t i = 0; i < PAGES; i++)
            CHECK_EQ(pd_uffd_has_byte((uintptr_t)(array + i * page)),
                     i != FIRST_HOLE && i != SECOND_HOLE);
        size_t total = 0;
        pd_index_all((struct pd_match){0, 0}, add_length, &total);
        CHECK_EQ(total, (PAGES - 2) * page);
    } while (munmap(array, PAGES * page) == 0);
    CHECK_OP(point, >, 10);
}
