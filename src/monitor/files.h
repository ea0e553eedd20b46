/* SPDX-License-Identifier: MIT */
/*
 * A file's pages can be released through a descriptor, or through any of its mappings. This finds
 * the addresses that they have in the process, and notifies the nodes there. It is safe in a hook.
 */
#ifndef PD_MONITOR_FILES_H
#define PD_MONITOR_FILES_H

#include "os/maps.h"
#include "os/signals.h"

/* Call it before a node relies on the mapping. Only near such mappings is a file looked for. */
void pd_files_note(const struct pd_vma *vma);
bool pd_files_any(void);
/* False if no mapping of a file with this number has been noted. */
bool pd_files_may_have(uint64_t inode);

struct pd_file_range {
    uint32_t major, minor;
    bool on_any_device; /* for file systems whose mappings name another device than stat() does */
    uint64_t inode;
    uint64_t start, end; /* offsets */
};

/* Call these after the release. The second is for one through the mappings at these pages. */
void pd_notify_file(const struct pd_file_range *range, struct pd_signals *signals);
void pd_notify_aliases(struct pd_span pages, struct pd_signals *signals);

#endif
