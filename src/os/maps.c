/* SPDX-License-Identifier: MIT */
#include "os/maps.h"

#include <sys/mman.h>

#include "../../common/maps.h"
#include "../../common/maps_query.h"
#include "os/file.h"
#include "os/syscall.h"

static inline __attribute__((always_inline)) int query(int fd, uintptr_t addr, bool named,
                                                       struct pd_vma *vma)
{
    char name[PD_VMA_NAME_SIZE] = "";
    struct pd_maps_query q = {.size = sizeof q,
                              .flags = PD_QUERY_COVERING_OR_NEXT,
                              .addr = addr,
                              .name = named ? (uintptr_t)name : 0,
                              .name_size = named ? sizeof name : 0};
    long result = pd_syscall(SYS_ioctl, fd, PD_MAPS_QUERY, &q);
    if (result == -ENAMETOOLONG) {
        q.name = q.name_size = 0;
        name[0] = '\0';
        result = pd_syscall(SYS_ioctl, fd, PD_MAPS_QUERY, &q);
    }
    if (result < 0)
        return (int)result;
    if (q.end <= addr)
        return -EPROTO;
    *vma = (struct pd_vma){.span = {q.start, q.end},
                           .offset = q.offset,
                           .inode = q.inode,
                           .major = q.major,
                           .minor = q.minor,
                           .accessible = q.permissions & PD_QUERY_ACCESS,
                           .writable = q.permissions & PD_QUERY_WRITE};
    if (named || !vma->inode)
        pd_vma_classify(vma, q.permissions & PD_QUERY_SHARED, name);
    else
        vma->kind = q.permissions & PD_QUERY_SHARED ? PD_VMA_SHARED : PD_VMA_PRIVATE_FILE;
    return 0;
}

/* Moves *from along, so that walk_by_text() can take over after a failure. */
static int walk_by_query(int fd, uintptr_t *from, pd_vma_visitor *visit, void *ctx)
{
    for (;;) {
        struct pd_vma vma = {0};
        const int error = query(fd, *from, true, &vma);
        if (error)
            return error == -ENOENT ? 0 : error;
        if (!visit(ctx, &vma))
            return 0;
        *from = vma.span.end;
    }
}

static int walk_by_text(int fd, uintptr_t from, pd_vma_visitor *visit, void *ctx)
{
    char name[PD_VMA_NAME_SIZE];
    struct pd_maps_parser parser = {.name = name, .name_size = sizeof name};
    char text[1024] = ""; /* small, for a hook on a signal stack */
    for (uint32_t lines = 0;;) {
        const long got = pd_syscall(SYS_read, fd, text, sizeof text);
        if (got <= 0 && got != -EINTR)
            return (int)got;
        for (long i = 0; i < got; i++) {
            struct pd_maps_line line;
            const int result = pd_maps_parse(&parser, text[i], &line);
            if (result < 0)
                return result;
            lines += (uint32_t)result;
            if (!result || line.end <= from)
                continue;
            struct pd_vma vma = pd_vma_of_line(&line);
            vma.line = lines;
            if (!visit(ctx, &vma))
                return 0;
        }
    }
}

int pd_maps_walk(int fd, uintptr_t from, pd_vma_visitor *visit, void *ctx)
{
    if (fd >= 0 && walk_by_query(fd, &from, visit, ctx) == 0)
        return 0;
    /* Text needs a file position of its own. */
    const int own = pd_open(PD_MAPS_PATH);
    if (own < 0)
        return own;
    int error = walk_by_query(own, &from, visit, ctx);
    if (error)
        error = walk_by_text(own, from, visit, ctx);
    pd_close(own);
    return error;
}

int pd_maps_query(int fd, uintptr_t addr, struct pd_vma *vma)
{
    return query(fd, addr, false, vma);
}

bool pd_maps_has_hole(struct pd_span pages)
{
    /* MS_ASYNC does nothing but check the range. */
    return pd_syscall_sure(SYS_msync, pages.start, pd_span_len(pages), MS_ASYNC) == -ENOMEM;
}
