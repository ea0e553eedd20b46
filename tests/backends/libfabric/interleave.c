/* SPDX-License-Identifier: MIT */
/*
 * Tests the monitor that libfabric imports. The test takes the place of libfabric's cache, so that
 * it can choose the order of calls and hold libfabric's lock. The releases are real.
 */
#include "net.h"
#include "support/harness.h"

#include <dlfcn.h>
#include <errno.h>
#include <pindown/monitor.h>
#include <rdma/fi_ext.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static struct fid_mem_monitor *monitor;
static uint32_t version_claimed = FI_VERSION(1, 17);
static pthread_mutex_t libfabric_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(const void *) last_dropped;
static struct {
    int calls, first, last; /* calls number first to last fail */
} fault;

static bool fails(void)
{
    fault.calls++;
    return fault.calls >= fault.first && fault.calls <= fault.last;
}

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int pindown_watcher_open(const struct pindown_watcher_options *options,
                         struct pindown_watcher **watcher)
{
    return fails() ? pindown_fail(-ENOMEM, "injected")
                   : REAL(pindown_watcher_open)(options, watcher);
}

int pindown_watch_add(struct pindown_watcher *watcher, const void *addr, size_t len, unsigned flags,
                      void *tag, struct pindown_watch **watch)
{
    return fails() ? pindown_fail(-ENOMEM, "injected")
                   : REAL(pindown_watch_add)(watcher, addr, len, flags, tag, watch);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attr, void *(*start_routine)(void *),
                   void *arg)
{
    return fails() ? EAGAIN : REAL(pthread_create)(thread, attr, start_routine, arg);
}

static void notify(struct fid_mem_monitor *from, const void *addr, size_t len)
{
    pthread_mutex_lock(&libfabric_lock);
    from->export_ops->unsubscribe(from, addr, len);
    last_dropped = addr;
    pthread_mutex_unlock(&libfabric_lock);
}

static int import(struct fid *cache, struct fid *imported, uint64_t flags)
{
    static struct fi_ops_mem_notify ops = {sizeof ops, notify};
    (void)cache, (void)flags;
    if (fails())
        return -FI_EBUSY;
    monitor = (struct fid_mem_monitor *)imported;
    monitor->import_ops = &ops;
    return 0;
}

static int close_cache(struct fid *cache)
{
    (void)cache;
    return 0;
}

/* This replaces libfabric's fi_open(), also for the calls that pindown-libfabric makes. */
int fi_open(uint32_t version, const char *name, void *attr, size_t attr_len, uint64_t flags,
            struct fid **fid, void *context)
{
    static struct fi_ops ops = {.size = sizeof ops, .close = close_cache, .bind = import};
    static struct fid cache = {.ops = &ops};
    (void)version, (void)attr, (void)attr_len, (void)flags, (void)context;
    CHECK(strcmp(name, "mr_cache") == 0);
    *fid = &cache;
    return fails() ? -FI_ENOMEM : 0;
}

uint32_t fi_version(void)
{
    return version_claimed;
}

static int start(void)
{
    return monitor->export_ops->start(monitor);
}

static void set_up(void)
{
    CHECK_OK(pindown_libfabric_install_monitor(NULL));
    if (start() != 0)
        test_skip("no monitor works here");
}

static void entry_goes(const char *page)
{
    monitor->export_ops->unsubscribe(monitor, page + 8, 100);
}

static bool admitted(const char *page)
{
    const bool refused = monitor->export_ops->subscribe(monitor, page + 8, 100) != 0;
    if (refused)
        entry_goes(page);
    return !refused;
}

static bool valid(const char *page)
{
    return monitor->export_ops->valid(monitor, page + 8, 100);
}

static struct pindown_libfabric_monitor_stats stats(void)
{
    struct pindown_libfabric_monitor_stats now = {.size = sizeof now};
    CHECK_OK(pindown_libfabric_monitor_stats(&now));
    return now;
}

static char *cached_page(void)
{
    char *const page = map_pages(PAGE);
    CHECK(!admitted(page));
    CHECK(admitted(page));
    CHECK(valid(page));
    return page;
}

static void discard(char *page)
{
    CHECK_EQ(madvise(page, PAGE, MADV_DONTNEED), 0);
}

static void await_drops(uint64_t count)
{
    while (stats().dropped < count)
        usleep(1000);
}

TEST(a_second_domain_does_not_revive_a_stale_entry)
{
    set_up();
    char *const page = cached_page(), *const untouched = cached_page();
    pthread_mutex_lock(&libfabric_lock);
    discard(page); /* as free() does under that lock */
    CHECK(!admitted(page));
    CHECK(admitted(page));
    CHECK(!valid(page));
    CHECK(valid(untouched));
    pthread_mutex_unlock(&libfabric_lock);
    await_drops(1);
    CHECK(last_dropped == page + 8);
    CHECK(admitted(page) && valid(page));
}

TEST(from_2_6_on_a_range_stays_stale_until_every_entry_has_gone)
{
    version_claimed = FI_VERSION(2, 6);
    set_up();
    char *const page = cached_page(), *const untouched = cached_page();
    CHECK(admitted(page)); /* by a second domain */
    discard(page);
    for (int domain = 0; domain < 2; domain++) {
        CHECK(!valid(page));
        CHECK(!admitted(page) && !admitted(page));
        CHECK(!valid(page) && valid(untouched));
        entry_goes(page);
    }
    CHECK(!admitted(page));
    CHECK(admitted(page) && valid(page));
    CHECK(stats().dropped == 1 && !last_dropped);
}

static void *discard_and_register(void *page)
{
    discard(page);
    CHECK(!admitted(page));
    return NULL;
}

TEST(a_watch_younger_than_the_registration_is_not_trusted)
{
    set_up();
    cached_page();
    char *const page = map_pages(PAGE);
    /* This thread has now registered the page, and has yet to subscribe. */
    pthread_t other;
    CHECK_EQ(pthread_create(&other, NULL, discard_and_register, page), 0);
    CHECK_EQ(pthread_join(other, NULL), 0);
    CHECK(!admitted(page));
    CHECK(admitted(page));
    /* A release between the registration and its subscribe must be refused too. */
    discard(page);
    CHECK(!admitted(page));
}

static const char *const versions[] = {"1.17", "2.6", NULL};

/* A followed domain, whose provider looks in its cache, registers, and then asks the monitor. */
static struct fid_domain *followed;
static struct {
    const char *entry;
    void (*meanwhile)(char *page); /* runs once, between the registration and the question */
} provider;

static int provider_reg(struct fid *domain, const void *addr, size_t len, uint64_t access,
                        uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                        void *context)
{
    (void)domain, (void)access, (void)offset, (void)key, (void)flags, (void)mr;
    char *const page = (char *)addr - 8;
    if (context || len != 100) /* a domain with no cache, or a hit on a part of an entry */
        return 0;
    if (provider.entry == page && last_dropped != addr) {
        if (valid(page))
            return 0;
        entry_goes(page);
    }
    last_dropped = NULL;
    if (provider.meanwhile)
        provider.meanwhile(page);
    provider.meanwhile = NULL;
    provider.entry = admitted(page) ? page : NULL;
    return 0;
}

static int provider_domain(struct fid_fabric *fabric, struct fi_info *info,
                           struct fid_domain **domain, void *context)
{
    static struct fi_ops_mr ops = {.size = sizeof ops, .reg = provider_reg};
    static struct fid_domain only = {.mr = &ops};
    (void)fabric, (void)info, (void)context;
    *domain = &only;
    return 0;
}

static struct fid_fabric *set_up_followed(int version)
{
    static struct fi_ops_fabric ops = {.size = sizeof ops, .domain = provider_domain};
    static struct fid_fabric fabric = {.ops = &ops};
    version_claimed = version ? FI_VERSION(2, 6) : version_claimed;
    set_up();
    for (int twice = 0; twice < 2; twice++)
        CHECK_OK(pindown_libfabric_follow(&fabric));
    CHECK_EQ(fi_domain(&fabric, NULL, &followed, NULL), 0);
    return &fabric;
}

static void register_followed(const char *addr, size_t len, void *context)
{
    CHECK_EQ(fi_mr_reg(followed, addr, len, 0, 0, 0, 0, &(struct fid_mr *){NULL}, context), 0);
}

TEST_EACH(a_followed_domain_registers_new_pages_once, versions)
{
    set_up_followed(variant);
    char *const page = map_pages(PAGE);
    for (uint64_t round = 1; round <= 20; round++) {
        register_followed(page + 8, 100, NULL);
        register_followed(page + 8, 100, NULL);
        CHECK(stats().kept == round && stats().hits == round && stats().deferred == 0);
        for (size_t len = 1; len < 10; len++)
            register_followed(page + 16, len, NULL);
        CHECK_EQ(stats().watches, 1);
        discard(page);
    }
}

/* EFA registers with its shm domain at this point. */
static void discard_and_register_below(char *page)
{
    discard(page);
    register_followed(page + 8, 100, &provider);
}

TEST_EACH(a_release_during_a_followed_call_is_not_missed, versions)
{
    set_up_followed(variant);
    char *const page = map_pages(PAGE);
    for (int round = 0; round < 4; round++) {
        register_followed(page + 8, 100, NULL);
        CHECK(provider.entry == page);
        discard(page);
        provider.meanwhile = round % 2 ? discard : discard_and_register_below;
        register_followed(page + 8, 100, NULL);
        CHECK(!provider.meanwhile && !provider.entry);
    }
}

/* A followed call begins without libfabric's lock, and so can fall between any two of its steps. */
TEST(a_followed_call_does_not_make_a_refused_entry_count)
{
    set_up_followed(1);
    char *const page = cached_page();
    discard(page);
    register_followed(page + 8, 100, &provider);
    CHECK(monitor->export_ops->subscribe(monitor, page + 8, 100) != 0); /* in a second domain */
    register_followed(map_pages(PAGE), 1, &provider);
    entry_goes(page);
    CHECK(!valid(page));
}

static struct fi_ops_fabric below_other_follower;
static int others_calls;

static int other_follower(struct fid_fabric *fabric, struct fi_info *info,
                          struct fid_domain **domain, void *context)
{
    CHECK_EQ(others_calls++, 0);
    return below_other_follower.domain(fabric, info, domain, context);
}

/* pindown run follows fabrics too, and psm returns an open fabric or domain again. */
TEST(what_is_followed_already_is_left_alone)
{
    struct fid_fabric *const fabric = set_up_followed(0);
    struct fi_ops_fabric ops = below_other_follower = *fabric->ops;
    ops.domain = other_follower;
    fabric->ops = &ops;
    CHECK_OK(pindown_libfabric_follow(fabric));
    CHECK_EQ(fi_domain(fabric, NULL, &followed, NULL), 0);
    register_followed(map_pages(PAGE) + 8, 100, NULL);
    CHECK(others_calls == 1 && stats().kept == 1);
}

static struct {
    int running, entries;
    bool refuses;
} guest;

static int guest_start(struct fid_mem_monitor *self)
{
    (void)self;
    guest.running += !guest.refuses;
    return guest.refuses ? -FI_ENOSYS : 0;
}

static void guest_stop(struct fid_mem_monitor *self)
{
    (void)self;
    guest.running--;
}

static int guest_subscribe(struct fid_mem_monitor *self, const void *addr, size_t len)
{
    (void)self, (void)addr, (void)len;
    guest.entries++;
    return guest.refuses ? -FI_EFAULT : 0;
}

static void guest_unsubscribe(struct fid_mem_monitor *self, const void *addr, size_t len)
{
    (void)self, (void)addr, (void)len;
    guest.entries--;
}

static bool guest_valid(struct fid_mem_monitor *self, const void *addr, size_t len)
{
    (void)self, (void)addr, (void)len;
    return !guest.refuses;
}

TEST(either_monitor_in_a_shared_slot_can_refuse)
{
    static struct fi_ops_mem_monitor ops = {sizeof ops,      guest_start,       guest_stop,
                                            guest_subscribe, guest_unsubscribe, guest_valid};
    struct fid_mem_monitor other = {.fid.fclass = FI_CLASS_MEM_MONITOR, .export_ops = &ops};
    struct fid *slot;
    version_claimed = FI_VERSION(2, 6);
    CHECK_EQ(pindown_libfabric_share_monitor(&slot), -ENOENT);
    set_up();
    CHECK_OK(pindown_libfabric_share_monitor(&slot));
    CHECK_EQ(fi_import_fid(slot, &other.fid, 0), -FI_EBUSY);
    monitor->export_ops->stop(monitor);
    CHECK_EQ(fi_import_fid(slot, &other.fid, 0), 0);
    CHECK_EQ(fi_import_fid(slot, &other.fid, 0), -FI_EBUSY);

    guest.refuses = true;
    CHECK_EQ(start(), -FI_ENOSYS);
    guest.refuses = false;
    CHECK(start() == 0 && guest.running == 1);
    char *const page = cached_page(), *const untouched = cached_page();
    guest.refuses = true;
    CHECK(!valid(page) && !admitted(page));
    guest.refuses = false;
    CHECK(valid(page) && guest.entries == 2);
    other.import_ops->notify(&other, page, 8);
    other.import_ops->notify(&other, page + 108, 8);
    CHECK(valid(page));
    other.import_ops->notify(&other, page, 9);
    CHECK(!valid(page) && valid(untouched));

    monitor->export_ops->stop(monitor);
    CHECK(fi_close(&other.fid) == 0 && fi_close(slot) == 0);
    CHECK(start() == 0 && guest.running == 0);
}

TEST(a_release_is_passed_on_with_no_further_call)
{
    set_up();
    char *const page = cached_page();
    CHECK_EQ(munmap(page, PAGE), 0);
    await_drops(1);
    CHECK(last_dropped == page + 8 && stats().watches == 0);
}

TEST(memory_that_cannot_be_watched_is_never_cached)
{
    set_up();
    char *const shared = mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED && !admitted(shared) && !admitted(shared));
    CHECK(monitor->export_ops->subscribe(monitor, shared + 8, 0) != 0);
    CHECK(monitor->export_ops->subscribe(monitor, shared, SIZE_MAX) != 0);
    CHECK(stats().unwatched == 4 && stats().watches == 0);
}

TEST_EACH(watches_are_bounded_and_no_entry_outlives_its_watch, versions)
{
    enum { BOUND = 14336, PAGES = 1024 };
    version_claimed = variant ? FI_VERSION(2, 6) : version_claimed;
    set_up();
    char *const idle = cached_page(), *const busy = cached_page();
    char *const pages = map_pages(PAGES * PAGE);
    for (size_t i = 0; i < 3 * BOUND; i++)
        CHECK(!admitted(pages + i * 64) && valid(busy));
    CHECK_EQ(stats().watches, BOUND);
    if (variant == 0) {
        await_drops(1);
        CHECK(last_dropped == idle + 8);
    } else {
        CHECK(valid(idle));
    }
    CHECK(admitted(busy));
    cached_page();
}

TEST(the_last_domain_takes_the_watches_with_it)
{
    set_up();
    cached_page();
    CHECK_EQ(pindown_libfabric_disable_cache(), -EBUSY);
    monitor->export_ops->stop(monitor);
    CHECK_EQ(stats().watches, 0);
    CHECK_EQ(start(), 0);
    cached_page();
    monitor->export_ops->stop(monitor);
    CHECK_OK(pindown_libfabric_disable_cache());
    CHECK_OP(start(), <, 0);
}

TEST(a_child_trusts_nothing_that_it_inherits)
{
    set_up();
    char *const page = cached_page();
    const pid_t child = fork();
    if (child == 0) {
        CHECK(!valid(page));
        await_drops(1);
        char *const own = cached_page();
        discard(own);
        await_drops(2);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(valid(page) && stats().dropped == 0);
}

static const char *const switches[] = {"FI_MR_CACHE_MONITOR", "PINDOWN_MONITOR", NULL};

TEST_EACH(disabled_turns_the_cache_off, switches)
{
    setenv(switches[variant], "disabled", 1);
    CHECK_OK(pindown_libfabric_install_monitor(NULL));
    CHECK_OP(start(), <, 0);
}

TEST(bad_options_are_refused)
{
    struct pindown_libfabric_monitor_options options = {.size = sizeof options, .flags = 1};
    CHECK_EQ(pindown_libfabric_install_monitor(&options), -E2BIG);
    options = (struct pindown_libfabric_monitor_options){sizeof options, PINDOWN_MONITOR_MANUAL, 0};
    CHECK_EQ(pindown_libfabric_install_monitor(&options), -EINVAL);
    set_up();
    cached_page();
}

static void an_admitted_entry_goes_stale(char *page)
{
    bool cached = false;
    for (int tries = 0; tries < 3 && !cached; tries++)
        cached = admitted(page);
    if (!cached)
        return;
    CHECK(valid(page));
    pthread_mutex_lock(&libfabric_lock);
    discard(page);
    CHECK(!valid(page));
    entry_goes(page);
    pthread_mutex_unlock(&libfabric_lock);
}

/* Returns whether a fault was injected. */
static bool use_the_monitor(void)
{
    const int error = pindown_libfabric_install_monitor(NULL);
    struct pindown_libfabric_monitor_stats none = {.size = sizeof none};
    if (error) {
        CHECK(error < 0 && *pindown_last_error());
        CHECK_EQ(pindown_libfabric_monitor_stats(&none), -ENOENT);
    } else {
        CHECK_EQ(start(), 0);
        for (int i = 0; i < 3; i++)
            an_admitted_entry_goes_stale(map_pages(PAGE));
    }
    const bool failed = fault.calls >= fault.first;
    fault.last = 0;
    set_up();
    an_admitted_entry_goes_stale(cached_page());
    monitor->export_ops->stop(monitor);
    CHECK_EQ(stats().watches, 0);
    return failed;
}

static const char *const durations[] = {"once", "from_then_on", NULL};

/* libfabric never gives up an imported monitor, so each failure gets a process of its own. */
TEST_EACH_FOR(no_failure_makes_an_entry_stale_or_lasts, durations, 180)
{
    enum { NOTHING_FAILED = 10 };
    struct fi_param *params;
    CHECK_EQ(fi_getparams(&params, &(int){0}), 0); /* starts libfabric, once for all */
    fi_freeparams(params);
    int status = 0;
    for (fault.first = 1; status == 0; fault.first++) {
        fault.last = variant ? INT32_MAX : fault.first;
        const pid_t child = fork();
        if (child == 0)
            _exit(use_the_monitor() ? 0 : NOTHING_FAILED);
        CHECK_EQ(waitpid(child, &status, 0), child);
    }
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == NOTHING_FAILED);
    CHECK_OP(fault.first, >, 8);
}
