/* SPDX-License-Identifier: MIT */
#include "board.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { MAX_CACHES = 1 << 13, TRIES = 8 };

struct board {
    const union pd_board_block *blocks;
    size_t count;
    uint64_t inode;
};

static bool is_record(const union pd_board_block *block)
{
    return block->cache.kind == PD_BOARD_CACHE;
}

/* A block of zeros may be about to become a record. Then its kind is stored before all else. */
static uint64_t sum_of_column(const struct board *board, uint64_t column)
{
    uint64_t sum = 0;
    for (size_t i = 1; i < board->count && column < PD_BOARD_COLUMNS; i++) {
        const uint64_t hits = board->blocks[i].row[column];
        sum += is_record(&board->blocks[i]) ? 0 : hits;
    }
    return sum;
}

static void copy_numbers(const struct board *board, const struct pd_board_cache *record,
                         struct cache *cache)
{
    const _Atomic uint64_t *const numbers = record->numbers;
    const uint64_t hits = sum_of_column(board, record->column), before = record->hits_before;
    cache->total = (struct counts){.fast_hits = hits > before ? hits - before : 0,
                                   .misses = numbers[PD_BOARD_MISSES],
                                   .evictions = numbers[PD_BOARD_EVICTIONS],
                                   .invalidations = numbers[PD_BOARD_INVALIDATIONS],
                                   .failed_pins = numbers[PD_BOARD_FAILED_PINS],
                                   .failed_unpins = numbers[PD_BOARD_FAILED_UNPINS]};
    for (size_t i = 0; i < PD_BOARD_STRIPES; i++)
        cache->total.slow_hits += record->slow_hits[i].count;
    for (size_t i = 0; i < PD_BOARD_REASONS; i++)
        cache->total.uncached[i] = numbers[PD_BOARD_UNCACHED + i];
    cache->regions = numbers[PD_BOARD_REGIONS];
    cache->bytes = numbers[PD_BOARD_BYTES];
    cache->device_bytes = numbers[PD_BOARD_DEVICE_BYTES];
    if (cache->device_bytes > cache->bytes)
        cache->device_bytes = cache->bytes;
    cache->max_regions = numbers[PD_BOARD_MAX_REGIONS];
    cache->max_bytes = numbers[PD_BOARD_MAX_BYTES];
    cache->max_host_bytes = numbers[PD_BOARD_MAX_HOST_BYTES];
    cache->max_device_bytes = numbers[PD_BOARD_MAX_DEVICE_BYTES];
    cache->budget = numbers[PD_BOARD_BUDGET];
    cache->budget_used = numbers[PD_BOARD_BUDGET_USED];
    cache->at_fork = fork_rule_of(numbers[PD_BOARD_FORK]);
}

/* If the writer has been stopped halfway, half-written text is better than no answer. */
static void copy_text(const struct pd_board_cache *record, struct pd_board_text *text)
{
    for (unsigned tries = 0; tries < TRIES; tries++) {
        const uint64_t edition = record->edition;
        *text = record->text;
        atomic_thread_fence(memory_order_acquire);
        if (edition % 2 == 0 && record->edition == edition)
            return;
        sched_yield();
    }
}

static bool keep_text(struct pd_board_text *text, struct cache *cache)
{
    cache->monitor = sample_text(text->monitor, sizeof text->monitor);
    cache->why = sample_text(text->why, sizeof text->why);
    text->warnings[sizeof text->warnings - 1] = '\0';
    char *rest;
    for (const char *line = strtok_r(text->warnings, "\n", &rest);
         line && cache->warning_count < MAX_WARNINGS; line = strtok_r(NULL, "\n", &rest))
        if (!(cache->warnings[cache->warning_count++] = sample_text(line, strlen(line))))
            return false;
    return cache->monitor && cache->why;
}

static int add_cache(const struct board *board, const struct pd_board_cache *record,
                     struct sample *sample)
{
    struct cache cache = {.board = board->inode, .serial = record->serial};
    if (!cache.serial)
        return 0;
    struct pd_board_text text;
    copy_text(record, &text);
    copy_numbers(board, record, &cache);
    if (record->serial != cache.serial) /* it was closed meanwhile */
        return 0;
    if (sample->count == MAX_CACHES)
        return -E2BIG;
    struct cache *const caches = reallocarray(sample->caches, sample->count + 1, sizeof cache);
    if (!caches)
        return -ENOMEM;
    sample->caches = caches;
    const bool kept = keep_text(&text, &cache);
    caches[sample->count++] = cache;
    return kept ? 0 : -ENOMEM;
}

static int add_caches(struct board board, struct writer writer, struct sample *sample)
{
    const struct pd_board_header *const header = &board.blocks->header;
    if (header->magic != PD_BOARD_MAGIC)
        return 0;
    if (header->version != PD_BOARD_VERSION)
        return -EPROTO;
    if (header->pid != writer.pid ||
        (header->pid_namespace && header->pid_namespace != writer.pid_namespace))
        return 0;
    const size_t in_use = header->blocks, first = sample->count;
    if (in_use < board.count)
        board.count = in_use;
    int error = 0;
    for (size_t i = 1; i < board.count && !error; i++)
        if (is_record(&board.blocks[i]))
            error = add_cache(&board, &board.blocks[i].cache, sample);

    uint64_t budget_used = 0;
    for (size_t i = first; i < sample->count; i++)
        budget_used += sample->caches[i].budget_used;
    for (size_t i = first; i < sample->count; i++)
        sample->caches[i].budget_used = budget_used;
    return error;
}

static bool has_board(const struct sample *sample, uint64_t inode)
{
    for (size_t i = 0; i < sample->count; i++)
        if (sample->caches[i].board == inode)
            return true;
    return false;
}

/* It maps the file, since read() could tear a count. Without the seal that would risk SIGBUS. */
int board_read(int fd, struct writer writer, struct sample *sample)
{
    const int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0 ||
        status.st_size < PD_BOARD_BLOCK || has_board(sample, status.st_ino))
        return 0;
    const off_t in_file = status.st_size / PD_BOARD_BLOCK;
    const size_t count = in_file < PD_BOARD_BLOCKS ? (size_t)in_file : PD_BOARD_BLOCKS;
    void *const blocks = mmap(NULL, count * PD_BOARD_BLOCK, PROT_READ, MAP_SHARED, fd, 0);
    if (blocks == MAP_FAILED)
        return -errno;
    const int error = add_caches((struct board){blocks, count, status.st_ino}, writer, sample);
    munmap(blocks, count * PD_BOARD_BLOCK);
    return error;
}
