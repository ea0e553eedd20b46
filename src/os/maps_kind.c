/* SPDX-License-Identifier: MIT */
/* What kind of memory a mapping holds, judged by its device, inode and name. */
#include "os/maps.h"

#include "../../common/maps.h"

static const char *after_prefix(const char *text, const char *prefix)
{
    for (; *prefix; text++, prefix++)
        if (*text != *prefix)
            return NULL;
    return text;
}

static enum pd_vma_kind kind_of(const struct pd_vma *vma, bool shared, const char *name)
{
    /* The kernel's own files have no block device; on a disk, anyone can make these names. */
    const bool internal = vma->major == 0;
    if (shared)
        return internal && after_prefix(name, "/SYSV") ? PD_VMA_SYSV : PD_VMA_SHARED;
    if (internal && vma->minor == 0 && vma->inode == 0)
        return PD_VMA_ANONYMOUS;
    const char *const rest = after_prefix(name, "/anon_hugepage (deleted)");
    return internal && rest && !*rest ? PD_VMA_ANONYMOUS : PD_VMA_PRIVATE_FILE;
}

static enum pd_vma_name name_of(const char *name)
{
    if (after_prefix(name, "/dev/zero (deleted)") || after_prefix(name, "[anon_shmem:"))
        return PD_NAME_SHARED_ZERO;
    const bool node = after_prefix(name, "/dev/") && !after_prefix(name, "/dev/shm/");
    return node || (*name && *name != '/') ? PD_NAME_DRIVER : PD_NAME_OTHER;
}

void pd_vma_classify(struct pd_vma *vma, bool shared, const char *name)
{
    vma->kind = kind_of(vma, shared, name);
    vma->name = name_of(name);
}

struct pd_vma pd_vma_of_line(const struct pd_maps_line *line)
{
    struct pd_vma vma = {.span = {line->start, line->end},
                         .offset = line->offset,
                         .inode = line->inode,
                         .major = line->major,
                         .minor = line->minor,
                         .accessible = line->accessible,
                         .writable = line->writable};
    pd_vma_classify(&vma, line->shared, line->name);
    return vma;
}
