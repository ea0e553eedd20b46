/* SPDX-License-Identifier: MIT */
/* Which pages of one registered range were released, and how. */
#ifndef RUN_RELEASES_H
#define RUN_RELEASES_H

#include "backing.h"
#include "journal.h"

#include <pindown/monitor.h>

enum phase {
    PHASE_STARTING, /* the watch is being added, so a release concerns earlier memory */
    PHASE_REGISTERED,
    PHASE_ENDED, /* deregistered: only "changed" is still updated */
};

enum damage { WHOLE, DAMAGED, NOT_COUNTED };

struct releases {
    struct span range;
    uint32_t site;
    _Atomic bool remote_write;
    bool is_shared;
    uint64_t gpu_id; /* of the allocation at its first byte; 0 unless it is a GPU's memory */
    struct backing backing;
    struct pindown_watch *watch; /* NULL unless the monitor has the range */
    _Atomic bool changed;        /* some page was released, or may have been */
    _Atomic bool in_doubt;       /* the monitor may have missed a release */
    _Atomic bool gpu_free_began; /* on some of its bytes, since it was registered */
    _Atomic enum phase phase;
    _Atomic enum damage damage; /* for releases_any_damage() */
    _Atomic uint32_t exposure;  /* 0 or a row of journal->exposures */
    _Atomic uint32_t *marks;    /* for each page, 0 or a row of journal->releases */
};

/* The bytes that a range pins, in whole pages. */
uint64_t pinned_size(struct span range);

/* The caller has set range, site, remote_write and gpu_id, and zeroed the rest. watcher may be
 * NULL. */
void releases_watch(struct releases *releases, struct pindown_watcher *watcher);
void releases_end(struct releases *releases);
void releases_unwatch(struct releases *releases);

static inline bool releases_are_followed(const struct releases *releases)
{
    return releases->watch || (releases->gpu_id && releases->marks);
}

/* Whether it may have lost pages that no mark shows. */
bool releases_in_doubt(struct releases *releases);

/* Whether some range that is still registered has lost a page. */
bool releases_any_damage(void);

/* A GPU's driver is called to free some bytes, which any range may overlap. See releases_record().
 */
void releases_record_gpu(struct releases *releases, const struct pindown_release *release);

/* The monitor's callback; the tag is a struct releases. */
void releases_record(void *ctx, void *tag, const struct pindown_release *release);

/*
 * Returns 0 if no page of "used" was replaced. Otherwise it returns the release row of the first
 * such page, and sets *released to the adjacent pages that have the same row.
 */
uint32_t releases_find(struct releases *releases, struct span used, struct span *released);

#endif
