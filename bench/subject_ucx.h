/* SPDX-License-Identifier: MIT */
/* UCX's ucs_rcache, unbounded unless a row needs evictions: that is its faster setting. */
#include <limits.h>
#include <stdint.h>
#include <string.h>

#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>

typedef ucs_rcache_t subject;
typedef ucs_rcache_region_t subject_ref;

enum { UCX_ALIGNMENT = 4096 };

static inline ucs_status_t pin_nothing(void *ctx, subject *cache, void *arg,
                                       ucs_rcache_region_t *region, uint16_t flags)
{
    (void)ctx, (void)cache, (void)arg, (void)region, (void)flags;
    count_pin();
    return UCS_OK;
}

static inline void unpin_nothing(void *ctx, subject *cache, ucs_rcache_region_t *region)
{
    (void)ctx, (void)cache, (void)region;
}

static inline void dump_nothing(void *ctx, subject *cache, ucs_rcache_region_t *region, char *text,
                                size_t size)
{
    (void)ctx, (void)cache, (void)region, (void)size;
    text[0] = '\0';
}

static inline void merge_nothing(void *ctx, subject *cache, void *arg, ucs_rcache_region_t *region)
{
    (void)ctx, (void)cache, (void)arg, (void)region;
}

static inline subject *subject_open(size_t max_regions)
{
    static ucs_rcache_ops_t ops = {
        .mem_reg = pin_nothing, .mem_dereg = unpin_nothing, .dump_region = dump_nothing};
    ucs_rcache_params_t params = {.region_struct_size = sizeof(ucs_rcache_region_t),
                                  .ucm_events = UCM_EVENT_VM_UNMAPPED,
                                  .ucm_event_priority = 1000,
                                  .ops = &ops,
                                  .max_regions = max_regions ? max_regions : ULONG_MAX,
                                  .max_size = SIZE_MAX,
                                  .max_unreleased = SIZE_MAX};
    /* For counting instructions: UCX's hooks do not start under valgrind. */
    const char *const monitor = getenv("PINDOWN_MONITOR");
    if (monitor && strcmp(monitor, "manual") == 0)
        params.ucm_events = 0;
#ifdef UCX_HAS_MERGE
    ops.merge = merge_nothing;
#endif
#ifdef UCX_HAS_LRU_LOCK
    params.flags = max_regions ? UCS_RCACHE_FLAG_NEED_LRU_LOCK : 0;
#endif
#ifdef UCX_HAS_FIXED_ALIGNMENT
    params.alignment = params.max_alignment = UCX_ALIGNMENT;
#endif
    subject *cache = NULL;
    if (ucs_rcache_create(&params, "bench", NULL, &cache) != UCS_OK)
        die("ucs_rcache_create failed");
    return cache;
}

static inline subject *subject_open_identifying(void)
{
    return subject_open(0);
}

static inline void subject_close(subject *cache)
{
    ucs_rcache_destroy(cache);
}

static inline void subject_get(subject *cache, void *addr, size_t len, subject_ref **ref)
{
    const int prot = PROT_READ | PROT_WRITE;
#ifndef UCX_HAS_FIXED_ALIGNMENT
    const ucs_status_t status = ucs_rcache_get(cache, addr, len, UCX_ALIGNMENT, prot, NULL, ref);
#else
    const ucs_status_t status = ucs_rcache_get(cache, addr, len, prot, NULL, ref);
#endif
    if (__builtin_expect(status != UCS_OK, 0))
        die("ucs_rcache_get failed");
}

static inline void subject_put(subject *cache, subject_ref *ref)
{
    ucs_rcache_region_put(cache, ref);
}

/* UCX's gets have no flags, so this is its plain hit. */
static inline void subject_use_with_flags(subject *cache, void *addr, size_t len)
{
    subject_ref *ref;
    subject_get(cache, addr, len, &ref);
    subject_put(cache, ref);
}

/* UCX has no arenas. The row's first get registers the pool. */
static inline void subject_add_arena(subject *cache, void *addr, size_t len)
{
    (void)cache, (void)addr, (void)len;
}

static inline void subject_use_list(subject *cache, const struct iovec *list)
{
    subject_ref *refs[LIST_LENGTH];
    for (size_t i = 0; i < LIST_LENGTH; i++)
        subject_get(cache, list[i].iov_base, list[i].iov_len, &refs[i]);
    for (size_t i = 0; i < LIST_LENGTH; i++)
        subject_put(cache, refs[i]);
}

static inline bool is_host_memory(const void *addr)
{
    return addr != NULL;
}

/* UCX's callers ask what kind of memory they have before they get. */
static inline void subject_use_identifying(subject *cache, void *addr, size_t len)
{
    static bool (*volatile const identify)(const void *addr) = is_host_memory;
    if (identify(addr))
        subject_use_with_flags(cache, addr, len);
}

/* UCX does not tell fast hits from slow ones. */
static inline void subject_expect_fast_hits(subject *cache, size_t first_times)
{
    (void)cache, (void)first_times;
}

static inline void subject_do_nothing(void)
{
    ucs_status_string(UCS_OK);
}
