/* SPDX-License-Identifier: MIT */
#include "cache/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "os/callbacks.h"
#include "os/error.h"
#include "os/syscall.h"

void pd_log_message(const struct pindown_options *options, enum pindown_log_level level,
                    const char *format, ...)
{
    static const char prefix[] = "pindown: ";
    char line[sizeof prefix + 2 * (size_t)PD_MESSAGE_SIZE] = "";
    char *const message = line + strlen(prefix);
    const int saved = errno;
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof line - sizeof prefix, format, args);
    va_end(args);
    if (options->log) {
        pd_callback_begin();
        options->log(options->ctx, level, message);
        pd_callback_end();
    } else {
        /* One write, and not through stdio, whose lock and buffer are the program's. */
        const size_t length = strlen(message);
        memcpy(line, prefix, sizeof prefix - 1);
        message[length] = '\n';
        pd_syscall_sure(SYS_write, STDERR_FILENO, line, strlen(prefix) + length + 1);
    }
    errno = saved;
}
