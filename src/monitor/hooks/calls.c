/* SPDX-License-Identifier: MIT */
/* Where every hooked call arrives, and the hooks on mmap(), munmap() and mprotect(). */
#include <sys/mman.h>

#include "monitor/hooks/guard.h"
#include "os/huge_pages.h"

/* The kernel's numbers, which not every libc's headers have. */
enum { NR_PROCESS_MADVISE = 440, MAP_NO_REPLACE = 0x100000, HUGE_SIZE_SHIFT = 26 };

struct pd_hooks pd_hooks;

static struct pd_release replacement(struct pd_span pages, enum pindown_cause cause, unsigned mark,
                                     struct pd_signals *signals)
{
    struct pd_release release = pd_release_of(pages, cause, signals);
    if (mark != PD_FLIGHT_EVERYWHERE)
        release.mark_end = &pd_state()->flights[mark].end;
    return release;
}

static __attribute__((noinline)) long replace_nodes(const struct pd_call *call,
                                                    struct pd_span pages, enum pindown_cause cause,
                                                    unsigned mark)
{
    struct pd_signals signals = {0};
    const struct pd_release release = replacement(pages, cause, mark, &signals);
    const uint64_t insertions = pd_index_insertions();
    pd_tell_before(release);
    const bool unwatched = !(call->args[0] & pd_page_mask()) && pd_watched_remove(pages, &signals);
    const long result = pd_make_guarded_call(call);
    if (unwatched && pd_failed(result))
        pd_watched_mend(pages, &signals);
    if (pd_has_more_to_tell(&signals, insertions))
        pd_tell_after(release, !pd_failed(result));
    pd_step(PD_STEP_HOOK_AFTER);
    pd_flight_end(mark);
    pd_allow_signals(&signals);
    return result;
}

static __attribute__((noinline)) void
tell_late_nodes(struct pd_span pages, enum pindown_cause cause, unsigned mark, long result)
{
    struct pd_signals signals = {0};
    pd_tell_after(replacement(pages, cause, mark, &signals), !pd_failed(result));
    pd_allow_signals(&signals);
}

/*
 * For a call that leaves nothing of the old mapping, if it succeeds. Most are about memory that
 * nobody has registered, and then the second walk is needed only if some node has been added.
 */
static PD_IN_ONE_FRAME long replace(const struct pd_call *call, struct pd_span pages,
                                    enum pindown_cause cause)
{
    const unsigned mark =
        cause == PINDOWN_CAUSE_MUNMAP ? pd_flight_begin_unmap(pages) : pd_flight_begin(pages);
    pd_step(PD_STEP_HOOK_MARKED);
    const uint64_t insertions = pd_index_insertions();
    /* The walk can miss a watched range that another thread is just cutting in two. */
    if (PD_UNLIKELY(pd_index_has(pages)) || PD_UNLIKELY(pd_index_insertions() != insertions))
        return replace_nodes(call, pages, cause, mark);
    const long result = pd_make_guarded_call(call);
    if (PD_UNLIKELY(pd_index_insertions() != insertions && pd_defends(PD_DEFENCE_RECOUNT)))
        tell_late_nodes(pages, cause, mark, result);
    pd_step(PD_STEP_HOOK_AFTER);
    pd_flight_end(mark);
    return result;
}

static bool replaces(const struct pd_call *mmap_call)
{
    return (mmap_call->args[3] & (MAP_FIXED | MAP_NO_REPLACE)) == MAP_FIXED;
}

/* The kernel rounds a mapping of huge pages up to whole ones, and aligns its address to them. */
static __attribute__((noinline)) size_t page_size_of(const struct pd_call *call, uintptr_t addr)
{
    if (!pd_may_start_huge_page(addr))
        return pd_page_mask() + 1;
    /* Once it exists the mapping can tell, which spares a network file system the question. */
    if (!replaces(call))
        return pd_page_size_at(addr);
    if (!(call->args[3] & MAP_ANONYMOUS))
        return pd_page_size_of_file((int)call->args[4]);
    const unsigned long shift = call->args[3] >> HUGE_SIZE_SHIFT & 63;
    if (shift)
        return (size_t)1 << shift;
    /* If the default is not known, the address's alignment is the most that it can be. */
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
    pd_tell_handed_out(pd_release_of(pages, PINDOWN_CAUSE_MMAP, &signals));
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
    pd_flight_overtake(pd_pages_of((uintptr_t)result, call->args[1]));
    return result;
}

/* Whoever makes libc's code writable is about to patch it, and may switch the hooks off. */
static long protect_libc(const struct pd_call *call, struct pd_hook_link *link)
{
    const bool writable = call->args[2] & PROT_WRITE;
    if (writable)
        atomic_store(&link->text_writable, true);
    /* Paired with pd_hooks_repair(), which would take the right to write away under the caller. */
    for (unsigned round = 0; atomic_load(&pd_state()->repairing); round++)
        pd_back_off(round);
    atomic_fetch_or(&pd_alert.bits, PD_ALERT_HOOKS_DOUBTED);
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
    if (call->args[2] == PROT_NONE && atomic_load(&pd_state()->listening))
        pd_release_mappings(pages);
    return result;
}

uint32_t pd_call_bit(long nr)
{
    static const long hooked[] = {
        SYS_mmap,  SYS_munmap, SYS_mremap,   SYS_madvise,          SYS_brk,
        SYS_shmat, SYS_shmdt,  SYS_mprotect, SYS_remap_file_pages, NR_PROCESS_MADVISE};
    for (size_t i = 0; i < sizeof hooked / sizeof *hooked; i++)
        if (hooked[i] == nr)
            return 1U << i;
    return 0;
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
    case NR_PROCESS_MADVISE:
        return pd_on_process_madvise(call, signals);
    case SYS_brk:
        return pd_on_brk(call, signals);
    case SYS_shmat:
        return pd_on_shmat(call, signals);
    case SYS_shmdt:
        return pd_on_shmdt(call, signals);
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
    struct pd_state *const state = pd_state();
    const long trial_thread = atomic_load_explicit(&state->trial_thread, memory_order_relaxed);
    if (PD_UNLIKELY(trial_thread) && trial_thread == pd_syscall_sure(SYS_gettid))
        atomic_fetch_or(&state->trial_seen, pd_call_bit(call->nr));
    if (PD_UNLIKELY(call->nr == SYS_mprotect))
        return on_mprotect(call);
    if (PD_UNLIKELY(!atomic_load(&state->listening)))
        return pd_make_call(call);

    if (call->nr == SYS_mmap)
        return on_mmap(call);
    if (call->nr == SYS_munmap)
        return replace(call, pd_pages_of(call->args[0], call->args[1]), PINDOWN_CAUSE_MUNMAP);
    return on_other(call);
}
