/* SPDX-License-Identifier: MIT */
/* Circular intrusive lists. A link that is in no list points to itself. */
#ifndef FABRIC_LIST_H
#define FABRIC_LIST_H

#include <stdbool.h>
#include <stddef.h>

struct pd_list {
    struct pd_list *next, *prev;
};

#define PD_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
/* The item that a link named "link" belongs to, or NULL at the list's head. */
#define PD_ITEM(list, at, type) ((at) == (list) ? NULL : PD_OWNER(at, type, link))
#define PD_FIRST(list, type) PD_ITEM(list, (list)->next, type)
/* The body may remove the item that it is given, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a name cannot have them */
#define PD_EACH(type, item, list)                                                                  \
    for (type *item = PD_FIRST(list, type), *after_##item;                                         \
         (item) && (after_##item = PD_ITEM(list, (item)->link.next, type), true);                  \
         (item) = after_##item)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void pd_list_init(struct pd_list *list)
{
    list->next = list->prev = list;
}

static inline bool pd_list_empty(const struct pd_list *list)
{
    return list->next == list;
}

static inline void pd_list_append(struct pd_list *list, struct pd_list *link)
{
    link->prev = list->prev;
    link->next = list;
    list->prev->next = link;
    list->prev = link;
}

static inline void pd_list_remove(struct pd_list *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
    pd_list_init(link);
}

#endif
