/* SPDX-License-Identifier: MIT */
#include "wording.h"

#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>

/*
 * Scripts read the words, so they never change. In a reason, @ stands for the address at fault,
 * ~ for the name, # for the limit as a number and $ for the limit as a size.
 */
static const struct {
    const char *word, *reason, *remedy;
} wordings[FAILURE_CAUSES] = {
    [FAILURE_UNKNOWN] = {"unknown", "not known", ""},
    [FAILURE_PROBE] = {"probe", "a test for dma-buf support, which passes no descriptor", ""},
    [FAILURE_LOCK_LIMIT] = {"lock_limit", "the lock limit (RLIMIT_MEMLOCK) would be exceeded",
                            "register less at a time, or raise the limit: memlock in "
                            "limits.conf, LimitMEMLOCK in systemd, --ulimit memlock=-1 in Docker"},
    [FAILURE_HOLE] = {"hole", "nothing is mapped at @",
                      "check the address and the length, and that the memory was not freed"},
    [FAILURE_NO_ACCESS] = {"no_access", "the memory at @ (~) is PROT_NONE",
                           "leave out guard pages and reserved addresses; GPU memory, which also "
                           "looks like this, needs a dma-buf or a peer-memory driver"},
    [FAILURE_READ_ONLY] =
        {"read_only", "the memory at @ (~) is read-only, and is to be pinned for writing",
         "use writable memory; on verbs, you can ask for no write access instead"},
    [FAILURE_FILE_MAPPING] = {"file_mapping",
                              "the memory at @ maps ~, and Linux does not pin the pages of a file "
                              "on disk for writing",
                              "use anonymous memory, a memfd or a file in /dev/shm, and copy to "
                              "and from the file"},
    [FAILURE_NO_PAGE] = {"no_page", "~ has no page for @",
                         "make the file as long as the mapping; if it is, make room in its file "
                         "system or reserve more huge pages"},
    [FAILURE_DEVICE_MAPPING] = {"device_mapping",
                                "the memory at @ (~) is a driver's, which Linux does not pin",
                                "register it as a dma-buf, or copy through ordinary memory"},
    [FAILURE_EMPTY] = {"empty", "the length is 0", "do not register empty buffers"},
    [FAILURE_TOO_LARGE] = {"too_large", "one registration can have at most $",
                           "check the length, or register the memory in pieces"},
    [FAILURE_PAST_DMABUF] = {"too_large", "from offset @, it does not fit in the dma-buf's $",
                             "check the offset and the length, or export the whole range"},
    [FAILURE_TOO_MANY_REGIONS] = {"too_many_regions",
                                  "this process has all of the device's # regions (max_mr)",
                                  "deregister idle regions, or register fewer and larger ones"},
    [FAILURE_TOO_MANY_OBJECTS] = {"too_many_regions",
                                  "the cgroup ~ has all of the # objects that it may have on the "
                                  "device",
                                  "deregister idle regions, or raise hca_object in its rdma.max"},
    [FAILURE_TOO_MANY_BUFFERS] = {"too_many_regions", "a ring can have at most # buffers",
                                  "register fewer and larger buffers, or use several rings"},
    [FAILURE_NO_PEER_MEMORY] = {"gpu_no_peer_memory",
                                "this is GPU memory, and no peer-memory driver is loaded",
                                "run modprobe nvidia-peermem, or use ibv_reg_dmabuf_mr"},
    [FAILURE_MANAGED_MEMORY] = {"gpu_managed",
                                "this is CUDA's managed memory, whose pages cannot be pinned",
                                "ask for IBV_ACCESS_ON_DEMAND, or allocate with cudaMalloc"},
    [FAILURE_GPU_IN_URING] = {"gpu_memory", "this is GPU memory, which io_uring cannot pin",
                              "copy through host memory"},
    [FAILURE_FORK_MARKS] = {"fork_marks",
                            "after ibv_fork_init(), libibverbs marks the range MADV_DONTFORK, "
                            "which would split a huge page of $ at @",
                            "set RDMAV_HUGEPAGES_SAFE=1, or register whole huge pages"},
    [FAILURE_BAD_ACCESS] = {"bad_access", "remote write and atomic access need local write access",
                            "add IBV_ACCESS_LOCAL_WRITE"},
    [FAILURE_NO_PAGING] = {"unsupported", "the device refuses on-demand paging for this region",
                           "leave out IBV_ACCESS_ON_DEMAND"},
    [FAILURE_NO_DMABUF] = {"unsupported", "the driver or the kernel cannot register this dma-buf",
                           "use Linux 5.12 or later and a NIC with dma-buf support, or ibv_reg_mr "
                           "with a peer-memory driver"},
    [FAILURE_NO_REREG] = {"unsupported", "the driver cannot change a region in this way",
                          "deregister the region, and register it again"},
    [FAILURE_NOT_DMABUF] =
        {"not_dmabuf", "the descriptor is closed, or is not a dma-buf",
         "pass the descriptor that the export returned, and close it afterwards"},
    [FAILURE_BAD_ARRAY] = {"bad_array", "the array of buffers at @ cannot be read",
                           "check the pointer and the count"},
    [FAILURE_TABLE_EXISTS] = {"table_exists", "the ring has a table of buffers already",
                              "update that table, or call io_uring_unregister_buffers first"},
    [FAILURE_NO_SLOT] = {"no_slot", "the update does not fit in the ring's # slots",
                         "register a table that is large enough first, as with "
                         "io_uring_register_buffers_sparse"},
    [FAILURE_WRONG_THREAD] = {"wrong_thread",
                              "the ring has IORING_SETUP_SINGLE_ISSUER, and is another thread's",
                              "register on the thread that submits"},
};

static json_t *fill_in(const char *reason, const struct failure_facts *facts, const char *name)
{
    char *text = NULL;
    size_t size;
    FILE *const out = open_memstream(&text, &size);
    if (!out)
        return json_string("");
    for (; *reason; reason++) {
        if (*reason == '@')
            fprintf(out, "0x%" PRIx64, facts->at);
        else if (*reason == '~')
            fputs(*name ? name : "anonymous", out);
        else if (*reason == '#')
            fprintf(out, "%" PRIu64, facts->limit);
        else if (*reason == '$')
            fputs(cli_format_size(facts->limit).text, out);
        else
            fputc(*reason, out);
    }
    fclose(out);
    json_t *const string = json_string(text);
    free(text);
    return string;
}

/* The hard limit needs an administrator, but the user can raise the soft limit to meet it. */
static bool hard_limit_suffices(const struct lock_facts *lock)
{
    return lock->own + lock->others + lock->needed <= lock->hard_limit;
}

json_t *failure_wording(const struct failure_facts *facts, const char *name)
{
    const uint32_t cause = facts->cause < FAILURE_CAUSES ? facts->cause : FAILURE_UNKNOWN;
    const char *remedy = wordings[cause].remedy;
    if (cause == FAILURE_LOCK_LIMIT && hard_limit_suffices(&facts->lock))
        remedy = "run ulimit -l $(ulimit -Hl) first: the hard limit has room for this call";
    return json_pack("{s:s, s:o, s:s}", "cause", wordings[cause].word, "reason",
                     fill_in(wordings[cause].reason, facts, name), "remedy", remedy);
}
