/* SPDX-License-Identifier: MIT */
/*
 * What each memory call does to pages. This runs underneath malloc, the loader and signal handlers.
 *
 * A call that can release pages marks its range in flight, invalidates, makes the system call, and
 * invalidates again. The first time covers addresses that another thread maps and looks up before
 * we return; the second covers what was pinned in between, and is needed after a failure too, which
 * may have done half of its work.
 */
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include "monitor/flight.h"
#include "monitor/hooks/arch.h"
#include "monitor/release.h"
#include "monitor/userfaultfd.h"
#include "os/maps.h"
#include "os/syscall.h"

/* The kernel's numbers, which not every libc's headers have. */
enum {
    NR_PROCESS_MADVISE = 440,
    MAP_NO_REPLACE = 0x100000,
    HUGE_SIZE_SHIFT = 26,
    MAX_IOVECS = 1024
};
enum { POPULATE_READ = 22, POPULATE_WRITE = 23, DONTNEED_LOCKED = 24, COLLAPSE = 25 };
enum { GUARD_INSTALL = 102, GUARD_REMOVE = 103 };

struct pd_hooks pd_hooks;

struct guard {
    struct pd_release release;
    unsigned mark;
};

/*
 * The kernel's defences against speculation clear the return predictor, so each frame that is open
 * across the system call costs a mispredicted branch. mmap and munmap have only one.
 */
#define IN_ONE_FRAME inline __attribute__((always_inline))

static IN_ONE_FRAME long make_call(const struct pd_call *call)
{
    pd_handler *const next = atomic_load_explicit(&pd_hooks.next, memory_order_relaxed);
    const long *const a = (const long *)call->args;
    return PD_UNLIKELY(next) ? next(call)
                             : pd_syscall_raw(call->nr, a[0], a[1], a[2], a[3], a[4], a[5]);
}

static IN_ONE_FRAME long make_guarded_call(const struct pd_call *call)
{
    pd_step(PD_STEP_HOOK_BEFORE);
    const long result = make_call(call);
    pd_step(PD_STEP_HOOK_CALLED);
    return result;
}

static struct pd_span pages_of(uintptr_t addr, size_t len)
{
    return len ? pd_pages(pd_arch_untag(addr), len) : (struct pd_span){0, 0};
}

static struct pd_release release_of(struct pd_span pages, enum pindown_cause cause)
{
    return (struct pd_release){pages, cause, PINDOWN_RELEASE_HOOK, -1, false, NULL};
}

static void tell_before(struct pd_release release)
{
    release.flags |= PINDOWN_RELEASE_BEFORE;
    if (pd_defends(PD_DEFENCE_HOOK_BEFORE))
        pd_release(&release);
}

static void tell_after(struct pd_release release, bool certain)
{
    release.flags |= certain ? PINDOWN_RELEASE_CERTAIN : 0;
    release.unwatch = false;
    if (pd_defends(PD_DEFENCE_HOOK_AFTER))
        pd_release(&release);
}

static struct guard begin(struct pd_release release)
{
    const struct guard guard = {release, pd_flight_begin(release.pages)};
    pd_step(PD_STEP_HOOK_MARKED);
    tell_before(release);
    return guard;
}

static void end(const struct guard *guard, bool certain)
{
    tell_after(guard->release, certain);
    pd_step(PD_STEP_HOOK_AFTER);
    pd_flight_end(guard->mark);
}

static __attribute__((noinline)) void tell_replaced(const struct pd_call *call,
                                                    struct pd_span pages, enum pindown_cause cause,
                                                    unsigned mark, const long *result)
{
    struct pd_release release = release_of(pages, cause);
    release.unwatch = !(call->args[0] & pd_page_mask());
    if (mark != PD_FLIGHT_EVERYWHERE)
        release.mark_end = &pd_state()->flights[mark].end;
    if (result)
        tell_after(release, !pd_failed(*result));
    else
        tell_before(release);
}

/*
 * For a call that leaves nothing of the old mapping, if it succeeds. Most are about memory that
 * nobody has registered, and then the second walk is needed only if some node has been added.
 */
static IN_ONE_FRAME long replace(const struct pd_call *call, struct pd_span pages,
                                 enum pindown_cause cause)
{
    const unsigned mark =
        cause == PINDOWN_CAUSE_MUNMAP ? pd_flight_begin_unmap(pages) : pd_flight_begin(pages);
    pd_step(PD_STEP_HOOK_MARKED);
    const uint64_t insertions = pd_index_insertions();
    const bool watched = pd_index_has(pages);
    if (PD_UNLIKELY(watched))
        tell_replaced(call, pages, cause, mark, NULL);
    const long result = make_guarded_call(call);
    if (PD_UNLIKELY(watched) ||
        PD_UNLIKELY(pd_index_insertions() != insertions && pd_defends(PD_DEFENCE_RECOUNT)))
        tell_replaced(call, pages, cause, mark, &result);
    pd_step(PD_STEP_HOOK_AFTER);
    pd_flight_end(mark);
    return result;
}

/* Whatever was here has gone, perhaps by a call whose event is still on its way. */
static void handed_out(struct pd_span pages, enum pindown_cause cause)
{
    struct pd_release release = release_of(pages, cause);
    release.flags |= PINDOWN_RELEASE_CERTAIN;
    if (pd_defends(PD_DEFENCE_MAP_RESULT))
        pd_release(&release);
}

/* The kernel rounds a mapping of huge pages up to whole ones. */
static size_t mapped_len(const struct pd_call *call)
{
    const unsigned long flags = call->args[3], shift = flags >> HUGE_SIZE_SHIFT & 63;
    const size_t page = pd_page_mask() + 1;
    size_t unit = page;
    if (flags & MAP_ANONYMOUS) {
        /* By default a huge page is what one page of eight-byte table entries maps. */
        if (PD_UNLIKELY(flags & MAP_HUGETLB))
            unit = shift ? (size_t)1 << shift : page / 8 * page;
    } else if (flags & MAP_FIXED && call->args[0] % PD_MAX_PAGE == 0) {
        struct statfs files = {0};
        if (pd_syscall_sure(SYS_fstatfs, call->args[4], &files) == 0 &&
            files.f_type == HUGETLBFS_MAGIC)
            unit = (size_t)files.f_bsize;
    }
    return pd_round_out(0, call->args[1], unit - 1).end;
}

static IN_ONE_FRAME long on_mmap(const struct pd_call *call)
{
    const unsigned long flags = call->args[3];
    const size_t len = mapped_len(call);
    if (PD_UNLIKELY((flags & (MAP_FIXED | MAP_NO_REPLACE)) == MAP_FIXED))
        return replace(call, pages_of(call->args[0], len), PINDOWN_CAUSE_MMAP);
    const long result = make_call(call);
    if (PD_UNLIKELY(pd_failed(result)))
        return result;
    const struct pd_span pages = pages_of((uintptr_t)result, len);
    if (PD_UNLIKELY(pd_index_has(pages)))
        handed_out(pages, PINDOWN_CAUSE_MMAP);
    pd_flight_overtake(pages_of((uintptr_t)result, call->args[1]));
    return result;
}

static bool clear_piece(void *moved, const struct pd_vma *vma)
{
    const struct pd_span from = *(const struct pd_span *)moved;
    if (vma->span.start >= from.end || pd_span_covers(vma->span, from))
        return false;
    pd_userfaultfd_clear(pd_span_common(vma->span, from));
    return true;
}

/*
 * A move to a fixed address cannot be tried twice. When it fails at a watch's edge it has unmapped
 * its target and what it shrinks by, or since Linux 6.17 has moved the mappings before the edge.
 */
static void unwatch_for_move(const struct pd_call *call, struct pd_span from)
{
    if (call->args[3] & MREMAP_FIXED && atomic_load(&pd_state()->event_fd))
        pd_maps_walk(-1, from.start, clear_piece, &from);
}

static long on_mremap(const struct pd_call *call)
{
    const struct pd_span from = pages_of(call->args[0], call->args[1]);
    const size_t fixed_len = call->args[3] & MREMAP_FIXED ? call->args[2] : 0;
    const struct guard source = begin(release_of(from, PINDOWN_CAUSE_MREMAP));
    const struct guard target =
        begin(release_of(pages_of(call->args[4], fixed_len), PINDOWN_CAUSE_MREMAP));
    unwatch_for_move(call, from);
    long result = make_guarded_call(call);
    /* A watch that raced with another thread's mmap can split a mapping. Let the pieces rejoin. */
    if (result == -EFAULT && !pd_maps_has_hole(from) && pd_userfaultfd_clear(from))
        result = make_call(call);

    const struct pd_span to = pages_of((uintptr_t)result, call->args[2]);
    const bool stayed = to.start == from.start;
    if (!pd_failed(result)) {
        if (stayed && to.end < from.end)
            tell_after(release_of((struct pd_span){to.end, from.end}, PINDOWN_CAUSE_MREMAP), true);
        handed_out((struct pd_span){stayed ? from.end : to.start, to.end}, PINDOWN_CAUSE_MREMAP);
    }
    end(&target, false);
    end(&source, !pd_failed(result) && !stayed);
    return result;
}

/* Unknown advice counts as destructive. Reclaim, merging and collapsing spare pinned pages. */
static bool keeps_pages(int advice)
{
    return (advice >= MADV_NORMAL && advice <= MADV_WILLNEED) ||
           (advice >= MADV_DONTFORK && advice <= POPULATE_WRITE) || advice == COLLAPSE ||
           advice == GUARD_REMOVE;
}

static bool surely_discards(int advice)
{
    return advice == MADV_DONTNEED || advice == DONTNEED_LOCKED || advice == MADV_REMOVE ||
           advice == GUARD_INSTALL;
}

static struct pd_release advice_on(const struct iovec *range, int advice)
{
    struct pd_release release =
        release_of(pages_of((uintptr_t)range->iov_base, range->iov_len), PINDOWN_CAUSE_MADVISE);
    release.advice = advice;
    return release;
}

static long advise(const struct pd_call *call, const struct iovec *ranges, size_t count, int advice)
{
    struct pd_state *const state = pd_state();
    /* Removing shared pages takes them from every other mapping too. */
    const bool aliases = advice == MADV_REMOVE;
    const unsigned mark = count == 1 && !aliases ? pd_flight_begin(advice_on(ranges, advice).pages)
                                                 : pd_flight_begin_everywhere();
    pd_step(PD_STEP_HOOK_MARKED);
    if (advice == MADV_FREE)
        atomic_fetch_add(&state->lazy_frees_begun, 1);
    for (size_t i = 0; i < count; i++)
        tell_before(advice_on(&ranges[i], advice));
    const long result = make_guarded_call(call);

    /* process_madvise may have been aimed at another process, where it cannot discard. */
    const bool certain = surely_discards(advice) && result >= 0;
    for (size_t i = 0; i < count; i++)
        tell_after(advice_on(&ranges[i], advice), certain);
    if (aliases && atomic_load(&state->aliased))
        pd_release_matching(PD_NODE_ALIASED | PD_NODE_HEARS, PD_NODE_ALIASED | PD_NODE_HEARS);
    if (advice == MADV_FREE)
        atomic_fetch_add(&state->lazy_frees_ended, 1);
    pd_step(PD_STEP_HOOK_AFTER);
    pd_flight_end(mark);
    return result;
}

static long on_madvise(const struct pd_call *call)
{
    const struct iovec range = {(void *)call->args[0], call->args[1]};
    const int advice = (int)call->args[2];
    return keeps_pages(advice) ? make_call(call) : advise(call, &range, 1, advice);
}

static long on_process_madvise(const struct pd_call *call)
{
    const size_t count = call->args[2];
    const int advice = (int)call->args[3];
    if (keeps_pages(advice) || count == 0 || count > MAX_IOVECS)
        return make_call(call);
    /* A bad pointer must give the kernel's EFAULT, not our crash. */
    const struct pd_span list = pages_of(call->args[1], count * sizeof(struct iovec));
    if (pd_syscall_sure(SYS_madvise, list.start, pd_span_len(list), POPULATE_READ) == 0)
        return advise(call, (const struct iovec *)call->args[1], count, advice);
    const struct guard guard = begin(release_of(pd_pages(0, SIZE_MAX), PINDOWN_CAUSE_UNKNOWN));
    const long result = make_guarded_call(call);
    end(&guard, false);
    return result;
}

static bool note_heap(void *ctx, struct pd_node *node, uint64_t state, struct pd_span span)
{
    (void)node, (void)span;
    const uint64_t watched = PD_NODE_MAPPING | PD_NODE_EVENTS | PD_NODE_LIVE;
    if ((state & watched) == watched)
        atomic_store((_Atomic bool *)ctx, true);
    return true;
}

static long on_brk(const struct pd_call *call)
{
    _Atomic bool *const heap_watched = &pd_state()->heap_watched;
    if (call->args[0] == 0)
        return make_call(call);
    const uintptr_t old_end = pd_pages(0, (size_t)pd_syscall_sure(SYS_brk, 0)).end;
    const uintptr_t new_end = pd_pages(0, call->args[0]).end;
    if (!atomic_load(heap_watched))
        pd_index_covers((struct pd_span){old_end - 1, old_end}, note_heap, heap_watched);

    if (new_end < old_end) {
        const struct pd_span trimmed = {new_end, old_end};
        const struct guard guard = begin(release_of(trimmed, PINDOWN_CAUSE_BRK));
        pd_userfaultfd_trim_heap(trimmed);
        const long result = make_guarded_call(call);
        end(&guard, (unsigned long)result == call->args[0]);
        return result;
    }
    const long result = make_call(call);
    if ((unsigned long)result == call->args[0] && new_end > old_end) {
        const struct pd_span grown = {old_end, new_end};
        handed_out(grown, PINDOWN_CAUSE_BRK);
        pd_userfaultfd_extend_heap(grown);
    }
    return result;
}

/* To the end of the address space if the kernel will not say. */
static size_t segment_size(long id)
{
    struct shmid_ds status = {0};
    const long error = pd_syscall(SYS_shmctl, id, IPC_STAT, &status);
    return error == 0 ? status.shm_segsz : SIZE_MAX;
}

static bool take_first(void *ctx, const struct pd_vma *vma)
{
    *(struct pd_vma *)ctx = *vma;
    return false;
}

/* The segment attached at addr. It may lie in several mappings, or be rounded to huge pages. */
static struct pd_span segment_at(uintptr_t addr)
{
    struct pd_vma vma = {0};
    if (pd_maps_walk(-1, addr, take_first, &vma) != 0)
        return pages_of(addr, SIZE_MAX);
    if (vma.kind == PD_VMA_SYSV && vma.span.start - vma.offset == addr)
        return pd_span_hull(vma.span, pages_of(addr, segment_size((long)vma.inode)));
    return (struct pd_span){0, 0};
}

static bool is_bounded(struct pd_span pages)
{
    return pages.end != pd_pages(0, SIZE_MAX).end;
}

static long on_shmat(const struct pd_call *call)
{
    const bool replaces = call->args[2] & SHM_REMAP && call->args[1];
    const size_t len = replaces ? segment_size((int)call->args[0]) : 0;
    const struct guard guard = begin(release_of(pages_of(call->args[1], len), PINDOWN_CAUSE_SHMAT));
    const long result = make_guarded_call(call);
    if (!pd_failed(result)) {
        const struct pd_span pages = segment_at((uintptr_t)result);
        if (is_bounded(pages))
            handed_out(pages, PINDOWN_CAUSE_SHMAT);
        else
            tell_after(release_of(pages, PINDOWN_CAUSE_SHMAT), false);
    }
    end(&guard, false);
    return result;
}

static bool find_piece(void *ctx, const struct pd_vma *vma)
{
    struct pd_span *const segment = ctx;
    if (vma->kind == PD_VMA_SYSV && vma->span.start - vma->offset == segment->start)
        segment->end = vma->span.end;
    return true;
}

static long on_shmdt(const struct pd_call *call)
{
    const uintptr_t addr = pd_arch_untag(call->args[0]);
    struct pd_span pages = segment_at(addr);
    const bool whole = pages.end && is_bounded(pages);
    if (!whole && !atomic_load(&pd_state()->trial_thread)) {
        /* The kernel also finds a segment whose first pages have been replaced. */
        pages = (struct pd_span){addr, addr};
        if (pd_maps_walk(-1, addr, find_piece, &pages) != 0)
            pages = pages_of(addr, SIZE_MAX);
    }
    const struct guard guard = begin(release_of(pages, PINDOWN_CAUSE_SHMDT));
    const long result = make_guarded_call(call);
    end(&guard, result == 0 && whole);
    return result;
}

/* Whoever makes libc's code writable is about to patch it, and may switch the hooks off. */
static long on_mprotect(const struct pd_call *call)
{
    struct pd_hook_link *const link = atomic_load(&pd_hooks.link);
    if (!link || !pd_span_overlaps(pages_of(call->args[0], call->args[1]), link->libc_text))
        return make_call(call);
    const bool writable = call->args[2] & PROT_WRITE;
    if (writable)
        atomic_store(&link->text_writable, true);
    atomic_fetch_or(&pd_alert.bits, PD_ALERT_HOOKS_DOUBTED);
    const long result = make_call(call);
    if (!writable || result != 0)
        atomic_store(&link->text_writable, false);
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

static __attribute__((noinline)) long on_other(const struct pd_call *call)
{
    switch (call->nr) {
    case SYS_remap_file_pages:
        return replace(call, pages_of(call->args[0], call->args[1]), PINDOWN_CAUSE_MMAP);
    case SYS_mremap:
        return on_mremap(call);
    case SYS_madvise:
        return on_madvise(call);
    case NR_PROCESS_MADVISE:
        return on_process_madvise(call);
    case SYS_brk:
        return on_brk(call);
    case SYS_shmat:
        return on_shmat(call);
    case SYS_shmdt:
        return on_shmdt(call);
    default:
        return make_call(call);
    }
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
        return make_call(call);

    if (call->nr == SYS_mmap)
        return on_mmap(call);
    if (call->nr == SYS_munmap)
        return replace(call, pages_of(call->args[0], call->args[1]), PINDOWN_CAUSE_MUNMAP);
    return on_other(call);
}
