/* SPDX-License-Identifier: MIT */
/* Tests that the usual gets on a device's memory are fast hits, and what has_ids may answer. */
#include "recorder.h"

#include <pindown/adapter.h>

#define KIB ((size_t)1 << 10)
#define MIB (KIB << 10)
#define GIB (MIB << 10)

/* The driver has pieces of one size, side by side. */
static char *base;
static size_t piece_len;
static uint64_t generation = 1;
static int error_of_has_ids;

static int identify(void *ctx, const void *addr, struct pindown_memory *memory)
{
    (void)ctx;
    const size_t index = ((uintptr_t)addr - (uintptr_t)base) / piece_len;
    *memory = (struct pindown_memory){
        base + index * piece_len, piece_len, {generation, index}, .kind = PINDOWN_MEMORY_OTHER};
    return 0;
}

static int has_ids(void *ctx, const void *addr, const uint64_t ids[3])
{
    struct pindown_memory now;
    identify(ctx, addr, &now);
    return error_of_has_ids ? error_of_has_ids : now.ids[0] == ids[0] && now.ids[1] == ids[1];
}

static void open_with_pieces_of(size_t len)
{
    static const struct pindown_adapter adapter = {sizeof adapter, identify, .has_ids = has_ids};
    recorder.options.max_bytes = SIZE_MAX;
    open_cache(PINDOWN_MONITOR_AUTO);
    base = map_pages_as(80 * GIB / page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    piece_len = len;
    CHECK_OK(pindown_adapter_add(cache, &adapter, NULL));
}

TEST(an_error_of_has_ids_is_no_match)
{
    open_with_pieces_of(MIB);
    const struct pin *const old = use(base, MIB, 0);
    CHECK(use(base, MIB, 0) == old);
    error_of_has_ids = -ENODATA;
    CHECK(use(base, MIB, 0) == old);
    generation++;
    CHECK(use(base, MIB, 0) != old);
}

static const char *const pairs[] = {"512-MiB-apart", "two-pools",    "32-GiB-apart",
                                    "256-bytes",     "remote-words", NULL};

TEST_EACH(two_buffers_do_not_take_turns_in_a_hint, pairs)
{
    static const struct {
        size_t piece_len, len, distance;
        unsigned access;
    } shapes[] = {{4 * KIB, 4 * KIB, 512 * MIB, 0},
                  {GIB, 4 * KIB, GIB, PINDOWN_REMOTE_READ},
                  {GIB, 64 * KIB, 32 * GIB, PINDOWN_REMOTE_READ},
                  {256, 256, 256, 0},
                  {MIB, 64, 64, PINDOWN_REMOTE_READ}};
    open_with_pieces_of(shapes[variant].piece_len);
    for (size_t i = 0; i < 100; i++)
        use(base + i % 2 * shapes[variant].distance, shapes[variant].len, shapes[variant].access);
    CHECK_EQ(recorder.count, 2);
    CHECK(stats().fast_hits >= 95);
}

static const char *const pools[] = {"allocation", "arena", NULL};

TEST_EACH(slices_of_any_length_in_a_pool_soon_hit_fast, pools)
{
    enum { GETS = 5000 };
    const size_t pool = 16 * GIB, longest = 64 * MIB;
    open_with_pieces_of(variant ? 16 * MIB : pool);
    const struct pindown_request all = {sizeof all, base, .len = pool};
    struct pindown_arena *arena;
    if (variant)
        CHECK_OK(pindown_arena_add(cache, &all, &arena));
    uint64_t seed = 1;
    for (int i = 0; i < GETS; i++) {
        char *const addr = base + test_random(&seed) % (pool - longest);
        use(addr, 1 + test_random(&seed) % longest, 0);
    }
    CHECK_EQ(recorder.count, 1);
    CHECK(stats().fast_hits >= GETS * 9 / 10);
}

static size_t questions;
static int answer;

static int identify_of_options(void *ctx, const void *addr, struct pindown_allocation *allocation)
{
    (void)ctx, (void)addr;
    questions++;
    *allocation = (struct pindown_allocation){base, 8 * MIB, 1};
    return answer;
}

TEST(the_identify_of_the_options_is_asked_once_about_what_it_has_freed)
{
    recorder.options.identify = identify_of_options;
    open_with_pieces_of(MIB);
    const struct pin *const old = use(base, MIB, 0);
    CHECK(use(base, MIB, 0) == old);
    answer = -ENOENT;
    questions = 0;
    struct pindown_ref *ref;
    CHECK(try_get(base, MIB, 0, PINDOWN_REQUEST_LOOKUP, &ref) != 0);
    CHECK_EQ(questions, 1);
}
