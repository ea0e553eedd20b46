/* SPDX-License-Identifier: MIT */
/* Tests the client's window against a model of a path: a fixed delay, and one queue. */
#include "window.h"

#include "support/harness.h"
#include "wire.h"

#include <stddef.h>

enum { US = 1000, MS = 1000000 };

struct path {
    uint64_t delay_ns, chunk_ns;
};

/* With more requests under way than the path holds, each waits for all the others. */
static void use(struct window *window, struct path path, unsigned replies)
{
    while (replies--) {
        const uint64_t alone = path.delay_ns + path.chunk_ns, queued = window->size * path.chunk_ns;
        window_adapt(window, alone > queued ? alone : queued);
        CHECK(window->size >= 1 && window->size <= window->most);
    }
}

TEST(window_grows_to_what_the_path_holds)
{
    for (uint64_t held = 4; held <= 2 * WIRE_WINDOW; held *= 2) {
        struct window window = window_start(WIRE_WINDOW, 0);
        use(&window, (struct path){held * MS, MS}, 2 * WIRE_WINDOW);
        CHECK_OP(window.size, >=, held < WIRE_WINDOW ? held + 1 : WIRE_WINDOW);
        CHECK_OP(window.size, <=, 2 * (held + 1));
    }
}

TEST(window_stays_small_on_a_short_or_slow_path)
{
    static const struct path paths[] = {{50 * US, 200 * US}, {100 * MS, UINT64_C(16000) * MS}};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        struct window window = window_start(WIRE_WINDOW, paths[i].delay_ns);
        window_adapt(&window, paths[i].delay_ns + paths[i].chunk_ns); /* the first meets no queue */
        use(&window, paths[i], 10000);
        CHECK_OP(window.size, <=, WINDOW_LEAST + 1);
    }
}

TEST(window_follows_a_path_that_changes)
{
    struct window window = window_start(WIRE_WINDOW, 0);
    use(&window, (struct path){20 * MS, MS}, 200);
    use(&window, (struct path){20 * MS, 20 * MS}, 200);
    CHECK_OP(window.size, <=, WINDOW_LEAST + 1);
    use(&window, (struct path){400 * MS, MS}, 200);
    CHECK_EQ(window.size, WIRE_WINDOW);
}

TEST(window_never_exceeds_the_staging)
{
    for (unsigned most = 1; most <= WINDOW_LEAST + 1; most++) {
        struct window window = window_start(most, 100 * MS);
        CHECK_EQ(window.size, most);
        use(&window, (struct path){100 * MS, MS}, 100);
        use(&window, (struct path){0, 1000 * MS}, 100);
    }
}
