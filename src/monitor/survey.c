/* SPDX-License-Identifier: MIT */
#include "monitor/survey.h"

#include <errno.h>

#include "monitor/files.h"
#include "os/error.h"
#include "os/file.h"
#include "os/wiped.h"

/* This survives a fork, so that the child can close its copy. The setup lock guards it. */
static struct pd_file maps_file;
/* The same descriptor, or 0. A child must not read its parent's mappings through it. */
static PD_WIPED(the_fd, atomic_int);

/* It spares each checked hit a call that fails. */
static PD_WIPED(the_lack, atomic_bool);

static atomic_bool *lacks_query(void)
{
    return pd_wiped(&the_lack);
}

static atomic_int *maps_fd(void)
{
    return pd_wiped(&the_fd);
}

int pd_survey_open(void)
{
    if (atomic_load(maps_fd()))
        return 0;
    const int error = pd_file_keep(pd_open(PD_MAPS_PATH), &maps_file);
    if (error)
        return pindown_fail(-ENOSYS, "cannot tell kinds of memory apart without %s: %s",
                            PD_MAPS_PATH, pd_strerror(error));
    atomic_store(lacks_query(), false);
    atomic_store(maps_fd(), maps_file.fd);
    return 0;
}

void pd_survey_close(void)
{
    atomic_store(maps_fd(), 0);
    pd_file_close(&maps_file);
}

int pd_survey_walk(uintptr_t from, pd_vma_visitor *visit, void *ctx)
{
    const int fd = atomic_load_explicit(maps_fd(), memory_order_relaxed);
    return pd_maps_walk(fd ? fd : -1, from, visit, ctx);
}

#define ODD UINT64_C(0x9e3779b97f4a7c15)

/* mprotect() cuts a mapping into parts that hash alike, so it does not change the piece. */
static uint64_t piece_of(const struct pd_vma *vma)
{
    const uint64_t device = (uint64_t)vma->major << 32 | vma->minor;
    return ((device * ODD + vma->inode) * ODD + vma->span.start - vma->offset) * ODD + vma->kind;
}

static bool add_to_survey(void *ctx, const struct pd_vma *vma)
{
    struct pd_survey *const survey = ctx;
    if (vma->span.start > (survey->kinds ? survey->whole.end : survey->asked.start))
        return false;
    if (!survey->kinds)
        survey->first = *vma;
    survey->whole = survey->kinds ? pd_span_hull(survey->whole, vma->span) : vma->span;
    survey->kinds |= vma->kind;
    survey->inaccessible |= !vma->accessible;
    survey->count++;
    survey->lines = vma->line;
    if (vma->kind != PD_VMA_ANONYMOUS)
        pd_files_note(vma);

    const uint64_t piece = piece_of(vma);
    if (piece != survey->last_piece) {
        survey->identity = survey->identity * ODD + piece;
        survey->pieces++;
    }
    survey->last_piece = piece;
    return survey->whole.end < survey->asked.end;
}

bool pd_survey_take(struct pd_span pages, struct pd_survey *survey)
{
    *survey = (struct pd_survey){.asked = pages};
    return pd_survey_walk(pages.start, add_to_survey, survey) == 0 && survey->kinds &&
           pd_span_covers(survey->whole, pages);
}

enum pd_comparison pd_survey_compare(struct pd_span pages, uint64_t piece)
{
    const int fd = atomic_load_explicit(maps_fd(), memory_order_relaxed);
    if (atomic_load(lacks_query()))
        return PD_CANNOT_COMPARE;
    for (struct pd_vma vma; pages.start < pages.end; pages.start = vma.span.end) {
        const int error = fd ? pd_maps_query(fd, pages.start, &vma) : -EBADF;
        if (error == -ENOTTY)
            atomic_store(lacks_query(), true);
        if (error)
            return error == -ENOENT ? PD_OTHER_PIECE : PD_CANNOT_COMPARE;
        if (vma.span.start > pages.start || piece_of(&vma) != piece)
            return PD_OTHER_PIECE;
    }
    return PD_SAME_PIECE;
}
