/* SPDX-License-Identifier: MIT */
/* The text behind an error, and structs that start with their size. */
#ifndef PD_OS_ERROR_H
#define PD_OS_ERROR_H

#include <pindown/pindown.h>

#include "os/memory.h"

enum { PD_MESSAGE_SIZE = 512 };

/* Replaces control characters with '?'. */
void pd_make_printable(char *text);
/* Adds a clause to a sentence, as far as there is room. */
void pd_append(char *text, size_t size, const char *clause);
/* For a negative errno. */
const char *pd_strerror(long error);
/* Counts this thread's pindown_fail() calls, to tell whether a callback made one. */
extern _Thread_local unsigned pd_error_serial_ PD_FAST_TLS;
static inline unsigned pd_error_serial(void)
{
    return pd_error_serial_;
}
/* Why a callback failed: in its own words, if it has left some since serial was read. */
void pd_callback_error(int error, unsigned since, char cause[PD_MESSAGE_SIZE]);
/* pd_sized_write(), but a failure is -EINVAL, with a message that names the struct as what. */
int pd_write_struct(const char *what, const void *from, size_t from_size, void *to);
/* -EINVAL for NULL, length 0, or a range whose last page wraps. */
int pd_check_range(const void *addr, size_t len);

#endif
