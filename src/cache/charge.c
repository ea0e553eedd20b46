/* SPDX-License-Identifier: MIT */
#include "cache/charge.h"

#include "cache/budget.h"

struct sharing {
    struct pd_span page;
    uint32_t record;
};

static bool find_record(void *ctx, struct pd_node *node, union pd_state state, struct pd_span span)
{
    (void)state, (void)span;
    struct sharing *const sharing = ctx;
    const struct pd_extension *const extension = pd_extension((struct pd_entry *)node);
    for (size_t end = 0; extension && end < PD_ENDS; end++) {
        const uint32_t id = extension->huge_pages[end];
        if (id && pd_span_covers(pd_huge_page_at(id)->span, sharing->page))
            sharing->record = id;
    }
    return !sharing->record;
}

/* Only a live entry shows that the huge page which it was charged for is still at the address. */
static uint32_t join_huge_page(struct pindown_cache *cache, struct pd_span page)
{
    struct pd_contents *const contents = pd_contents(cache);
    struct sharing sharing = {page, 0};
    pd_index_find(&(struct pd_search){page, PD_OVERLAPS, PD_FOR_GET,
                                      pd_both(pd_owned_by(contents), PD_WHERE(life, PD_LIVE)),
                                      find_record, &sharing});
    struct pd_huge_page *record = pd_huge_page_at(sharing.record);
    if (!sharing.record) {
        if (!(record = pd_record_take(contents)))
            return 0;
        record->span = page;
        record->round = record->users = 0;
        pd_budget_charge(cache, pd_span_len(page));
    }
    record->users++;
    return pd_node_id(&record->node);
}

static bool charge_huge_pages(struct pindown_cache *cache, struct pd_entry *entry,
                              struct pd_cost cost)
{
    struct pd_contents *const contents = pd_contents(cache);
    struct pd_extension *const extension = pd_extension_make(contents, entry);
    if (!extension)
        return false;
    const struct pd_span span = pd_node_span(&entry->node);
    const struct pd_span whole = pd_round_out(span.start, pd_span_len(span), cost.page_size - 1);
    const struct pd_span ends[PD_ENDS] = {{whole.start, whole.start + cost.page_size},
                                          {whole.end - cost.page_size, whole.end}};
    const size_t count = pd_span_len(whole) > cost.page_size ? PD_ENDS : 1;
    const size_t before = atomic_load(&contents->budget_used);
    entry->budgeted = entry->charged_apart = true;
    for (size_t end = 0; end < count; end++)
        if (!(extension->huge_pages[end] = join_huge_page(cache, ends[end])))
            return false;
    /* The kernel charges more than that if small pages lie where a huge one has been split. */
    const size_t for_ends = atomic_load(&contents->budget_used) - before;
    const size_t between = pd_span_len(whole) - count * cost.page_size;
    extension->charge = cost.measured > for_ends + between ? cost.measured - for_ends : between;
    pd_budget_charge(cache, extension->charge);
    return true;
}

/* Each domain's registration counts against the lock limit, and any of them may come later. */
static void charge_domains(struct pindown_cache *cache, struct pd_entry *entry)
{
    struct pd_extension *const extension = pd_extension_make(pd_contents(cache), entry);
    if (!extension)
        return;
    entry->budgeted = entry->charged_apart = true;
    extension->charge = pd_charge(pd_node_span(&entry->node)) * cache->domain_count;
    pd_budget_charge(cache, extension->charge);
}

bool pd_charge_entry(struct pindown_cache *cache, struct pd_entry *entry, struct pd_cost cost)
{
    if (cache->domain_count > 1) {
        charge_domains(cache, entry);
    } else if (!cost.page_size) {
        entry->budgeted = true;
        pd_budget_charge(cache, pd_charge(pd_node_span(&entry->node)));
    } else if (!charge_huge_pages(cache, entry, cost)) {
        pd_refund_entry(cache, entry);
    }
    return entry->budgeted;
}

static void refund_apart(struct pindown_cache *cache, struct pd_extension *extension)
{
    pd_budget_refund(cache, extension->charge);
    extension->charge = 0;
    for (size_t end = 0; end < PD_ENDS; end++) {
        struct pd_huge_page *const record = pd_huge_page_at(extension->huge_pages[end]);
        if (extension->huge_pages[end] && --record->users == 0) {
            pd_budget_refund(cache, pd_span_len(record->span));
            pd_node_give(&pd_contents(cache)->free_records, &record->node);
        }
        extension->huge_pages[end] = 0;
    }
}

void pd_refund_entry(struct pindown_cache *cache, struct pd_entry *entry)
{
    if (entry->charged_apart)
        refund_apart(cache, pd_extension(entry));
    else if (entry->budgeted)
        pd_budget_refund(cache, pd_charge(pd_node_span(&entry->node)));
    entry->budgeted = entry->charged_apart = false;
}

size_t pd_footprint(const struct pd_entry *entry)
{
    if (!entry->charged_apart)
        return pd_charge(pd_node_span(&entry->node));
    const struct pd_extension *const extension = pd_extension(entry);
    size_t bytes = extension->charge;
    for (size_t end = 0; end < PD_ENDS; end++)
        if (extension->huge_pages[end])
            bytes += pd_span_len(pd_huge_page_at(extension->huge_pages[end])->span);
    return bytes;
}
