/* SPDX-License-Identifier: MIT */
/* The library's own memory. A fork wipes zones and what pd_wiped_map() gives, but not the rest. */
#ifndef PD_OS_MEMORY_H
#define PD_OS_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include "os/test_points.h"

/* A multiple of every page size. */
#define PD_MAX_PAGE ((size_t)64 << 10)
#define PD_LINE 64

/* Thread-local storage that is reached without a call. */
#ifdef __GLIBC__
#define PD_FAST_TLS __attribute__((tls_model("initial-exec")))
#else
#define PD_FAST_TLS /* musl refuses that model in a library that is dlopen()ed */
#endif

struct pd_span {
    uintptr_t start, end;
};

#define PD_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* The first pd_wiped_map() sets it, and comes before any use. */
extern _Atomic uintptr_t pd_page_mask_;

static inline uintptr_t pd_page_mask(void)
{
    return atomic_load_explicit(&pd_page_mask_, memory_order_relaxed);
}

/* Rounds outwards to mask + 1, and stops at the top of the address space. */
static inline struct pd_span pd_round_out(uintptr_t start, size_t len, uintptr_t mask)
{
    uintptr_t end;
    if (__builtin_add_overflow(start, len, &end) || __builtin_add_overflow(end, mask, &end))
        end = UINTPTR_MAX;
    return (struct pd_span){start & ~mask, end & ~mask};
}

static inline struct pd_span pd_pages(uintptr_t start, size_t len)
{
    return pd_round_out(start, len, pd_page_mask());
}

static inline size_t pd_span_len(struct pd_span span)
{
    return span.end - span.start;
}

static inline bool pd_span_covers(struct pd_span outer, struct pd_span inner)
{
    return outer.start <= inner.start && inner.end <= outer.end;
}

static inline bool pd_span_overlaps(struct pd_span a, struct pd_span b)
{
    return a.start < b.end && b.start < a.end;
}

static inline struct pd_span pd_span_hull(struct pd_span a, struct pd_span b)
{
    return (struct pd_span){a.start < b.start ? a.start : b.start, a.end > b.end ? a.end : b.end};
}

/* The intersection of two spans that overlap. */
static inline struct pd_span pd_span_common(struct pd_span a, struct pd_span b)
{
    return (struct pd_span){a.start > b.start ? a.start : b.start, a.end < b.end ? a.end : b.end};
}

/* Zeroed heap memory. Never from a hook. */
static inline void *pd_alloc(size_t count, size_t size)
{
    return pd_fault(PD_FAULT_ALLOC, (long)count, (long)size) ? NULL : calloc(count, size);
}

/* Maps zeros, resident only where touched. A fork wipes all but the first "kept" bytes. */
int pd_wiped_map(size_t size, size_t kept, void **memory);
/* Inaccessible address space that mlockall(MCL_FUTURE) does not lock, or a negative errno. */
long pd_reserve(size_t size, int flags);

/* One of so many parts of RLIMIT_AS, against which a reservation counts in full. */
size_t pd_address_space_share(unsigned parts);
void pd_unmap(void *memory, size_t size);
/* Stores a pd_wiped_map() in *slot, unless another thread has. It is never unmapped. */
int pd_wiped_once(void *_Atomic *slot, size_t size);

/*
 * A zone is address space that is reserved once, and handed out piece by piece for good. A new
 * mapping could land in a hole that the program is about to refill; a piece of a zone cannot. The
 * struct survives a fork, so a child never hands out a piece that an inherited pointer names.
 */
struct pd_zone {
    char *_Atomic base;
    size_t size;
    _Atomic size_t used, usable;
};

/* Does nothing the second time. Takes less where address space is limited. Callers serialise. */
int pd_zone_reserve(struct pd_zone *zone, size_t size);
/*
 * Puts a file behind the zone, which a fork does not wipe, or for -1 new zeros. Nobody may be using
 * the zone, nor after a failure use it.
 */
bool pd_zone_remap(const struct pd_zone *zone, int fd);
/* NULL when it is used up. Takes no lock. */
void *pd_zone_take(struct pd_zone *zone, size_t size);

#endif
