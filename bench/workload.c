/* SPDX-License-Identifier: MIT */
#include "workload.h"

#include <err.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void zipf_init(struct zipf *zipf, size_t count, double exponent, uint32_t seed)
{
    *zipf = (struct zipf){
        .cumulative = workload_calloc(count, sizeof(double)),
        .count = count,
        .state = {0x330e, (unsigned short)seed, (unsigned short)(seed >> 16)},
    };
    double sum = 0;
    for (size_t k = 0; k < count; k++) {
        sum += pow((double)(k + 1), -exponent);
        zipf->cumulative[k] = sum;
    }
}

size_t zipf_next(struct zipf *zipf)
{
    const double point = erand48(zipf->state) * zipf->cumulative[zipf->count - 1];
    size_t low = 0, high = zipf->count - 1;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (zipf->cumulative[middle] > point)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void zipf_free(struct zipf *zipf)
{
    free(zipf->cumulative);
}

void report_open(struct report *report, const char *json_path, const char *fields)
{
    *report = (struct report){.table = stdout, .separator = ""};
    if (!json_path)
        return;
    if (strcmp(json_path, "-") == 0) {
        report->table = NULL;
        report->json = stdout;
    } else if (!(report->json = fopen(json_path, "we"))) {
        err(EXIT_FAILURE, "%s", json_path);
    }
    fprintf(report->json, "{%s, \"rows\": [", fields);
}

void report_text(const struct report *report, const char *format, ...)
{
    if (!report->table)
        return;
    va_list args;
    va_start(args, format);
    vfprintf(report->table, format, args);
    va_end(args);
    fflush(report->table);
}

void report_row(struct report *report, const char *format, ...)
{
    if (!report->json)
        return;
    fprintf(report->json, "%s\n  {", report->separator);
    va_list args;
    va_start(args, format);
    vfprintf(report->json, format, args);
    va_end(args);
    fputc('}', report->json);
    report->separator = ",";
}

void report_close(struct report *report)
{
    if (report->json && (fputs("\n]}\n", report->json) < 0 || fclose(report->json) != 0))
        err(EXIT_FAILURE, "writing the JSON");
}

size_t workload_number(const char *option, const char *text, size_t min, size_t max)
{
    char *end;
    const unsigned long long value = strtoull(text, &end, 10);
    if (end == text || *end || value < min || value > max)
        errx(2, "%s takes a whole number from %zu to %zu", option, min, max);
    return value;
}

static int compare(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double workload_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

void *workload_calloc(size_t count, size_t size)
{
    void *const memory = calloc(count, size);
    if (!memory)
        err(EXIT_FAILURE, "calloc");
    return memory;
}

void *workload_map(size_t len)
{
    void *const pages = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        err(EXIT_FAILURE, "mmap of %zu bytes", len);
    return pages;
}
