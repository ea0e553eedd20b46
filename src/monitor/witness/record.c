/* SPDX-License-Identifier: MIT */
#include "monitor/witness/record.h"

#include "os/wiped.h"

/* With the generation in it, a late hook or hit cannot act on the next record in the same node. */
union control {
    struct {
        uint32_t holds : 18;
        uint32_t closed : 1, ended : 1;
        uint32_t medium : 2, obstacle : 3, page_shift : 6, is_private : 1;
        uint32_t generation;
    };
    uint64_t word;
};

struct record {
    struct pd_own_node own;
    _Atomic uint64_t control;
    _Atomic uint64_t piece;
    _Atomic uintptr_t mirror;
};
_Static_assert(sizeof(struct record) <= PD_NODE_SIZE, "a record is one node");

struct records {
    _Atomic size_t bytes;
    atomic_bool some_closed; /* by the event thread, which has left them to be ended */
    uint64_t (*_Atomic identity_of)(const struct pd_node *node);
};
static PD_WIPED(the_records, struct records);

static struct records *records(void)
{
    return pd_wiped(&the_records);
}

static uint64_t name_of(const struct pd_node *node, union pd_state state)
{
    return (uint64_t)pd_node_id(node) << 32 | state.generation;
}

static struct record *record_named(uint64_t name)
{
    return (struct record *)pd_node_at((uint32_t)(name >> 32));
}

static union control control_of(uint64_t name)
{
    const union control control = {.word = atomic_load(&record_named(name)->control)};
    return name && control.generation == (uint32_t)name
               ? control
               : (union control){.closed = true, .ended = true};
}

bool pd_witness_lasts(uint64_t name)
{
    return !control_of(name).ended;
}

bool pd_witness_is_open(uint64_t name)
{
    return !control_of(name).closed;
}

struct pd_witness pd_witness_read(uint64_t name)
{
    const struct record *const record = record_named(name);
    const union control control = control_of(name);
    return (struct pd_witness){name,
                               pd_node_span(&record->own.node),
                               {atomic_load(&record->piece), atomic_load(&record->mirror),
                                control.medium, control.obstacle, control.page_shift,
                                control.is_private}};
}

bool pd_witness_add(struct pd_witness *witness)
{
    struct record *const record = (struct record *)pd_own_node_take();
    if (!record)
        return false;
    const struct pd_witness_facts facts = witness->facts;
    const union pd_state state = pd_node_state(&record->own.node);
    const union control control = {.holds = 1,
                                   .medium = facts.medium & 3,
                                   .obstacle = facts.obstacle & 7,
                                   .is_private = facts.is_private,
                                   .page_shift = facts.page_shift & 63,
                                   .generation = state.generation};
    atomic_store(&record->piece, facts.piece);
    atomic_store(&record->mirror, facts.mirror);
    atomic_store(&record->control, control.word);
    atomic_fetch_add(&records()->bytes, facts.mirror ? pd_span_len(witness->span) : 0);
    pd_index_insert(
        &record->own.node, witness->span,
        (union pd_state){.kind = PD_KIND_WITNESS, .notified = true, .owner = PD_OWNER_MONITOR});
    pd_node_make_live(&record->own.node);
    witness->name = name_of(&record->own.node, state);
    return true;
}

static void dispose(struct record *record)
{
    struct pd_node *const node = &record->own.node;
    const uintptr_t mirror = atomic_load(&record->mirror);
    if (mirror) {
        pd_unmap((void *)mirror, pd_span_len(pd_node_span(node)));
        atomic_fetch_sub(&records()->bytes, pd_span_len(pd_node_span(node)));
    }
    pd_node_retire(node, pd_node_state(node));
}

enum step { HOLD, LET_GO, CLOSE, END };

/* False if the record is past that step. */
static bool take_step(uint64_t name, enum step step)
{
    struct record *const record = record_named(name);
    union control seen, next;
    do {
        seen = next = control_of(name);
        if ((seen.ended && (step != LET_GO || !seen.holds)) || (seen.closed && step == HOLD))
            return false;
        next.holds += (step == HOLD) - (step == LET_GO);
        next.closed |= step >= CLOSE;
        next.ended |= step == END;
    } while (!atomic_compare_exchange_weak(&record->control, &seen.word, next.word));
    if (next.ended && !next.holds)
        dispose(record);
    return true;
}

bool pd_witness_hold(uint64_t name)
{
    return take_step(name, HOLD);
}

void pd_witness_let_go(uint64_t name)
{
    take_step(name, LET_GO);
}

void pd_witness_end(uint64_t name)
{
    take_step(name, END);
}

struct finding {
    bool (*visit)(void *ctx, const struct pd_witness *witness);
    void *ctx;
};

static bool visit_if_open(void *ctx, struct pd_node *node, union pd_state state,
                          struct pd_span span)
{
    (void)span;
    const struct finding *const finding = ctx;
    const struct pd_witness witness = pd_witness_read(name_of(node, state));
    return !pd_witness_is_open(witness.name) || finding->visit(finding->ctx, &witness);
}

void pd_witnesses_find(struct pd_span pages,
                       bool (*visit)(void *ctx, const struct pd_witness *witness), void *ctx)
{
    pd_own_nodes_find(PD_KIND_WITNESS, PD_OVERLAPS, pages, visit_if_open,
                      &(struct finding){visit, ctx});
}

void pd_witnesses_init(uint64_t (*identity_of)(const struct pd_node *node))
{
    atomic_store(&records()->identity_of, identity_of);
}

struct filter {
    uint64_t name;
    pd_node_visitor *visit;
    void *ctx;
};

static bool visit_if_user(void *ctx, struct pd_node *node, union pd_state state,
                          struct pd_span span)
{
    const struct filter *const filter = ctx;
    const uint64_t identity = atomic_load(&records()->identity_of)(node);
    return state.life == PD_LOST || (identity && identity != filter->name) ||
           filter->visit(filter->ctx, node, state, span);
}

void pd_witness_find_users(uint64_t name, struct pd_span pages, pd_node_visitor *visit, void *ctx)
{
    pd_index_find(&(struct pd_search){pages, PD_OVERLAPS, PD_FOR_RELEASE, PD_WHERE(witnessed, true),
                                      visit_if_user, &(struct filter){name, visit, ctx}});
}

struct users {
    struct pd_span released; /* the entries there are about to be invalidated */
    bool found;
};

static bool find_user(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)node, (void)state;
    struct users *const users = ctx;
    users->found = !pd_span_overlaps(span, users->released);
    return !users->found;
}

static void end_if_unused(uint64_t name, struct pd_span released)
{
    const struct pd_witness witness = pd_witness_read(name);
    struct users users = {released, false};
    if (witness.facts.mirror && !pd_span_covers(released, witness.span))
        pd_witness_find_users(name, witness.span, find_user, &users);
    if (!users.found)
        take_step(name, END);
}

/* The event thread must not unmap: a race can leave a witness registered with the userfaultfd. */
void pd_witness_notify(const struct pd_node *node, union pd_state state, struct pd_span released,
                       struct pd_signals *signals)
{
    const uint64_t name = name_of(node, state);
    if (!take_step(name, CLOSE))
        return;
    pd_hold_signals(signals);
    if (signals || !pd_witness_read(name).facts.mirror)
        end_if_unused(name, released);
    else
        atomic_store(&records()->some_closed, true);
}

void pd_witness_end_if_done(uint64_t name)
{
    const union control control = control_of(name);
    if (control.closed && !control.ended)
        end_if_unused(name, (struct pd_span){0, 0});
}

static void end_if_idle(void *open_too, const struct pd_node *node)
{
    const union pd_state state = pd_node_state(node);
    if (state.kind == PD_KIND_WITNESS && pd_is_live(state) &&
        (*(const bool *)open_too || !pd_witness_is_open(name_of(node, state))))
        end_if_unused(name_of(node, state), (struct pd_span){0, 0});
}

void pd_witnesses_end_closed(void)
{
    if (atomic_load(&records()->some_closed) && atomic_exchange(&records()->some_closed, false))
        pd_own_nodes_all(end_if_idle, &(bool){false});
}

void pd_witnesses_end_unused(void)
{
    pd_own_nodes_all(end_if_idle, &(bool){true});
}

size_t pd_witnesses_bytes(void)
{
    return atomic_load(&records()->bytes);
}
