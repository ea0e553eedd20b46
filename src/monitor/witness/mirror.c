/* SPDX-License-Identifier: MIT */
#include "monitor/witness/mirror.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "monitor/quota.h"
#include "monitor/userfaultfd/descriptor.h"
#include "monitor/witness/record.h"
#include "os/huge_pages.h"
#include "os/syscall.h"
#include "os/wiped.h"

/* Witnesses together take at most this share of RLIMIT_AS, or of the address space. */
enum { SHARE = 16, ADDRESS_BITS = 47 };

static PD_WIPED(the_used, uintptr_t);

static bool has_room(size_t len)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &limit);
    const uint64_t all = UINT64_C(1) << ADDRESS_BITS;
    return pd_witnesses_bytes() + len <= (limit.rlim_cur < all ? limit.rlim_cur : all) / SHARE &&
           pd_quota_allows_mapping();
}

/*
 * The kernel would choose the highest hole, which the program may be about to fill by MAP_FIXED. So
 * witnesses go round a stretch of addresses far below. Each is aligned as its file's huge pages
 * are.
 */
static uintptr_t choose_place(const struct pd_vma *vma, size_t len, size_t page_size)
{
    const size_t transparent = pd_transparent_huge_page();
    const size_t grain = page_size > transparent ? page_size : transparent;
    const uintptr_t top = (uintptr_t)pd_node_at(0);
    const uintptr_t used =
        atomic_fetch_add((_Atomic uintptr_t *)pd_wiped(&the_used), len + 2 * grain);
    return pd_round_out(top / 2 + used % (top / 8), 0, grain - 1).end + vma->offset % grain;
}

/* With an old size of 0, mremap() copies a shared mapping, and its userfaultfd with it. */
static long copy_first_page(const struct pd_vma *vma, uintptr_t place)
{
    const size_t page = pd_page_mask() + 1;
    const long room = pd_syscall(SYS_mmap, place, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (pd_failed(room))
        return room;
    const long copy =
        pd_syscall(SYS_mremap, vma->span.start, 0, page, MREMAP_MAYMOVE | MREMAP_FIXED, room);
    if (pd_failed(copy))
        pd_unmap((void *)room, page);
    else
        pd_uffd_unregister_if_ours(pd_pages((uintptr_t)copy, page));
    return copy;
}

/* It starts as one page, since under mlockall() a whole mapping would count as locked. */
static long prepare_and_grow(long seed, size_t seed_len, size_t len)
{
    pd_syscall_sure(SYS_munlock, seed, seed_len);
    long result = pd_syscall(SYS_mprotect, seed, seed_len, PROT_NONE);
    if (!result)
        result = pd_syscall(SYS_madvise, seed, seed_len, MADV_DONTFORK);
    /* A debugger that dumps the process would fault its pages in again. */
    if (!result)
        result = pd_syscall(SYS_madvise, seed, seed_len, MADV_DONTDUMP);
    if (!result)
        result =
            len == seed_len ? seed : pd_syscall(SYS_mremap, seed, seed_len, len, MREMAP_MAYMOVE);
    if (pd_failed(result))
        pd_unmap((void *)seed, seed_len);
    return result;
}

/* Another thread may have reused the descriptor, or have replaced the mapping's first page. */
static bool shows_same_file(uintptr_t mirror, const struct pd_vma *vma)
{
    struct pd_survey made;
    return pd_survey_take(pd_pages(mirror, 1), &made) && made.first.major == vma->major &&
           made.first.minor == vma->minor && made.first.inode == vma->inode &&
           made.first.offset + (mirror - made.first.span.start) == vma->offset;
}

enum pd_obstacle pd_mirror_make(const struct pd_survey *survey, const struct pd_backing *backing,
                                uintptr_t *mirror)
{
    const struct pd_vma *const vma = &survey->first;
    const size_t len = pd_span_len(survey->whole);
    const bool huge = backing->page_size > pd_page_mask() + 1;
    const bool can_copy = vma->kind == PD_VMA_SHARED && !huge;
    if (backing->fd < 0 && !can_copy)
        return PD_NO_DESCRIPTOR;
    if (!has_room(len))
        return PD_NO_ROOM;

    /*
     * A private mapping has the file's own pages too, while nothing writes to it, and blocks no
     * seal. But one of huge pages would make pages of its own, and neither kind of those can grow.
     */
    const size_t seed_len = huge ? len : pd_page_mask() + 1;
    const int kind = (huge ? MAP_SHARED : MAP_PRIVATE) | MAP_NORESERVE;
    const uintptr_t place = choose_place(vma, len, backing->page_size);
    long made = backing->fd < 0 ? -EBADF
                                : pd_syscall(SYS_mmap, place, seed_len, PROT_NONE, kind,
                                             backing->fd, vma->offset);
    if (pd_failed(made) && can_copy)
        made = copy_first_page(vma, place);
    if (!pd_failed(made))
        made = prepare_and_grow(made, seed_len, len);
    if (pd_failed(made))
        return made == -ENOMEM || made == -EAGAIN ? PD_NO_ROOM : PD_WRONG_KIND;
    if (!shows_same_file((uintptr_t)made, vma)) {
        pd_unmap((void *)made, len);
        return PD_NO_ROOM;
    }
    *mirror = (uintptr_t)made;
    return PD_NO_OBSTACLE;
}
