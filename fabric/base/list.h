/* SPDX-License-Identifier: MIT */
/* Every list is a TAILQ. These macros add what glibc's sys/queue.h lacks. */
#ifndef FABRIC_LIST_H
#define FABRIC_LIST_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#define PD_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a name cannot have them */

/* False for an item that is zeroed, or that PD_REMOVE() has taken out. */
#define PD_IS_LISTED(item, field) ((item)->field.tqe_prev != NULL)

/* Does nothing to an item that is in no list. */
#define PD_REMOVE(list, item, field)                                                               \
    do {                                                                                           \
        if (PD_IS_LISTED(item, field))                                                             \
            TAILQ_REMOVE(list, item, field);                                                       \
        (item)->field.tqe_prev = NULL;                                                             \
    } while (0)

/* Follows the field "link". The body may remove the item that it is given, and no other. */
#define PD_EACH(type, item, list)                                                                  \
    for (type *item = TAILQ_FIRST(list), *after_##item;                                            \
         (item) && (after_##item = TAILQ_NEXT(item, link), true); (item) = after_##item)

/* NOLINTEND(bugprone-macro-parentheses) */

#endif
