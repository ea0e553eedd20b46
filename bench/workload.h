/* SPDX-License-Identifier: MIT */
/* What the end-to-end benchmarks share: seeded choices, the --json option, and checked calls. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* Item k of count comes with a probability proportional to 1 / (k + 1)^exponent. */
struct zipf {
    double *cumulative;
    size_t count;
    unsigned short state[3];
};

void zipf_init(struct zipf *zipf, size_t count, double exponent, uint32_t seed);
size_t zipf_next(struct zipf *zipf);
void zipf_free(struct zipf *zipf);

/* Either stream may be NULL. */
struct report {
    FILE *table, *json;
    const char *separator;
};

/* json_path: NULL for the table alone, "-" for JSON alone. fields go before the "rows" array. */
void report_open(struct report *report, const char *json_path, const char *fields);
void report_text(const struct report *report, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Adds an object to "rows"; the format gives what stands between its braces. */
void report_row(struct report *report, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void report_close(struct report *report);

/* Ends the program with status 2 unless text is a whole number from min to max. */
size_t workload_number(const char *option, const char *text, size_t min, size_t max);
/* Sorts the values. */
double workload_median(double *values, size_t count);
void *workload_calloc(size_t count, size_t size);
/* Fresh private pages, which munmap() really releases. */
void *workload_map(size_t len);

#endif
