/* SPDX-License-Identifier: MIT */
/* Tests how a cache registers pool memory, on really pinned pages. */
#include "pools.h"
#include "support/pinned.h"

static size_t registered_len(struct device *device, void *buffer, unsigned access, uint32_t flags)
{
    const struct pindown_request req = {sizeof req, buffer, 64, access, flags};
    struct pindown_ref *ref;
    size_t len;
    CHECK_OK(pindown_get_ex(device->cache, &req, &ref));
    CHECK(pinned_fresh(device, ref, buffer, 64));
    pindown_ref_range(ref, NULL, &len);
    pindown_put(ref);
    return len;
}

/* Under a lock limit, as an ordinary user has, whole slabs are registered only by this option. */
static struct device *open_widening(void)
{
    return pinned_open_with(&(struct pindown_options){.size = sizeof(struct pindown_options),
                                                      .flags = PINDOWN_OPTION_WIDEN});
}

TEST(small_buffers_share_one_registration)
{
    struct device *const device = open_widening();
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){0});
    for (size_t i = 0; i < 100; i++)
        CHECK(pinned_use(device, allocate(pool, 64 << i % 3 * 2), 64));
    CHECK_EQ(pinned_stats(device).pins, 1);
    CHECK_EQ(pinned_stats(device).hits, 99);
    pindown_pool_close(pool);
    pinned_close(device);
}

TEST(a_slab_gets_only_the_remote_rights_of_its_pool)
{
    struct device *const device = open_widening();
    struct pindown_pool *const pool =
        open_pool((struct pindown_pool_options){.access = PINDOWN_REMOTE_READ});
    char *const buffer = allocate(pool, 64);
    CHECK_EQ(registered_len(device, buffer, PINDOWN_REMOTE_WRITE, 0), 64);
    CHECK_EQ(registered_len(device, buffer, PINDOWN_REMOTE_READ | PINDOWN_REMOTE_WRITE, 0), 64);
    CHECK_EQ(registered_len(device, buffer, PINDOWN_REMOTE_READ, 0), SLAB);
    CHECK_EQ(registered_len(device, buffer, PINDOWN_REMOTE_READ, PINDOWN_REQUEST_EXACT), 64);
    pindown_pool_close(pool);
    pinned_close(device);
}

TEST(a_slab_that_the_cache_cannot_take_is_registered_in_part)
{
    const struct pindown_options options = {.size = sizeof options, .max_bytes = SLAB / 2};
    struct device *const device = pinned_open_with(&options);
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){0});
    char *const buffer = allocate(pool, 64);
    CHECK_OP(registered_len(device, buffer, 0, 0), <=, SLAB / 2);
    CHECK(pinned_use(device, buffer, 64));
    CHECK_EQ(pinned_stats(device).hits, 1);
    pindown_pool_close(pool);
    pinned_close(device);
}

static const char *const monitors[] = {"auto",     "strict",         "userfaultfd",
                                       "memhooks", "control-manual", NULL};

TEST_EACH(a_slab_that_came_back_at_the_same_address_is_not_stale, monitors)
{
    struct device *const device = pinned_open((enum pindown_monitor)variant);
    struct pindown_pool *const pool = open_pool((struct pindown_pool_options){0});
    unsigned reused = 0, stale = 0;
    for (char *last = NULL; reused < 5;) {
        char *const buffer = allocate(pool, 64);
        reused += buffer == last;
        stale += !pinned_use(device, buffer, 64);
        stale += !pinned_use(device, buffer, 64);
        CHECK_OK(pindown_pool_free(pool, buffer));
        last = buffer;
    }
    CHECK_OP(pinned_stats(device).hits, >=, 5);
    CHECK_EQ(stale > 0, variant == PINDOWN_MONITOR_MANUAL);
    pindown_pool_close(pool);
    pinned_close(device);
}
