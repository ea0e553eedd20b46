/* SPDX-License-Identifier: MIT */
/*
 * Finds out whether the provider has a cache of its own. A repeated registration that is no hit
 * does not rule one out: the cache can be full, or learn late of the unmapping of what had the
 * test's address before. So three signs are looked for, and any one is enough. A provider that may
 * show none is taken to have a cache, unless it is known to be off.
 */
#include "probe.h"
#include "../../common/marks.h"
#include "import.h"

#include <errno.h>
#include <rdma/fi_domain.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Such a late invalidation can separate two registrations, but not both pairs of three. */
enum { REPEATS = 3 };

static int register_page(const struct pd_ofi_domain *domain, void *page,
                         struct pd_ofi_region **region)
{
    const uint32_t access = domain->refused & FI_READ ? 0 : PINDOWN_REMOTE_READ;
    const struct pindown_request req = {sizeof req, page, (size_t)getpagesize(), access, 0};
    return pd_ofi_register(domain, &req, region);
}

/* efa-direct refuses the rights for RMA that its device lacks. One that can write can also read. */
static int find_refused_access(struct pd_ofi_domain *domain, void *page,
                               struct pd_ofi_region **region)
{
    int error = register_page(domain, page, region);
    if (error == -EOPNOTSUPP) {
        domain->refused = FI_WRITE;
        error = register_page(domain, page, region);
    }
    if (error == -EOPNOTSUPP) {
        domain->refused |= FI_READ;
        domain->traits.always = domain->traits.by_send = domain->traits.by_write = 0;
        error = register_page(domain, page, region);
    }
    return error;
}

static int deregister(const struct pd_ofi_domain *domain, struct pd_ofi_region *region)
{
    const int error = pd_ofi_deregister(domain, region);
    /* No cache knows this region and would retry, so it gets one more try here. */
    if (error && pd_ofi_deregister(domain, region))
        free(region);
    return error;
}

static bool same_region(const struct pd_ofi_region *a, const struct pd_ofi_region *b)
{
    if (a->raw_size)
        return !memcmp(a->raw_key, b->raw_key, a->raw_size);
    /* A region with no remote rights may have no key. */
    return fi_mr_key(a->mr) == fi_mr_key(b->mr) && fi_mr_key(a->mr) != FI_KEY_NOTAVAIL;
}

/*
 * The first sign is that the provider asks pindown's monitor about the page, whatever the answer.
 * The second is that two registrations get the same key.
 */
static int try_repeating(struct pd_ofi_domain *domain, char *three_pages, size_t page)
{
    struct pd_ofi_region *regions[REPEATS];
    const uint64_t questions = pd_ofi_import_questions();
    int error = find_refused_access(domain, three_pages + page, &regions[0]);
    size_t made = !error;
    while (!error && made < REPEATS &&
           (error = register_page(domain, three_pages + page, &regions[made])) == 0)
        made++;
    if (!error) {
        domain->monitored = pd_ofi_import_questions() != questions;
        domain->provider_cache = domain->monitored || same_region(regions[0], regions[1]) ||
                                 same_region(regions[1], regions[2]);
        domain->fork_marks = pd_middle_is_marked(three_pages, page);
    }
    while (made--) {
        const int failed = deregister(domain, regions[made]);
        error = error ? error : failed;
    }
    return error;
}

/*
 * The third sign is that a read-only page is refused, since the verbs provider's cache asks for
 * write rights on every registration, cached or not. An older EFA does so with no cache, if its
 * device can write. Other providers may refuse such a page for reasons of their own.
 */
static int try_read_only(struct pd_ofi_domain *domain, char *page)
{
    if (mprotect(page, (size_t)getpagesize(), PROT_READ) != 0)
        return pindown_fail(-ENOMEM, "mprotect: %s", strerror(errno));
    struct pd_ofi_region *region;
    const int error = register_page(domain, page, &region);
    if (!error)
        return deregister(domain, region);
    if (error != -EFAULT)
        return error;
    domain->provider_cache = domain->traits.flags & PD_OFI_CACHE_WRITES;
    domain->traits.always |= PD_OFI_WRITE_RIGHTS;
    return 0;
}

static bool has_hidden_cache(const struct pd_ofi_domain *domain)
{
    if (pd_ofi_variable_is("FI_MR_CACHE_MAX_COUNT", "0"))
        return false;
    if (pd_ofi_import_holds_slot())
        return pd_ofi_import_running();
    /* A GPU's memory stays cached, under monitors of its own. */
    if (pd_ofi_variable_is("FI_MR_CACHE_MONITOR", "disabled"))
        return domain->hmem;
    /* libfabric lets its cache be switched off only while no domain has one. */
    return (domain->traits.flags & PD_OFI_HIDES_CACHE) || pindown_libfabric_disable_cache() != 0;
}

int pd_ofi_probe(struct pd_ofi_domain *domain)
{
    const size_t page = (size_t)getpagesize(), len = 3 * page;
    char *const scratch =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (scratch == MAP_FAILED)
        return pindown_fail(-ENOMEM, "no memory for a test registration");
    int error = try_repeating(domain, scratch, page);
    const uint32_t traits = domain->traits.flags;
    if (!error && !domain->provider_cache &&
        (traits & (PD_OFI_CACHE_WRITES | PD_OFI_DEVICE_WRITES)))
        error = try_read_only(domain, scratch);
    if (!error && !domain->provider_cache &&
        (traits & (PD_OFI_HIDES_CACHE | PD_OFI_MAY_HIDE_CACHE))) {
        domain->provider_cache = has_hidden_cache(domain);
        domain->monitored = pd_ofi_import_running();
    }
    munmap(scratch, len);
    return error ? pindown_fail(error, "a test registration failed: %s", pindown_last_error()) : 0;
}
