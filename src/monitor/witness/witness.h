/* SPDX-License-Identifier: MIT */
/*
 * Another process can truncate a shared file or punch a hole in it, and nothing reports that. But
 * the kernel takes those pages out of every mapping before the call returns. So a mapping of a file
 * gets a "witness": a second one, which has no access, so that nothing faults pages into it. A miss
 * maps its pages there before the pin. They are still the file's for as long as they are present.
 */
#ifndef PD_MONITOR_WITNESS_WITNESS_H
#define PD_MONITOR_WITNESS_WITNESS_H

#include "monitor/monitor.h"
#include "monitor/survey.h"
#include "monitor/witness/record.h"

/* Call it for each survey of files. It ends the records there whose mapping has gone unseen. */
void pd_witnesses_review(const struct pd_survey *survey);

/* Whether a record says that the memory gets no witness. That can be out of date. */
bool pd_witness_is_refused(const struct pd_memory *memory);

/*
 * Holds the record of the memory's mapping. With a survey it makes one if need be; without, the
 * mapping must be a known one. Unless the result is PD_NO_OBSTACLE, nothing is held.
 */
enum pd_obstacle pd_witness_take(const struct pd_memory *memory, const struct pd_survey *survey,
                                 struct pd_witness *witness);

/* What tells the node that its own mapping has changed. */
struct pd_protection {
    bool notified; /* all that the client's monitor has */
    bool hooks;
};

/* Makes the node "witnessed" if it can, and lets go of the record. */
enum pd_obstacle pd_witness_start(const struct pd_witness *witness, struct pd_node *node,
                                  const struct pd_memory *memory, struct pd_protection protection);

/* The identity is the record's name. Afterwards, look whether the node is LOST: see fill.c. */
bool pd_witness_validate(const struct pd_client *client, const struct pd_use *use);

#endif
