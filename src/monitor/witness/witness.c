/* SPDX-License-Identifier: MIT */
#include "monitor/witness/witness.h"

#include "monitor/hooks/hooks.h"
#include "monitor/quota.h"
#include "monitor/sync.h"
#include "monitor/witness/fill.h"
#include "monitor/witness/mirror.h"
#include "os/lock.h"
#include "os/pagemap.h"

/* Records are made under this lock, so that a mapping gets one witness. */
static PD_WIPED(the_lock, struct pd_lock);

static bool end_if_outdated(void *ctx, const struct pd_witness *witness)
{
    const struct pd_survey *const survey = ctx;
    if (survey->pieces == 1 && witness->facts.piece != survey->last_piece)
        pd_witness_end(witness->name);
    return true;
}

void pd_witnesses_review(const struct pd_survey *survey)
{
    pd_witnesses_find(survey->whole, end_if_outdated, (void *)survey);
}

/*
 * A device does not dirty a page that it writes to, so after the first writeback a disk would never
 * get its bytes. In a private mapping, a store replaces a page that was pinned only for reading.
 */
static enum pd_obstacle obstacle_for(const struct pd_witness *witness,
                                     const struct pd_memory *memory)
{
    const struct pd_witness_facts *const facts = &witness->facts;
    if (memory->checking == PD_CHECK_IF_UNNOTICED && facts->medium != PD_IN_MEMORY)
        return PD_NOT_ALLOWED;
    const bool on_disk = facts->medium == PD_ON_DISK;
    const bool unsound = facts->is_private
                             ? on_disk || !memory->writes || pd_has_huge_pages(witness)
                             : on_disk && memory->writes;
    if (unsound || facts->medium == PD_OF_DRIVER)
        return PD_WRONG_KIND;
    return facts->obstacle == PD_NO_PAGEMAP && pd_pagemap_open() ? PD_NO_OBSTACLE : facts->obstacle;
}

struct lookup {
    const struct pd_memory *memory;
    struct pd_witness found;
};

/* A record with no witness is of no use to a miss that may have one. */
static bool take_if_decisive(void *ctx, const struct pd_witness *witness)
{
    struct lookup *const lookup = ctx;
    if (pd_span_covers(witness->span, lookup->memory->pages) &&
        (witness->facts.mirror || obstacle_for(witness, lookup->memory)))
        lookup->found = *witness;
    return !lookup->found.name;
}

static struct pd_witness look_up(const struct pd_memory *memory)
{
    struct lookup lookup = {.memory = memory};
    pd_witnesses_find(memory->pages, take_if_decisive, &lookup);
    return lookup.found;
}

bool pd_witness_is_refused(const struct pd_memory *memory)
{
    const struct pd_witness witness = look_up(memory);
    return witness.name && obstacle_for(&witness, memory);
}

static enum pd_obstacle take_known(const struct pd_memory *memory, struct pd_witness *witness)
{
    *witness = look_up(memory);
    const enum pd_obstacle obstacle = witness->name ? obstacle_for(witness, memory) : PD_NO_RECORD;
    return obstacle || pd_witness_hold(witness->name) ? obstacle : PD_NO_RECORD;
}

/* Until the record was in the index, another thread could change the mapping unseen. */
static bool is_unchanged(const struct pd_witness *witness)
{
    struct pd_survey again;
    return !pd_in_progress_overlaps(witness->span) && pd_survey_take(witness->span, &again) &&
           again.pieces == 1 && again.last_piece == witness->facts.piece &&
           pd_witness_is_open(witness->name);
}

/* A lasting refusal is recorded too, since it can take a search of all descriptors to find. */
static enum pd_obstacle make(const struct pd_memory *memory, const struct pd_survey *survey,
                             struct pd_witness *witness)
{
    if (!pd_quota_allows_witness(survey->lines, survey->whole))
        return PD_LONG_LIST;
    pd_quota_charge_witness(survey->lines);
    struct pd_backing backing;
    if (!pd_backing_open(&survey->first, &backing))
        return PD_NO_DESCRIPTOR;
    *witness =
        (struct pd_witness){.span = survey->whole,
                            .facts = {.piece = survey->last_piece,
                                      .medium = (uint8_t)backing.medium,
                                      .page_shift = (uint8_t)__builtin_ctzll(backing.page_size),
                                      .is_private = survey->kinds == PD_VMA_PRIVATE_FILE}};
    enum pd_obstacle obstacle = obstacle_for(witness, memory);
    if (!obstacle) {
        obstacle = pd_pagemap_open() ? pd_mirror_make(survey, &backing, &witness->facts.mirror)
                                     : PD_NO_PAGEMAP;
        witness->facts.obstacle = (uint8_t)obstacle;
    }
    pd_backing_close(&backing);
    if (obstacle == PD_NO_ROOM)
        return obstacle;
    if (!pd_witness_add(witness)) {
        if (!obstacle)
            pd_unmap((void *)witness->facts.mirror, pd_span_len(witness->span));
        return obstacle ? obstacle : PD_NO_ROOM;
    }
    if (!obstacle && !is_unchanged(witness)) {
        pd_witness_end(witness->name);
        obstacle = PD_NO_RECORD;
    }
    if (obstacle)
        pd_witness_let_go(witness->name);
    return obstacle;
}

enum pd_obstacle pd_witness_take(const struct pd_memory *memory, const struct pd_survey *survey,
                                 struct pd_witness *witness)
{
    if (survey && (survey->pieces != 1 || survey->kinds & (PD_VMA_ANONYMOUS | PD_VMA_SYSV)))
        return PD_WRONG_KIND;
    struct pd_lock *const lock = pd_wiped(&the_lock);
    pd_lock(lock);
    enum pd_obstacle obstacle = take_known(memory, witness);
    if (obstacle == PD_NO_RECORD && survey)
        obstacle = make(memory, survey, witness);
    pd_unlock(lock);
    return obstacle;
}

enum pd_obstacle pd_witness_start(const struct pd_witness *witness, struct pd_node *node,
                                  const struct pd_memory *memory, struct pd_protection protection)
{
    const enum pd_comparison mapping = pd_survey_compare(memory->pages, witness->facts.piece);
    enum pd_obstacle obstacle = PD_OLD_KERNEL;
    if (mapping == PD_OTHER_PIECE) {
        pd_witness_end(witness->name);
        obstacle = PD_NO_RECORD;
    } else if (protection.notified ? protection.hooks || mapping == PD_SAME_PIECE
                                   : !witness->facts.is_private && mapping == PD_SAME_PIECE) {
        obstacle = pd_witness_fill(witness, node, memory);
    }
    pd_witness_let_go(witness->name);
    return obstacle;
}

/* remap_file_pages() sends no event, and a userfaultfd takes no file on a disk. */
static bool has_same_mapping(const struct pd_client *client, const struct pd_use *use,
                             const struct pd_witness *witness)
{
    const enum pd_comparison mapping = pd_survey_compare(use->pages, witness->facts.piece);
    if (mapping == PD_OTHER_PIECE)
        pd_witness_end(witness->name);
    if (mapping != PD_CANNOT_COMPARE)
        return mapping == PD_SAME_PIECE;
    pd_hooks_audit();
    const uint32_t uses = pd_client_uses(client);
    return uses & PINDOWN_USES_HOOKS && (use->state.in_uffd || !(uses & PINDOWN_USES_EVENTS));
}

bool pd_witness_validate(const struct pd_client *client, const struct pd_use *use)
{
    const struct pd_witness witness = pd_witness_read(use->identity);
    const bool trusts = (use->vouches && use->state.validation != PD_BY_WITNESS) ||
                        pd_mutated(PD_MUTATION_NO_WITNESS);
    /* The record is asked last: once it has ended, anything may lie at the witness's addresses. */
    return pd_witness_lasts(witness.name) &&
           (trusts || pd_pagemap_has_all(pd_mirrored(&witness, use->pages))) &&
           has_same_mapping(client, use, &witness) && pd_witness_lasts(witness.name);
}
