/* SPDX-License-Identifier: MIT */
/* Turns the journal's rows into JSON, and checks every index that it follows. */
#include "report.h"

#include "symbols.h"

#include <pindown/monitor.h>

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define NAME_IN(names, index)                                                                      \
    ((index) < sizeof(names) / sizeof *(names) && (names)[index] ? (names)[index] : "unknown")

static const struct {
    const char *group, *name;
} counter_names[COUNTERS] = {
    [COUNT_REGISTRATIONS] = {"registrations", "count"},
    [COUNT_FAILED] = {"registrations", "failed"},
    [COUNT_BYTES] = {"registrations", "bytes"},
    [COUNT_REGISTER_NS] = {"registrations", "ns"},
    [COUNT_DEREGISTRATIONS] = {"registrations", "deregistered"},
    [COUNT_DEREGISTER_NS] = {"registrations", "deregister_ns"},
    [COUNT_PEAK_PINNED] = {"registrations", "peak_pinned_bytes"},
    [COUNT_REPEATED] = {"registrations", "repeated"},
    [COUNT_REPEATED_NS] = {"registrations", "repeated_ns"},
    [COUNT_LOCAL_REPEATS] = {"cache", "local_repeats"},
    [COUNT_REMOTE_REPEATS] = {"cache", "remote_repeats"},
    [COUNT_CACHE_HITS] = {"cache", "hits"},
    [COUNT_CACHE_MISSES] = {"cache", "misses"},
    [COUNT_LEFT] = {"registrations", "left"},
    [COUNT_LEFT_BYTES] = {"registrations", "left_bytes"},
    [COUNT_CHECKED] = {"operations", "checked"},
    [COUNT_STALE] = {"operations", "stale"},
    [COUNT_EXEMPT] = {"operations", "exempt"},
    [COUNT_UNCHECKED] = {"operations", "unchecked"},
    [COUNT_UNWATCHED] = {"gaps", "unwatched"},
    [COUNT_PARTLY_WATCHED] = {"gaps", "partly_watched"},
    [COUNT_DOUBTS] = {"gaps", "doubts"},
    [COUNT_DROPPED] = {"gaps", "dropped"},
};

static const char *const call_names[CALLS] = {
    [CALL_REG_MR] = "ibv_reg_mr",
    [CALL_REG_DMABUF_MR] = "ibv_reg_dmabuf_mr",
    [CALL_REREG_MR] = "ibv_rereg_mr",
    [CALL_REGISTER_BUFFERS] = "IORING_REGISTER_BUFFERS",
    [CALL_UPDATE_BUFFERS] = "IORING_REGISTER_BUFFERS_UPDATE",
    [CALL_POST_SEND] = "ibv_post_send",
    [CALL_POST_RECV] = "ibv_post_recv",
    [CALL_POST_SRQ_RECV] = "ibv_post_srq_recv",
    [CALL_WR_SET_SGE] = "ibv_wr_set_sge",
    [CALL_WR_SET_SGE_LIST] = "ibv_wr_set_sge_list",
    [CALL_READ_FIXED] = "IORING_OP_READ_FIXED",
    [CALL_WRITE_FIXED] = "IORING_OP_WRITE_FIXED",
    [CALL_READV_FIXED] = "IORING_OP_READV_FIXED",
    [CALL_WRITEV_FIXED] = "IORING_OP_WRITEV_FIXED",
    [CALL_SEND_ZC] = "IORING_OP_SEND_ZC",
    [CALL_SENDMSG_ZC] = "IORING_OP_SENDMSG_ZC",
    [CALL_WR_SET_INLINE_DATA] = "ibv_wr_set_inline_data",
    [CALL_WR_SET_INLINE_DATA_LIST] = "ibv_wr_set_inline_data_list",
    [CALL_SEND] = "send",
    [CALL_SENDTO] = "sendto",
    [CALL_SENDMSG] = "sendmsg",
    [CALL_FI_MR_REG] = "fi_mr_reg",
    [CALL_UCT_MKEY_PACK] = "uct_md_mkey_pack_v2",
};

static const char *const cause_names[] = {
    [PINDOWN_CAUSE_MUNMAP] = "munmap",
    [PINDOWN_CAUSE_MMAP] = "mmap",
    [PINDOWN_CAUSE_MREMAP] = "mremap",
    [PINDOWN_CAUSE_MADVISE] = "madvise",
    [PINDOWN_CAUSE_BRK] = "brk",
    [PINDOWN_CAUSE_SHMAT] = "shmat",
    [PINDOWN_CAUSE_SHMDT] = "shmdt",
    [CAUSE_GPU_FREE] = "cuMemFree",
    [CAUSE_GPU_FREE_ASYNC] = "cuMemFreeAsync",
    [CAUSE_GPU_UNMAP] = "cuMemUnmap",
};

static const char *const use_names[] = {
    [USE_LOCAL] = "local", [USE_OFFERED] = "offered", [USE_RETURNED] = "returned"};

/* Some C libraries have no names for the last two. */
static const char *const advice_names[] = {
    [MADV_DONTNEED] = "MADV_DONTNEED", [MADV_FREE] = "MADV_FREE",    [MADV_REMOVE] = "MADV_REMOVE",
    [24] = "MADV_DONTNEED_LOCKED",     [102] = "MADV_GUARD_INSTALL",
};

uint32_t report_rows(const _Atomic uint32_t *claimed, uint32_t limit)
{
    const uint32_t count = atomic_load(claimed);
    return count < limit ? count + 1 : limit;
}

/* Bytes past the heap's end read as zeros. */
static void copy_from_heap(const struct journal *journal, uint32_t index, void *to, size_t size)
{
    const size_t room = index < HEAP_WORDS ? (HEAP_WORDS - index) * sizeof *journal->heap : 0;
    memset(to, 0, size);
    if (room)
        memcpy(to, &journal->heap[index], size < room ? size : room);
}

static void copy_text(const struct journal *journal, uint32_t index, char text[PATH_MAX])
{
    copy_from_heap(journal, index, text, PATH_MAX);
    text[PATH_MAX - 1] = '\0';
}

json_t *report_text(const struct journal *journal, uint32_t index)
{
    char text[PATH_MAX];
    copy_text(journal, index, text);
    return printable(text);
}

json_t *number(uint64_t value)
{
    return json_integer(value > INT64_MAX ? INT64_MAX : (json_int_t)value);
}

json_t *range_json(struct span range)
{
    return json_pack("{s:o, s:o}", "addr", json_sprintf("0x%" PRIx64, range.addr), "len",
                     number(range.len));
}

/*
 * Finds the module that held an address when the stack was taken: the last one recorded by then, or
 * else the first one recorded since. The heap fills in order, so an index tells the time.
 */
static struct module_row module_at(const struct journal *journal, uint32_t process, uint32_t stack,
                                   uint64_t address)
{
    struct module_row best = {0}, row;
    uint32_t at = process < MAX_PROCESSES ? journal->processes[process].modules : 0;
    for (; at; at = row.older < at ? row.older : 0) {
        copy_from_heap(journal, at, &row, sizeof row);
        if (address < row.start || address >= row.end)
            continue;
        best = row;
        if (at < stack)
            break;
    }
    return best;
}

static bool ends_in_main(const json_t *frames)
{
    const json_t *const last = json_array_get(frames, json_array_size(frames) - 1);
    const char *const function = json_string_value(json_object_get(last, "function"));
    return function && strcmp(function, "main") == 0;
}

static json_t *stack_json(const struct journal *journal, uint32_t index)
{
    json_t *const frames = json_array();
    struct stack_row stack;
    copy_from_heap(journal, index, &stack, sizeof stack);
    for (uint32_t i = 0; stack.process && i < stack.depth && i < MAX_FRAMES; i++) {
        const struct module_row module = module_at(journal, stack.process, index, stack.frames[i]);
        char path[PATH_MAX];
        copy_text(journal, module.path, path);
        symbols_append(frames, module.end ? path : NULL, stack.frames[i] - module.bias);
        if (ends_in_main(frames))
            break;
    }
    return frames;
}

json_t *call_json(const struct journal *journal, uint32_t call, uint32_t stack)
{
    return json_pack("{s:s, s:o}", "call", NAME_IN(call_names, call), "stack",
                     stack_json(journal, stack));
}

static json_t *with_range(json_t *object, struct span range)
{
    json_object_set_new(object, "range", range_json(range));
    return object;
}

json_t *registration_json(const struct journal *journal, uint32_t index)
{
    const struct site_row *const site = &journal->sites[index < MAX_SITES ? index : 0];
    return call_json(journal, site->process ? site->call : CALLS, site->stack);
}

static json_t *release_json(const struct journal *journal, uint32_t index)
{
    const struct release_row *const row = &journal->releases[index < MAX_RELEASES ? index : 0];
    const uint32_t cause = row->cause, advice = (uint32_t)row->advice;
    const char *const seen_by = !row->process ? "unknown" : row->by_hook ? "hook" : "userfaultfd";
    json_t *const release = json_pack("{s:s, s:s, s:o}", "call", NAME_IN(cause_names, cause),
                                      "seen_by", seen_by, "stack", stack_json(journal, row->stack));
    if (cause == PINDOWN_CAUSE_MADVISE && row->by_hook)
        json_object_set_new(release, "advice", json_string(NAME_IN(advice_names, advice)));
    return release;
}

json_t *report_finding(const struct journal *journal, uint32_t index)
{
    const struct finding_row *const row = &journal->findings[index];
    if (!row->process)
        return NULL;
    return json_pack("{s:o, s:s, s:o, s:o, s:o, s:o}", "count", number(row->count), "kind",
                     NAME_IN(use_names, row->use), "key", number(row->key), "use",
                     with_range(call_json(journal, row->call, row->stack), row->used), "release",
                     with_range(release_json(journal, row->release), row->released), "registration",
                     with_range(registration_json(journal, row->site), row->registered));
}

static json_t *findings_json(const struct journal *journal, uint32_t process)
{
    json_t *const list = json_array();
    const uint32_t end = report_rows(&journal->n_findings, MAX_FINDINGS);
    for (uint32_t i = 1; process && i < end; i++)
        if (journal->findings[i].process == process)
            json_array_append_new(list, report_finding(journal, i));
    return list;
}

static json_t *exposures_json(const struct journal *journal, uint32_t process)
{
    json_t *const list = json_array();
    const uint32_t end = report_rows(&journal->n_exposures, MAX_EXPOSURES);
    for (uint32_t i = 1; process && i < end; i++) {
        const struct exposure_row *const row = &journal->exposures[i];
        if (row->process != process || !row->count)
            continue;
        json_array_append_new(
            list, json_pack("{s:o, s:o, s:o, s:o}", "count", number(row->count), "left",
                            number(row->open), "release", release_json(journal, row->release),
                            "registration",
                            with_range(registration_json(journal, row->site), row->registered)));
    }
    return list;
}

static json_t *sites_json(const struct journal *journal, uint32_t process)
{
    json_t *const list = json_array();
    const uint32_t end = report_rows(&journal->n_sites, MAX_SITES);
    for (uint32_t i = 1; process && i < end; i++) {
        const struct site_row *const row = &journal->sites[i];
        if (row->process != process)
            continue;
        json_t *const site =
            json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "count", number(row->count), "bytes",
                      number(row->bytes), "ns", number(row->ns), "repeated", number(row->repeated),
                      "left", number(row->left), "left_bytes", number(row->left_bytes));
        json_object_update_new(site, registration_json(journal, i));
        json_array_append_new(list, site);
    }
    return list;
}

static json_t *libfabric_json(const struct journal *journal, const struct process_row *row)
{
    switch (row->fabric) {
    case FABRIC_COUNTED:
        return json_pack("{s:s, s:o, s:o}", "monitor", "installed", "hits",
                         number(row->fabric_hits), "misses", number(row->fabric_misses));
    case FABRIC_INSTALLED:
        return json_pack("{s:s}", "monitor", "installed");
    case FABRIC_REFUSED:
        return json_pack("{s:s, s:o}", "monitor", "refused", "error",
                         report_text(journal, row->fabric_error));
    default:
        return json_pack("{s:s}", "monitor", "no fabric");
    }
}

static json_t *warnings_json(const struct journal *journal, const struct process_row *row)
{
    json_t *const list = json_array();
    for (size_t i = 0; i < MAX_WARNINGS && row->cache_warnings[i]; i++)
        json_array_append_new(list, report_text(journal, row->cache_warnings[i]));
    return list;
}

static const char *verdict(const uint64_t counts[COUNTERS])
{
    return counts[COUNT_STALE] ? "stale" : counts[COUNT_CHECKED] ? "clean" : "unchecked";
}

static json_t *document(const struct journal *journal, const struct process_row *row,
                        uint32_t process, json_t *program)
{
    uint64_t counts[COUNTERS];
    for (size_t i = 0; i < COUNTERS; i++)
        counts[i] = atomic_load(&row->counts[i]);
    json_t *const report = json_pack(
        "{s:i, s:i, s:o, s:s, s:{}, s:{}, s:{}, s:{}}", "format", 1, "pid", row->pid, "program",
        program, "verdict", verdict(counts), "operations", "registrations", "gaps", "cache");
    for (size_t i = 0; i < COUNTERS; i++)
        json_object_set_new(json_object_get(report, counter_names[i].group), counter_names[i].name,
                            number(counts[i]));
    json_object_set_new(json_object_get(report, "cache"), "warnings", warnings_json(journal, row));
    if (journal->options & OPTION_LIBFABRIC)
        json_object_set_new(report, "libfabric", libfabric_json(journal, row));
    json_object_set_new(report, "findings", findings_json(journal, process));
    json_object_set_new(report, "peer_writable", exposures_json(journal, process));
    json_object_set_new(report, "sites", sites_json(journal, process));
    return report;
}

json_t *report_process(const struct journal *journal, uint32_t process)
{
    const struct process_row *const row = &journal->processes[process];
    return document(journal, row, process, report_text(journal, row->program));
}

json_t *report_idle_process(const struct journal *journal, int pid, const char *program)
{
    return document(journal, &(struct process_row){.pid = pid}, 0, printable(program));
}
