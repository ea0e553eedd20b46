/* SPDX-License-Identifier: MIT */
#include "fork.h"
#include "../../common/marks.h"
#include "region.h"

#include <errno.h>
#include <pindown/pindown.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int probe_marks(struct ibv_pd *pd, char *three_pages, size_t page, bool *marked)
{
    struct ibv_mr *mr;
    const int error =
        pd_verbs_register(pd, (struct pd_verbs_range){three_pages + page, page, .fd = -1}, 0, &mr);
    if (error)
        return error;
    *marked = pd_middle_is_marked(three_pages, page);
    return pd_verbs_discard(mr);
}

/*
 * Where the kernel needs no MADV_DONTFORK marks, ibv_is_fork_initialized() says only that, and not
 * whether libibverbs sets them anyway. So a test registration is made. The answer holds for good,
 * as ibv_fork_init() refuses to work after a registration.
 */
int pd_verbs_find_fork(struct ibv_pd *pd, struct pd_verbs_fork *found)
{
    const enum ibv_fork_status status = ibv_is_fork_initialized();
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *const scratch =
        mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (scratch == MAP_FAILED)
        return pindown_fail(-ENOMEM, "cannot map a scratch page: %s", strerror(errno));
    bool marked = false;
    const int error = probe_marks(pd, scratch, page, &marked);
    munmap(scratch, 3 * page);
    if (error)
        return error;
    found->marked = marked || status == IBV_FORK_ENABLED;
    found->needs_marks = status != IBV_FORK_UNNEEDED;
    return 0;
}

int pd_verbs_mark(const void *addr, size_t len)
{
    const size_t offset = (uintptr_t)addr % (size_t)sysconf(_SC_PAGESIZE);
    if (madvise((char *)addr - offset, len + offset, MADV_DONTFORK) == 0)
        return 0;
    const int error = errno;
    return pindown_fail(-error, "cannot keep registered pages from a child: %s", strerror(error));
}
