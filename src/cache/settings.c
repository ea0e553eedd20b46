/* SPDX-License-Identifier: MIT */
#include "cache/settings.h"

#include <errno.h>

#include "cache/query.h"
#include "os/settings.h"

/* A cache has the first kind of flag if all of its domains do, and the second if any does. */
enum {
    PERMISSIONS = PINDOWN_BACKEND_FORK_SAFE | PINDOWN_BACKEND_ANY_THREAD |
                  PINDOWN_BACKEND_FORK_UNPINS | PINDOWN_BACKEND_PLAIN_ERRORS |
                  PINDOWN_BACKEND_PINNING_THREAD | PINDOWN_BACKEND_ON_DEMAND,
    HAZARDS = PINDOWN_BACKEND_FORK_HOLES | PINDOWN_BACKEND_FORK_MOVES | PINDOWN_BACKEND_USER_LIMIT,
    KNOWN_OPTION_FLAGS = PINDOWN_OPTION_CACHE_FIRST_USE | PINDOWN_OPTION_KEEP_AT_FORK |
                         PINDOWN_OPTION_WIDEN | PINDOWN_OPTION_MERGE_REMOTE,
};

static int read_log_level(struct pindown_options *options)
{
    static const char *const words[] = {"off", "error", "warn", "info", "debug", NULL};
    uint32_t index = (options->log ? PINDOWN_LOG_WARN : PINDOWN_LOG_OFF) - PINDOWN_LOG_OFF;
    const uint32_t given = options->log_level;
    if (given != PINDOWN_LOG_DEFAULT && given <= PINDOWN_LOG_DEBUG)
        return 0;
    const int error = given ? pindown_fail(-EINVAL, "%u is not an enum pindown_log_level", given)
                            : pd_setting_word("PINDOWN_LOG", words, &index);
    options->log_level = index + PINDOWN_LOG_OFF;
    return error;
}

static int check_flags(const struct pindown_options *options)
{
    if (options->flags & ~(uint32_t)KNOWN_OPTION_FLAGS || options->reserved)
        return pindown_fail(-E2BIG, "struct pindown_options: unknown flags, or reserved is not 0");
    return 0;
}

static int read_shared(struct pindown_options *options)
{
    static const char *const words[] = {"auto", "check", "trust", "never", NULL};
    if (options->shared > PINDOWN_SHARED_NEVER)
        return pindown_fail(-EINVAL, "%ju is not an enum pindown_shared",
                            (uintmax_t)options->shared);
    uint32_t index = (uint32_t)options->shared;
    const int error = index ? 0 : pd_setting_word("PINDOWN_SHARED", words, &index);
    options->shared = index;
    return error;
}

/* A given limit of 0 is none. */
static size_t within(size_t limit, size_t given)
{
    return given && given < limit ? given : limit;
}

int pd_read_options(const struct pindown_options *given, struct pindown_cache *cache)
{
    struct pindown_options *const options = &cache->options;
    int error = pindown_read_struct("struct pindown_options", given, sizeof *options, options);
    if (!error)
        error = read_log_level(options);
    if (!error)
        error = check_flags(options);
    if (!error)
        error = pd_monitor_read_setting(&options->monitor);
    if (!error)
        error = read_shared(options);
    if (!error && !options->max_bytes)
        error = pd_setting_amount("PINDOWN_MAX_BYTES", true, &options->max_bytes);
    if (!error && !options->max_regions)
        error = pd_setting_amount("PINDOWN_MAX_REGIONS", false, &options->max_regions);
    if (!error && !options->max_host_bytes)
        error = pd_setting_amount("PINDOWN_MAX_HOST_BYTES", true, &options->max_host_bytes);
    if (!error && !options->max_device_bytes)
        error = pd_setting_amount("PINDOWN_MAX_DEVICE_BYTES", true, &options->max_device_bytes);
    if (error)
        return error;

    cache->budgeted = !options->max_bytes && !options->max_host_bytes;
    cache->adapter_count = options->identify != NULL;
    options->max_bytes = options->max_bytes ? options->max_bytes : SIZE_MAX;
    options->max_host_bytes = within(options->max_bytes, options->max_host_bytes);
    options->max_device_bytes = within(options->max_bytes, options->max_device_bytes);
    options->max_regions = options->max_regions ? options->max_regions : SIZE_MAX;
    return 0;
}

static unsigned with_implied(const struct pindown_backend *backend, unsigned access)
{
    for (unsigned before = ~0U; access != before;) {
        before = access;
        access = pd_with_local_write(access | backend->implied_always);
        access |= access & PINDOWN_LOCAL_WRITE ? backend->implied_by_local_write : 0;
        access |= access & PINDOWN_REMOTE_READ ? backend->implied_by_remote_read : 0;
        access |= access & PINDOWN_REMOTE_WRITE ? backend->implied_by_remote_write : 0;
    }
    return access;
}

static int read_backend(const struct pindown_backend *given, struct pindown_backend *backend)
{
    const int error =
        pindown_read_struct("struct pindown_backend", given, sizeof *backend, backend);
    if (error)
        return error;
    const uintmax_t unknown = backend->flags & ~(uint64_t)(PERMISSIONS | HAZARDS);
    if (!backend->pin || !backend->unpin)
        return pindown_fail(-EINVAL, "the backend needs both pin and unpin");
    if (unknown)
        return pindown_fail(-E2BIG, "unknown backend flags %#jx", unknown);
    if (backend->alignment & (backend->alignment - 1))
        return pindown_fail(-EINVAL, "the backend's alignment, %zu, is not a power of two",
                            backend->alignment);
    if (with_implied(backend, PD_ACCESSES - 1) >= PD_ACCESSES)
        return pindown_fail(-EINVAL, "the backend implies unknown access bits");
    return 0;
}

static void add_domain(struct pindown_cache *cache, const struct pindown_backend *one, void *ctx)
{
    struct pindown_backend *const all = &cache->backend;
    cache->domains[cache->domain_count++] =
        (struct pd_domain){one->pin, one->unpin, one->release, ctx};
    all->max_len = within(all->max_len, one->max_len);
    cache->options.max_regions = within(cache->options.max_regions, one->max_regions);
    all->alignment = one->alignment > all->alignment ? one->alignment : all->alignment;
    all->flags = (all->flags & (one->flags | HAZARDS)) | (one->flags & HAZARDS);
    all->implied_always |= one->implied_always;
    all->implied_by_local_write |= one->implied_by_local_write;
    all->implied_by_remote_read |= one->implied_by_remote_read;
    all->implied_by_remote_write |= one->implied_by_remote_write;
}

int pd_read_backends(const struct pindown_backend *const *given, void *const *ctxs, size_t count,
                     struct pindown_cache *cache)
{
    if (count < 1 || count > PINDOWN_MAX_DOMAINS)
        return pindown_fail(-EINVAL, "a cache has 1 to %d domains, not %zu", PINDOWN_MAX_DOMAINS,
                            count);
    cache->backend =
        (struct pindown_backend){.max_len = SIZE_MAX, .alignment = 1, .flags = PERMISSIONS};
    for (size_t i = 0; i < count; i++) {
        struct pindown_backend one;
        const int error = read_backend(given[i], &one);
        if (error)
            return count > 1 ? pindown_fail(error, "domain %zu: %s", i, pindown_last_error())
                             : error;
        add_domain(cache, &one, ctxs[i]);
    }
    if (count > 1 && cache->backend.flags & PINDOWN_BACKEND_USER_LIMIT)
        return pindown_fail(-EINVAL, "a backend with PINDOWN_BACKEND_USER_LIMIT needs a cache of "
                                     "its own");
    /* The thread of an entry's miss need not be the one that pins it. */
    if (count > 1)
        cache->backend.flags &= ~(uint64_t)PINDOWN_BACKEND_PINNING_THREAD;
    cache->backend.pin = cache->domains->pin;
    for (unsigned access = 0; access < PD_ACCESSES; access++)
        cache->granted[access] = (uint8_t)with_implied(&cache->backend, access);
    return 0;
}
