/* SPDX-License-Identifier: MIT */
/* A survey asks the kernel which mappings hold a range, and of what kind they are. */
#ifndef PD_MONITOR_SURVEY_H
#define PD_MONITOR_SURVEY_H

#include "os/maps.h"

struct pd_survey {
    struct pd_span asked, whole; /* whole: the mappings that hold what was asked */
    unsigned kinds;              /* the enum pd_vma_kind bits of all of them */
    unsigned count;
    unsigned lines;    /* of the maps file that had to be read; 0 from Linux 6.11 on */
    bool inaccessible; /* some of them are PROT_NONE */
    /* A hash of the files and offsets that are mapped there, and the last one that went into it. */
    uint64_t identity, last_piece;
    unsigned pieces; /* that went into it: 1 if they all show one stretch of one file */
    struct pd_vma first;
};

/* Whether to read that many lines is likely to be quicker than to pin the pages. */
static inline bool pd_survey_is_cheap(size_t lines, struct pd_span pages)
{
    enum { LINES_PER_PIN = 64 };
    return lines <= LINES_PER_PIN + pd_span_len(pages) / (pd_page_mask() + 1);
}

/* These two open and close the maps file. Call them under the setup lock. */
int pd_survey_open(void);
void pd_survey_close(void);

/* As pd_maps_walk(). A hook must not use it, since the last client may close the file meanwhile. */
int pd_survey_walk(uintptr_t from, pd_vma_visitor *visit, void *ctx);
/* Returns false if part of the range is not mapped, or if the kernel would not say. */
bool pd_survey_take(struct pd_span pages, struct pd_survey *survey);

/* Whether the pages still belong to a piece that a survey has found. It needs Linux 6.11. */
enum pd_comparison { PD_SAME_PIECE, PD_OTHER_PIECE, PD_CANNOT_COMPARE };
enum pd_comparison pd_survey_compare(struct pd_span pages, uint64_t piece);

#endif
