/* SPDX-License-Identifier: MIT */
/* Sends messages to the program's log callback, or else to stderr. Hold no lock. */
#ifndef PD_CACHE_LOG_H
#define PD_CACHE_LOG_H

#include <pindown/pindown.h>

void pd_log_message(const struct pindown_options *options, enum pindown_log_level level,
                    const char *format, ...) __attribute__((format(printf, 3, 4)));

/* A macro, so that the arguments are not evaluated for a level that is off. */
#define pd_log(options, level, ...)                                                                \
    ((options)->log_level >= (level) ? pd_log_message(options, level, __VA_ARGS__) : (void)0)

#endif
