/* SPDX-License-Identifier: MIT */
/* Names for the core's steps and defences. Each list ends with NULL, for TEST_EACH. */
#ifndef TESTS_SEAM_NAMES_H
#define TESTS_SEAM_NAMES_H

#include "os/seam.h"

static const char *const step_names[PD_STEP_COUNT + 1] = {
    [PD_STEP_HIT_SYNCED] = "hit-synced",       [PD_STEP_HIT_FOUND] = "hit-found",
    [PD_STEP_HIT_HELD] = "hit-held",           [PD_STEP_MISS_PLANNED] = "miss-planned",
    [PD_STEP_MISS_PENDING] = "miss-pending",   [PD_STEP_MISS_QUERIED] = "miss-queried",
    [PD_STEP_MISS_WATCHED] = "miss-watched",   [PD_STEP_MISS_PINNED] = "miss-pinned",
    [PD_STEP_MISS_CHECKED] = "miss-checked",   [PD_STEP_PUT_CLEARED] = "put-cleared",
    [PD_STEP_EVICT_CHOSEN] = "evict-chosen",   [PD_STEP_REAP_DEAD] = "reap-dead",
    [PD_STEP_REAP_IDLE] = "reap-idle",         [PD_STEP_KILL_MARKED] = "kill-marked",
    [PD_STEP_RING_LEFT] = "ring-left",         [PD_STEP_SCAN_BLOCK] = "scan-block",
    [PD_STEP_INDEX_LINKING] = "index-linking", [PD_STEP_INDEX_LINKED] = "index-linked",
    [PD_STEP_INDEX_NODE] = "index-node",       [PD_STEP_HOOK_MARKED] = "hook-marked",
    [PD_STEP_HOOK_BEFORE] = "hook-before",     [PD_STEP_HOOK_CALLED] = "hook-called",
    [PD_STEP_HOOK_AFTER] = "hook-after",       [PD_STEP_EVENT_POLLED] = "event-polled",
    [PD_STEP_EVENT_FLAGGED] = "event-flagged", [PD_STEP_EVENT_READ] = "event-read",
    [PD_STEP_EVENT_APPLIED] = "event-applied", [PD_STEP_SYNC_BETWEEN] = "sync-between",
};

static const char *const defence_names[PD_DEFENCE_COUNT + 1] = {
    [PD_DEFENCE_PROBE] = "probe",
    [PD_DEFENCE_PROBE_FIRST] = "probe-first",
    [PD_DEFENCE_DRAIN_FLAG] = "drain-flag",
    [PD_DEFENCE_HIT_RECHECK] = "hit-recheck",
    [PD_DEFENCE_HOLDER_SCAN] = "holder-scan",
    [PD_DEFENCE_BLOCK_IN_USE] = "block-in-use",
    [PD_DEFENCE_RETIRE_FIRST] = "retire-first",
    [PD_DEFENCE_PUT_SCAN] = "put-scan",
    [PD_DEFENCE_PENDING] = "pending",
    [PD_DEFENCE_IN_FLIGHT] = "in-flight",
    [PD_DEFENCE_HOOK_BEFORE] = "hook-before",
    [PD_DEFENCE_HOOK_AFTER] = "hook-after",
    [PD_DEFENCE_RECOUNT] = "recount",
    [PD_DEFENCE_MAP_RESULT] = "map-result",
    [PD_DEFENCE_WATCH] = "watch",
};

#endif
