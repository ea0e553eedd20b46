/* SPDX-License-Identifier: MIT */
#include "os/populate.h"

#include "os/parallel.h"
#include "os/syscall.h"
#include "os/uapi.h"

#define CHUNK ((uintptr_t)32 << 20)

/* From <linux/futex.h>, which not every libc's headers have. */
enum { CMP_REQUEUE = 128 + 4, WAKE_OP = 128 + 5, OP_OR_ZERO = 2 << 28 };

/* For kernels before Linux 5.14. A futex call has the kernel read a word, or OR 0 into it. */
static bool touch(uintptr_t page, bool write)
{
    uint32_t unused = 0;
    const long result = write ? pd_syscall(SYS_futex, &unused, WAKE_OP, 0, 0, page, OP_OR_ZERO)
                              : pd_syscall(SYS_futex, page, CMP_REQUEUE, 0, 0, &unused, 0);
    return result >= 0 || result == -EAGAIN;
}

static bool populate(struct pd_span pages, bool write)
{
    const int advice = write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    const long error = pd_syscall(SYS_madvise, pages.start, pd_span_len(pages), advice);
    if (error != -EINVAL || pd_syscall_sure(SYS_madvise, pages.start, 0, advice) == 0)
        return !error;
    while (pages.start < pages.end && touch(pages.start, write))
        pages.start += pd_page_mask() + 1;
    return pages.start == pages.end;
}

struct work {
    struct pd_span pages;
    bool write;
    _Atomic uintptr_t next; /* a multiple of CHUNK, so that no two threads share a huge page */
    atomic_bool failed;
};

static void populate_chunks(void *ctx, size_t index)
{
    (void)index;
    struct work *const work = ctx;
    for (uintptr_t at; !atomic_load(&work->failed) &&
                       (at = atomic_fetch_add(&work->next, CHUNK)) < work->pages.end;) {
        if (!populate(pd_span_common(work->pages, (struct pd_span){at, at + CHUNK}), work->write))
            atomic_store(&work->failed, true);
    }
}

bool pd_populate(struct pd_span pages, unsigned how)
{
    size_t threads = how & PD_POPULATE_PARALLEL ? pd_span_len(pages) / CHUNK : 0;
    if (threads < 2)
        return populate(pages, how & PD_POPULATE_WRITE);
    const size_t cpus = pd_usable_cpus();
    threads = threads < cpus ? threads : cpus;
    struct work work = {pages, how & PD_POPULATE_WRITE, pages.start & -CHUNK, false};
    pd_in_parallel(threads < PD_MAX_JOBS ? threads : PD_MAX_JOBS, populate_chunks, &work);
    return !atomic_load(&work.failed);
}
