/* SPDX-License-Identifier: MIT */
/*
 * Finds out whether the provider has a cache of its own. A repeated registration that is no hit
 * does not rule one out: the cache can be full, or learn late of the unmapping of what had the
 * test's address before. So three signs are looked for, and any one is enough.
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
    const struct pindown_request req = {sizeof req, page, (size_t)getpagesize(),
                                        PINDOWN_REMOTE_READ, 0};
    return pd_ofi_register(domain, &req, region);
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
    return fi_mr_key(a->mr) == fi_mr_key(b->mr);
}

/*
 * The first sign is that the provider asks pindown's monitor about the page, whatever the answer.
 * The second is that two registrations get the same key.
 */
static int try_repeating(struct pd_ofi_domain *domain, char *three_pages, size_t page)
{
    struct pd_ofi_region *regions[REPEATS];
    const uint64_t questions = pd_ofi_import_questions();
    size_t made = 0;
    int error = 0;
    while (made < REPEATS &&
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
 * write rights on every registration, cached or not. Other providers may refuse such a page for
 * reasons of their own.
 */
static int try_read_only(struct pd_ofi_domain *domain, char *page)
{
    if (mprotect(page, (size_t)getpagesize(), PROT_READ) != 0)
        return pindown_fail(-ENOMEM, "mprotect: %s", strerror(errno));
    struct pd_ofi_region *region;
    const int error = register_page(domain, page, &region);
    if (!error)
        return deregister(domain, region);
    domain->provider_cache = error == -EFAULT;
    return domain->provider_cache ? 0 : error;
}

int pd_ofi_probe(struct pd_ofi_domain *domain)
{
    const size_t page = (size_t)getpagesize(), len = 3 * page;
    char *const scratch =
        mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (scratch == MAP_FAILED)
        return pindown_fail(-ENOMEM, "no memory for a test registration");
    int error = try_repeating(domain, scratch, page);
    if (!error && !domain->provider_cache && domain->verbs)
        error = try_read_only(domain, scratch);
    munmap(scratch, len);
    return error ? pindown_fail(error, "a test registration failed: %s", pindown_last_error()) : 0;
}
