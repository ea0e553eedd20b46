/* SPDX-License-Identifier: MIT */
/* Names for the core's test points and mutations. Each list ends with NULL, for TEST_EACH. */
#ifndef TESTS_TEST_POINT_NAMES_H
#define TESTS_TEST_POINT_NAMES_H

#include "os/test_points.h"

static const char *const test_point_names[PD_TEST_POINTS + 1] = {
    [PD_AT_HIT_SYNCED] = "hit-synced",     [PD_AT_HIT_FOUND] = "hit-found",
    [PD_AT_HIT_HELD] = "hit-held",         [PD_AT_HIT_VALIDATING] = "hit-validating",
    [PD_AT_MISS_PLANNED] = "miss-planned", [PD_AT_MISS_PENDING] = "miss-pending",
    [PD_AT_MISS_QUERIED] = "miss-queried", [PD_AT_MISS_MONITORED] = "miss-monitored",
    [PD_AT_MISS_PINNED] = "miss-pinned",   [PD_AT_MISS_CHECKED] = "miss-checked",
    [PD_AT_PUT_CLEARED] = "put-cleared",   [PD_AT_EVICT_CHOSEN] = "evict-chosen",
    [PD_AT_REAP_DEAD] = "reap-dead",       [PD_AT_REAP_IDLE] = "reap-idle",
    [PD_AT_NODE_DEAD] = "node-dead",       [PD_AT_RING_LEFT] = "ring-left",
    [PD_AT_SCAN_BLOCK] = "scan-block",     [PD_AT_INDEX_LINKING] = "index-linking",
    [PD_AT_INDEX_LINKED] = "index-linked", [PD_AT_INDEX_NODE] = "index-node",
    [PD_AT_HOOK_MARKED] = "hook-marked",   [PD_AT_HOOK_BEFORE] = "hook-before",
    [PD_AT_HOOK_CALLED] = "hook-called",   [PD_AT_HOOK_AFTER] = "hook-after",
    [PD_AT_EVENT_POLLED] = "event-polled", [PD_AT_EVENT_FLAGGED] = "event-flagged",
    [PD_AT_EVENT_READ] = "event-read",     [PD_AT_EVENT_APPLIED] = "event-applied",
    [PD_AT_SYNC_BETWEEN] = "sync-between",
};

static const char *const mutation_names[PD_MUTATIONS + 1] = {
    [PD_MUTATION_NO_PROBE] = "no-probe",
    [PD_MUTATION_PROBE_LAST] = "probe-last",
    [PD_MUTATION_NO_DRAIN_FLAG] = "no-drain-flag",
    [PD_MUTATION_NO_HIT_RECHECK] = "no-hit-recheck",
    [PD_MUTATION_NO_HOLDER_SCAN] = "no-holder-scan",
    [PD_MUTATION_RETIRE_IN_USE] = "retire-in-use",
    [PD_MUTATION_RETIRE_LAST] = "retire-last",
    [PD_MUTATION_NO_PUT_SCAN] = "no-put-scan",
    [PD_MUTATION_PUBLISH_LOST] = "publish-lost",
    [PD_MUTATION_IGNORE_IN_PROGRESS] = "ignore-in-progress",
    [PD_MUTATION_NO_HOOK_BEFORE] = "no-hook-before",
    [PD_MUTATION_NO_HOOK_AFTER] = "no-hook-after",
    [PD_MUTATION_NO_RECOUNT] = "no-recount",
    [PD_MUTATION_NO_MAP_RESULT] = "no-map-result",
    [PD_MUTATION_NO_UFFD] = "no-uffd",
    [PD_MUTATION_NO_WITNESS] = "no-witness",
    [PD_MUTATION_REFILL_UNNOTICED] = "refill-unnoticed",
    [PD_MUTATION_NO_LAST_LOOK] = "no-last-look",
};

#endif
