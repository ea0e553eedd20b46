/* SPDX-License-Identifier: MIT */
/* The recording backend that recorder.h declares. */
#include "recorder.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct recorder recorder;
struct pindown_cache *cache;
size_t page;

static size_t whole_pages(const struct pin *pin)
{
    const uintptr_t start = (uintptr_t)pin->addr;
    return ((start + pin->len + page - 1) / page - start / page) * page;
}

static void raise_to(_Atomic size_t *most, size_t value)
{
    size_t seen = *most;
    while (seen < value && !atomic_compare_exchange_weak(most, &seen, value))
        continue;
}

static int record_pin(void *ctx, const struct pindown_request *req, void **handle)
{
    CHECK(ctx == &recorder);
    CHECK_OP(req->size, >=, sizeof *req);
    const int error = recorder.before_pin ? recorder.before_pin(req) : 0;
    if (error)
        return error;
    const size_t index = recorder.count++;
    CHECK_OP(index, <, MAX_PINS);
    struct pin *const pin = &recorder.pins[index];
    *pin = (struct pin){req->addr, req->len, req->access, req->flags, true};
    raise_to(&recorder.most_live, ++recorder.live);
    const size_t bytes = whole_pages(pin);
    raise_to(&recorder.most_bytes, atomic_fetch_add(&recorder.live_bytes, bytes) + bytes);
    *handle = pin;
    return 0;
}

static int record_unpin(void *ctx, void *handle)
{
    CHECK(ctx == &recorder);
    struct pin *const pin = handle;
    const int error = recorder.before_unpin ? recorder.before_unpin(pin) : 0;
    if (error)
        return error;
    if (!atomic_exchange(&pin->live, false))
        FAIL("%p was unpinned twice", (void *)pin->addr);
    recorder.live--;
    recorder.live_bytes -= whole_pages(pin);
    return 0;
}

__attribute__((constructor)) static void set_up(void)
{
    page = (size_t)sysconf(_SC_PAGESIZE);
    recorder.backend = (struct pindown_backend){
        .size = sizeof recorder.backend, .pin = record_pin, .unpin = record_unpin};
    recorder.options.size = sizeof recorder.options;
    unsetenv("PINDOWN_MONITOR");
    unsetenv("PINDOWN_MAX_BYTES");
    unsetenv("PINDOWN_MAX_REGIONS");
    unsetenv("PINDOWN_SHARED");
    unsetenv("PINDOWN_LOG");
}

int try_open(void)
{
    return pindown_open(&recorder.backend, &recorder, &recorder.options, &cache);
}

void open_cache(enum pindown_monitor monitor)
{
    recorder.options.monitor = monitor;
    const int error = try_open();
    if (error == -ENOSYS)
        test_skip("%s", pindown_last_error());
    CHECK_OK(error);
    struct pindown_monitor_info info = {.size = sizeof info};
    CHECK_OK(pindown_describe(cache, &info));
    if (info.monitor == PINDOWN_MONITOR_DISABLED && monitor != PINDOWN_MONITOR_DISABLED)
        test_skip("%s", info.why);
}

char *map_pages_as(size_t count, int protection, int flags)
{
    char *const fenced =
        mmap(NULL, (count + 2) * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(fenced != MAP_FAILED);
    char *const addr = fenced + page;
    CHECK(mmap(addr, count * page, protection, flags | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == addr);
    return addr;
}

char *map_pages(size_t count)
{
    return map_pages_as(count, PROT_READ | PROT_WRITE, MAP_PRIVATE);
}

void replace_pages(char *addr, size_t len)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    CHECK(mmap(addr, len, PROT_READ | PROT_WRITE, flags, -1, 0) == addr);
}

const struct pin *pin_of(const struct pindown_ref *ref)
{
    return ref->handle;
}

static void check_serves(const struct pindown_ref *ref, const char *addr, size_t len,
                         unsigned access)
{
    const struct pin *const pin = pin_of(ref);
    CHECK(pin->live);
    CHECK(pin->addr <= addr && addr + len <= pin->addr + pin->len);
    CHECK_EQ(pin->access & access, access);
    void *start;
    size_t size;
    pindown_ref_range(ref, &start, &size);
    CHECK(start == pin->addr && size == pin->len);
}

int try_get(void *addr, size_t len, unsigned access, unsigned flags, struct pindown_ref **ref)
{
    const struct pindown_request request = {sizeof request, addr, len, access, flags};
    const int error =
        flags ? pindown_get_ex(cache, &request, ref) : pindown_get(cache, addr, len, access, ref);
    if (!error)
        check_serves(*ref, addr, len, access);
    return error;
}

struct pindown_ref *hold_with(void *addr, size_t len, unsigned access, unsigned flags)
{
    struct pindown_ref *ref;
    CHECK_OK(try_get(addr, len, access, flags, &ref));
    return ref;
}

struct pindown_ref *hold(void *addr, size_t len, unsigned access)
{
    return hold_with(addr, len, access, 0);
}

const struct pin *use(void *addr, size_t len, unsigned access)
{
    struct pindown_ref *const ref = hold(addr, len, access);
    const struct pin *const pin = pin_of(ref);
    pindown_put(ref);
    return pin;
}

bool cached(void *addr, size_t len, unsigned access)
{
    struct pindown_ref *ref;
    const int error = try_get(addr, len, access, PINDOWN_REQUEST_LOOKUP, &ref);
    if (error == -ENOENT)
        return false;
    CHECK_OK(error);
    pindown_put(ref);
    return true;
}

struct pindown_stats stats(void)
{
    struct pindown_stats now = {.size = sizeof now};
    CHECK_OK(pindown_stats(cache, &now));
    return now;
}
