/* SPDX-License-Identifier: MIT */
/* Where every hooked call arrives, and the hooks on mmap(), munmap() and mprotect(). */
#include "monitor/hooks/calls.h"

#include <sys/mman.h>

#include "monitor/alert.h"
#include "monitor/hooks/guard.h"
#include "os/huge_pages.h"
#include "os/lock.h"
#include "os/uapi.h"

enum { HUGE_SIZE_SHIFT = 26 }; /* MAP_HUGE_SHIFT, which not every libc's headers have */

static struct pd_release replacement(struct pd_span pages, enum pindown_cause cause, unsigned mark,
                                     struct pd_signals *signals)
{
    struct pd_release release = pd_release_of(pages, cause, signals);
    release.mark = pd_marked_range(mark);
    return release;
}

/* The slow half of replace(), for pages that have nodes. */
static __attribute__((noinline)) long replace_nodes(const struct pd_call *call,
                                                    struct pd_span pages, enum pindown_cause cause,
                                                    unsigned mark)
{
    struct pd_signals signals = {0};
    const struct pd_release release = replacement(pages, cause, mark, &signals);
    const uint64_t insertions = pd_index_insertions();
    pd_notify_before(release);
    const bool unregistered =
        !(call->args[0] & pd_page_mask()) && pd_uffd_remove_range(pages, &signals);
    const long result = pd_make_guarded_call(call);
    if (unregistered && pd_failed(result))
        pd_uffd_restore_range(pages, &signals);
    if (pd_must_notify_again(&signals, insertions))
        pd_notify_after(release, !pd_failed(result));
    pd_test_point(PD_AT_HOOK_AFTER);
    pd_in_progress_end(mark);
    pd_allow_signals(&signals);
    return result;
}

static __attribute__((noinline)) void
notify_late_nodes(struct pd_span pages, enum pindown_cause cause, unsigned mark, long result)
{
    struct pd_signals signals = {0};
    pd_notify_after(replacement(pages, cause, mark, &signals), !pd_failed(result));
    pd_allow_signals(&signals);
}

/*
 * For a call that leaves nothing of the old mapping if it succeeds. Most such calls are about pages
 * that have no node. Then the hook notifies afterwards only if some node has been added meanwhile.
 */
static PD_IN_ONE_FRAME long replace(const struct pd_call *call, struct pd_span pages,
                                    enum pindown_cause cause)
{
    const unsigned mark = cause == PINDOWN_CAUSE_MUNMAP ? pd_in_progress_begin_unmap(pages)
                                                        : pd_in_progress_begin(pages);
    pd_test_point(PD_AT_HOOK_MARKED);
    const uint64_t insertions = pd_index_insertions();
    /* The lookup can miss a range of the userfaultfd that another thread is just cutting in two. */
    if (PD_UNLIKELY(pd_index_has(pages)) || PD_UNLIKELY(pd_index_insertions() != insertions))
        return replace_nodes(call, pages, cause, mark);
    const long result = pd_make_guarded_call(call);
    if (PD_UNLIKELY(pd_index_insertions() != insertions && !pd_mutated(PD_MUTATION_NO_RECOUNT)))
        notify_late_nodes(pages, cause, mark, result);
    pd_test_point(PD_AT_HOOK_AFTER);
    pd_in_progress_end(mark);
    return result;
}

static bool replaces(const struct pd_call *mmap_call)
{
    return (mmap_call->args[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
}

/* The kernel rounds a mapping of huge pages up to whole ones, and aligns its address to them. */
static __attribute__((noinline)) size_t page_size_of(const struct pd_call *call, uintptr_t addr)
{
    if (!pd_may_start_huge_page(addr))
        return pd_page_mask() + 1;
    /* A new mapping exists by now. To ask it spares a network file system an fstatfs(). */
    if (!replaces(call))
        return pd_page_size_at(addr);
    if (!(call->args[3] & MAP_ANONYMOUS))
        return pd_page_size_of_file((int)call->args[4]);
    const unsigned long shift = call->args[3] >> HUGE_SIZE_SHIFT & 63;
    if (shift)
        return (size_t)1 << shift;
    /* If the default size is not known, it is at most the alignment of the address. */
    const size_t by_default = atomic_load(&pd_hooks.default_huge_page);
    return by_default ? by_default : addr & -addr;
}

static PD_IN_ONE_FRAME struct pd_span mapped_pages(const struct pd_call *call, uintptr_t addr)
{
    size_t len = call->args[1];
    if (PD_UNLIKELY((call->args[3] & (MAP_ANONYMOUS | MAP_HUGETLB)) != MAP_ANONYMOUS))
        len = pd_round_out(0, len, page_size_of(call, addr) - 1).end;
    return pd_pages_of(addr, len);
}

static __attribute__((noinline)) void after_mapping(struct pd_span pages)
{
    struct pd_signals signals = {0};
    pd_notify_handed_out(pd_release_of(pages, PINDOWN_CAUSE_MMAP, &signals));
    pd_allow_signals(&signals);
}

static PD_IN_ONE_FRAME long on_mmap(const struct pd_call *call)
{
    if (PD_UNLIKELY(replaces(call)))
        return replace(call, mapped_pages(call, call->args[0]), PINDOWN_CAUSE_MMAP);
    const long result = pd_make_call(call);
    if (PD_UNLIKELY(pd_failed(result)))
        return result;
    const struct pd_span pages = mapped_pages(call, (uintptr_t)result);
    if (PD_UNLIKELY(pd_index_has(pages)))
        after_mapping(pages);
    pd_in_progress_handed_out(pd_pages_of((uintptr_t)result, call->args[1]));
    return result;
}

/* Whoever makes libc's code writable is about to patch it, and may switch the hooks off. */
static long protect_libc(const struct pd_call *call, struct pd_hook_link *link)
{
    const bool writable = call->args[2] & PROT_WRITE;
    if (writable)
        atomic_store(&link->text_writable, true);
    /* Paired with pd_hooks_repair(), which would make the code read-only again under the caller. */
    for (unsigned round = 0; atomic_load(&pd_hook_mode()->repairing); round++)
        pd_back_off(round);
    pd_alert_raise(PD_ALERT_HOOKS_SUSPECT);
    const long result = pd_make_call(call);
    if (!writable || result != 0)
        atomic_store(&link->text_writable, false);
    return result;
}

static __attribute__((noinline)) long on_mprotect(const struct pd_call *call)
{
    const struct pd_span pages = pd_pages_of(call->args[0], call->args[1]);
    struct pd_hook_link *const link = atomic_load(&pd_hooks.link);
    if (link && pd_span_overlaps(pages, link->libc_text))
        return protect_libc(call, link);
    const long result = pd_make_call(call);
    /* Inaccessible memory is not cached, so the next miss there has to look at it again. */
    if (call->args[2] == PROT_NONE && atomic_load(&pd_hook_mode()->active))
        pd_notify_mappings(pages);
    return result;
}

static long dispatch(const struct pd_call *call, struct pd_signals *signals)
{
    switch (call->nr) {
    case SYS_remap_file_pages:
        /* This call alone rounds both its address and its length down. */
        return replace(
            call, pd_pages_of(call->args[0] & ~pd_page_mask(), call->args[1] & ~pd_page_mask()),
            PINDOWN_CAUSE_MMAP);
    case SYS_mremap:
        return pd_on_mremap(call, signals);
    case SYS_madvise:
        return pd_on_madvise(call, signals);
    case PD_SYS_process_madvise:
        return pd_on_process_madvise(call, signals);
    case SYS_brk:
        return pd_on_brk(call, signals);
    case SYS_shmat:
        return pd_on_shmat(call, signals);
    case SYS_shmdt:
        return pd_on_shmdt(call, signals);
    case SYS_ftruncate:
    case SYS_truncate:
    case SYS_fallocate:
        return pd_on_truncate(call, signals);
    default:
        return pd_make_call(call);
    }
}

static __attribute__((noinline)) long on_other(const struct pd_call *call)
{
    struct pd_signals signals = {0};
    const long result = dispatch(call, &signals);
    pd_allow_signals(&signals);
    return result;
}

__attribute__((hot)) long pd_hooks_handle(const struct pd_call *call)
{
    struct pd_hook_mode *const mode = pd_hook_mode();
    const long self_tester = atomic_load_explicit(&mode->self_tester, memory_order_relaxed);
    if (PD_UNLIKELY(self_tester) && self_tester == pd_syscall_sure(SYS_gettid))
        atomic_fetch_or(&mode->calls_seen, pd_call_bit(call->nr));
    if (PD_UNLIKELY(call->nr == SYS_mprotect))
        return on_mprotect(call);
    if (PD_UNLIKELY(!atomic_load(&mode->active)))
        return pd_make_call(call);

    if (call->nr == SYS_mmap)
        return on_mmap(call);
    if (call->nr == SYS_munmap)
        return replace(call, pd_pages_of(call->args[0], call->args[1]), PINDOWN_CAUSE_MUNMAP);
    return on_other(call);
}
