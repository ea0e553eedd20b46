/* SPDX-License-Identifier: MIT */
/* Captures stacks, and claims and fills the journal's rows, with a hash table to merge repeats. */
#include "record.h"

#include "arena.h"
#include "segment.h"
#include "verbs_cache/interface.h"

#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unwind.h>

enum { SLOTS = 1 << 17, MAX_PROBES = 256 };
enum kind { KIND_MODULE = 1, KIND_STACK, KIND_SITE, KIND_RELEASE, KIND_FINDING, KIND_EXPOSURE };

static struct {
    pthread_once_t claimed;
    uint32_t process;
    _Atomic uint64_t loads; /* the loader's count when the modules were last recorded */
    /* This maps the hash of a row to its index. Rows with equal hashes are taken to be equal. */
    _Atomic uint64_t hashes[SLOTS];
    _Atomic uint32_t rows[SLOTS];
} * state;

struct bounds {
    uintptr_t start, end;
};

/* This library, which no stack shows, and libpindown, which is left off the top of each. */
static struct bounds own_code[2];
/* The cache library. All frames above the last of its own are left off too. */
static struct bounds cache_code;

static bool holds(struct bounds bounds, uintptr_t address)
{
    return address >= bounds.start && address < bounds.end;
}

static struct bounds bounds_of(const struct dl_phdr_info *module)
{
    struct bounds bounds = {UINTPTR_MAX, 0};
    for (unsigned i = 0; i < module->dlpi_phnum; i++) {
        const ElfW(Phdr) *const header = &module->dlpi_phdr[i];
        const uintptr_t start = module->dlpi_addr + header->p_vaddr;
        if (header->p_type != PT_LOAD)
            continue;
        if (start < bounds.start)
            bounds.start = start;
        if (start + header->p_memsz > bounds.end)
            bounds.end = start + header->p_memsz;
    }
    return bounds;
}

static int find_own_code(struct dl_phdr_info *module, size_t size, void *unused)
{
    (void)size, (void)unused;
    const struct bounds bounds = bounds_of(module);
    if (holds(bounds, (uintptr_t)own_code))
        own_code[0] = bounds;
    if (holds(bounds, (uintptr_t)pindown_version()))
        own_code[1] = bounds;
    if (strstr(module->dlpi_name, CACHE_LIBRARY))
        cache_code = bounds;
    return 0;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *argument)
{
    struct stack_row *const stack = argument;
    int interrupted = 0;
    const uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
    if (!address)
        return _URC_END_OF_STACK;
    if (holds(cache_code, address))
        stack->depth = 0;
    else if (!holds(own_code[0], address) && (stack->depth || !holds(own_code[1], address)))
        stack->frames[stack->depth++] = address - !interrupted;
    return stack->depth < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

bool record_start(void)
{
    dl_iterate_phdr(find_own_code, NULL);
    /* The unwinder sets itself up once, which must not happen underneath malloc. */
    _Unwind_Backtrace(add_frame, &(struct stack_row){.depth = 0});
    state = arena_map(sizeof *state);
    return state != NULL;
}

/* Returns the first of "count" new rows, or 0. The first check keeps the count from wrapping. */
static uint32_t claim_rows(_Atomic uint32_t *claimed, uint32_t count, uint32_t limit)
{
    if (atomic_load(claimed) >= limit)
        return 0;
    const uint32_t first = atomic_fetch_add(claimed, count) + 1;
    return first + count <= limit ? first : 0;
}

static uint32_t words_for(size_t size)
{
    return (uint32_t)((size + sizeof *journal->heap - 1) / sizeof *journal->heap);
}

uint32_t record_text(const char *text)
{
    const size_t length = strnlen(text, PATH_MAX);
    const uint32_t index = claim_rows(&journal->n_heap, words_for(length + 1), journal_heap_words);
    if (index)
        memcpy(&journal->heap[index], text, length);
    return index;
}

static uint32_t record_path(const char *name)
{
    char path[PATH_MAX];
    if (realpath(*name ? name : "/proc/self/exe", path))
        return record_text(path);
    return record_text(*name ? name : (const char *)getauxval(AT_EXECFN));
}

static void claim_process(void)
{
    state->process = claim_rows(&journal->n_processes, 1, MAX_PROCESSES);
    struct process_row *const row = &journal->processes[state->process];
    if (!state->process) {
        atomic_fetch_add(&row->counts[COUNT_DROPPED], 1);
        return;
    }
    row->pid = getpid();
    row->program = record_path("");
    atomic_store(&row->process, state->process);
}

struct process_row *record_process(void)
{
    pthread_once(&state->claimed, claim_process);
    return &journal->processes[state->process];
}

void record_count(enum counter counter, int64_t change)
{
    atomic_fetch_add_explicit(&record_process()->counts[counter], (uint64_t)change,
                              memory_order_relaxed);
}

/* Where the index of the row with this hash is kept; NULL if there is no room. */
static _Atomic uint32_t *slot_for(uint64_t hash)
{
    hash += !hash;
    for (uint64_t at = hash; at != hash + MAX_PROBES; at++) {
        uint64_t found = atomic_load(&state->hashes[at % SLOTS]);
        if (!found && atomic_compare_exchange_strong(&state->hashes[at % SLOTS], &found, hash))
            found = hash;
        if (found == hash)
            return &state->rows[at % SLOTS];
    }
    return NULL;
}

/*
 * Finds the row with this hash, or claims one and returns true: the caller then fills it in and
 * publishes it. A thread that loses the race for a hash leaves its own row unpublished.
 */
static bool are_new_rows(uint64_t hash, _Atomic uint32_t *claimed, uint32_t count, uint32_t limit,
                         uint32_t *index)
{
    *index = 0;
    if (record_process() == journal->processes)
        return false;
    _Atomic uint32_t *const slot = slot_for(hash);
    if (slot && (*index = atomic_load(slot)))
        return false;
    const uint32_t fresh = slot ? claim_rows(claimed, count, limit) : 0;
    if (!fresh) {
        record_count(COUNT_DROPPED, 1);
        return false;
    }
    if (!atomic_compare_exchange_strong(slot, index, fresh))
        return false;
    *index = fresh;
    return true;
}

bool is_new_row(uint64_t hash, _Atomic uint32_t *claimed, uint32_t limit, uint32_t *index)
{
    return are_new_rows(hash, claimed, 1, limit, index);
}

static bool is_new_in_heap(uint64_t hash, size_t size, uint32_t *index)
{
    return are_new_rows(hash, &journal->n_heap, words_for(size), journal_heap_words, index);
}

static int record_module(struct dl_phdr_info *module, size_t size, void *loads)
{
    (void)size;
    *(uint64_t *)loads = module->dlpi_adds;
    if (module->dlpi_adds == atomic_load(&state->loads))
        return 1;
    const struct bounds bounds = bounds_of(module);
    uint64_t hash = hash_mix(KIND_MODULE, bounds.start);
    for (const char *at = module->dlpi_name; *at; at++)
        hash = hash_mix(hash, (unsigned char)*at);
    uint32_t index;
    if (is_new_in_heap(hash, sizeof(struct module_row), &index)) {
        _Atomic uint32_t *const newest = &record_process()->modules;
        const struct module_row row = {*newest, record_path(module->dlpi_name), module->dlpi_addr,
                                       bounds.start, bounds.end};
        memcpy(&journal->heap[index], &row, sizeof row);
        atomic_store(newest, index); /* the loader's lock keeps other writers out */
    }
    return 0;
}

static void record_modules(void)
{
    uint64_t loads = 0;
    dl_iterate_phdr(record_module, &loads);
    atomic_store(&state->loads, loads);
}

static uint32_t record_stack(void)
{
    struct stack_row stack = {.depth = 0};
    _Unwind_Backtrace(add_frame, &stack);
    uint64_t hash = KIND_STACK;
    for (uint32_t i = 0; i < stack.depth; i++)
        hash = hash_mix(hash, stack.frames[i]);
    uint32_t index;
    const size_t size = offsetof(struct stack_row, frames) + stack.depth * sizeof *stack.frames;
    if (is_new_in_heap(hash, size, &index)) {
        stack.process = state->process;
        memcpy(&journal->heap[index], &stack, size);
    }
    return index;
}

static uint64_t hash_row(enum kind kind, uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    const uint64_t hash = hash_mix(hash_mix(0, kind), (uint64_t)a << 32 | b);
    return hash_mix(hash, (uint64_t)c << 32 | d);
}

uint32_t record_caller(void)
{
    record_modules();
    return record_stack();
}

uint32_t record_site(enum call call)
{
    const uint32_t stack = record_caller();
    uint32_t index;
    if (is_new_row(hash_row(KIND_SITE, call, stack, 0, 0), &journal->n_sites, MAX_SITES, &index)) {
        journal->sites[index].call = call;
        journal->sites[index].stack = stack;
        atomic_store(&journal->sites[index].process, state->process);
    }
    return index;
}

uint32_t record_release(const struct pindown_release *release)
{
    const bool by_hook = release->flags & PINDOWN_RELEASE_HOOK;
    const uint32_t stack = by_hook && UNWINDER_TAKES_NO_LOCK ? record_stack() : 0;
    const uint64_t hash =
        hash_row(KIND_RELEASE, release->cause, by_hook, (uint32_t)release->advice, stack);
    uint32_t index;
    if (is_new_row(hash, &journal->n_releases, MAX_RELEASES, &index)) {
        struct release_row *const row = &journal->releases[index];
        row->cause = release->cause;
        row->by_hook = by_hook;
        row->advice = release->advice;
        row->stack = stack;
        atomic_store(&row->process, state->process);
    }
    return index ? index : NO_DETAILS;
}

uint32_t record_exposure(uint32_t site, uint32_t release, struct span registered)
{
    const uint64_t hash = hash_row(KIND_EXPOSURE, site, release, 0, 0);
    uint32_t index;
    if (is_new_row(hash, &journal->n_exposures, MAX_EXPOSURES, &index)) {
        struct exposure_row *const row = &journal->exposures[index];
        row->site = site;
        row->release = release;
        row->registered = registered;
        atomic_store(&row->process, state->process);
    }
    return index;
}

static void announce_finding(void)
{
    static const char message[] = "pindown run: a stale registration was used by a process that "
                                  "outlived the run; keep it in the foreground for a report\n";
    if (atomic_load(&journal->closed))
        (void)!write(STDERR_FILENO, message, sizeof message - 1);
    else
        journal_wake_reporter(journal);
}

void record_finding(const struct finding_row *finding)
{
    const uint32_t stack = record_caller();
    const uint64_t hash = hash_row(KIND_FINDING, finding->site, finding->release,
                                   finding->use * CALLS + finding->call, stack);
    uint32_t index;
    const bool is_new = is_new_row(hash, &journal->n_findings, MAX_FINDINGS, &index);
    struct finding_row *const row = &journal->findings[index];
    atomic_fetch_add(&row->count, 1);
    if (!is_new)
        return;
    row->site = finding->site;
    row->release = finding->release;
    row->call = finding->call;
    row->stack = stack;
    row->key = finding->key;
    row->use = finding->use;
    row->used = finding->used;
    row->registered = finding->registered;
    row->released = finding->released;
    atomic_store(&row->process, state->process);
    announce_finding();
}
