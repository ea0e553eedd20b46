/* SPDX-License-Identifier: MIT */
#include "cache/extension.h"

#include "cache/caches.h"
#include "os/callbacks.h"

uint64_t pd_identity_of(const struct pd_node *node)
{
    const uint32_t id = atomic_load(&((const struct pd_entry *)node)->ref.id) & PD_REF_NODE;
    return id ? atomic_load(&((const struct pd_extension *)pd_node_at(id))->identity) : 0;
}

void *pd_record_take(struct pd_contents *contents)
{
    if (!contents->free_records.first)
        pd_caches_take_spares(contents);
    return pd_node_take(&contents->free_records);
}

struct pd_extension *pd_extension_make(struct pd_contents *contents, struct pd_entry *entry)
{
    struct pd_extension *extension = pd_extension(entry);
    if (!extension && (extension = pd_record_take(contents))) {
        extension->links = extension->huge_pages[0] = extension->huge_pages[1] = 0;
        extension->charge = 0;
        atomic_store(&extension->identity, 0);
        atomic_store(&entry->ref.id, PD_REF_SLOW | PD_REF_COUNTED | pd_node_id(&extension->node));
    }
    return extension;
}

void pd_extension_free(struct pd_contents *contents, struct pd_extension *extension,
                       struct pd_waiters *due)
{
    for (uint32_t id = extension->links; id;) {
        struct pd_waiter_link *const link = (struct pd_waiter_link *)pd_node_at(id);
        id = link->next;
        pd_waiter_let_go((struct pd_waiter *)pd_node_at(link->waiter), due);
        pd_node_give(&contents->free_records, &link->node);
    }
    pd_node_give(&contents->free_records, &extension->node);
}

struct pd_waiter *pd_waiter_new(struct pd_contents *contents)
{
    struct pd_waiter *const waiter = pd_record_take(contents);
    if (waiter)
        waiter->holds = 1;
    return waiter;
}

bool pd_waiter_link(struct pd_contents *contents, struct pd_waiter *waiter, struct pd_entry *entry)
{
    struct pd_extension *const extension = pd_extension_make(contents, entry);
    struct pd_waiter_link *const link = extension ? pd_record_take(contents) : NULL;
    if (!link)
        return false;
    link->waiter = pd_node_id(&waiter->node);
    link->next = extension->links;
    extension->links = pd_node_id(&link->node);
    waiter->holds++;
    return true;
}

void pd_waiter_let_go(struct pd_waiter *waiter, struct pd_waiters *due)
{
    if (--waiter->holds)
        return;
    waiter->next_due = due->first;
    due->first = pd_node_id(&waiter->node);
}

void pd_waiters_call(struct pd_contents *contents, struct pd_waiters due)
{
    for (uint32_t id = due.first; id;) {
        struct pd_waiter *const waiter = (struct pd_waiter *)pd_node_at(id);
        id = waiter->next_due;
        pd_callback_begin();
        if (waiter->unpinned)
            waiter->unpinned(waiter->ctx);
        pd_callback_end();
        pd_lock(&contents->lock);
        pd_node_give(&contents->free_records, &waiter->node);
        pd_unlock(&contents->lock);
    }
}
