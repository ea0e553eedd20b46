/* SPDX-License-Identifier: MIT */
/*
 * Measures one row for one cache, and prints one number: the best of several rounds. It is built
 * once for each cache, so that neither has the other's hooks in its process. Every row checks by
 * the number of pins, and of slow hits, that it measured what it says.
 */
#include <string.h>

#include "rows.h"

enum { ROUNDS = 15 };

_Atomic size_t pins;

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        row *measure;
    } rows[] = {
        {"two-calls", two_calls},
        {"hit-one", hit_one},
        {"hit-thousand", hit_thousand},
        {"hit-part", hit_part},
        {"hit-many", hit_many},
        {"slices", hit_slices},
        {"pools", hit_pools},
        {"shared", hit_shared},
        {"arena", hit_arena},
        {"list", hit_list},
        {"flags", hit_with_flags},
        {"identify", hit_with_identify},
        {"in-flight-64", in_flight_64},
        {"in-flight-1024", in_flight_1024},
        {"shuffled", in_flight_shuffled},
        {"beside-held", in_flight_beside_held},
        {"hand-over", hand_over},
        {"one-thread", one_thread},
        {"two-threads", two_threads},
        {"miss", miss},
        {"miss-in-flight", miss_in_flight},
        {"cycle", cycle},
        {"cycle-hits", cycle_with_hits},
        {"discard", discard_elsewhere},
        {"discard-alone", discard_alone},
        {"unrelated", unrelated},
        {"unrelated-alone", unrelated_alone},
        {"cycle-alone", cycle_alone},
        {"tail", tail},
        {"memory", memory_per_region},
        {"memory-aligned", memory_when_aligned},
    };
    const size_t rounds = argc > 2 ? strtoul(argv[2], NULL, 10) : ROUNDS;
    for (size_t i = 0; argc > 1 && i < sizeof rows / sizeof *rows; i++)
        if (strcmp(argv[1], rows[i].name) == 0)
            return printf("%.3f\n", rows[i].measure(rounds)) < 0;
    die("usage: ROW [ROUNDS], with a row from rows.c");
}
