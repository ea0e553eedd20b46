/* SPDX-License-Identifier: MIT */
/*
 * The process's one userfaultfd. A thread that releases pages which are registered with it sleeps
 * until the event thread has read an event about that.
 */
#ifndef PD_MONITOR_USERFAULTFD_DESCRIPTOR_H
#define PD_MONITOR_USERFAULTFD_DESCRIPTOR_H

#include "os/file.h"
#include "os/memory.h"

/* Call this group under the setup lock. */

int pd_uffd_open(void);
/* Valid from the open to the close, even if the program has closed the descriptor. */
const struct pd_file *pd_uffd_file(void);
/* Hooks register nothing more once this has returned. */
void pd_uffd_stop_registering(void);
/* For when the program has closed the descriptor: its number is not used again. */
void pd_uffd_disown(void);
void pd_uffd_close(void);
/* In a forked child, whose copy of the descriptor would act on the parent. */
void pd_uffd_close_inherited(void);

/* This group is safe in a hook, and harmless while there is no descriptor. */

bool pd_uffd_is_open(void);
/* Returns -EBUSY if the pages are registered with somebody else's userfaultfd. */
int pd_uffd_register_in_hook(struct pd_span pages);
/* Only for pages that we have registered: older kernels also undo anybody else's registration. */
int pd_uffd_unregister(struct pd_span pages);
/* Unregisters the pages, unless another userfaultfd has them. False if they cannot be ours. */
bool pd_uffd_unregister_if_ours(struct pd_span pages);

/* This group is for a client that uses events, and so keeps the descriptor open. */

int pd_uffd_register(struct pd_span pages);
/* Returns 0 if no event is outstanding, -EAGAIN if one is, or else the descriptor's error. */
int pd_uffd_probe(void);
int pd_uffd_probe_fd(int fd);

/* The probe for a client that does not use events. It keeps the descriptor open for one call. */
int pd_uffd_probe_as_borrower(void);

#ifdef PINDOWN_TEST_POINTS
const char *pd_uffd_descriptor_check(void);
#endif

#endif
