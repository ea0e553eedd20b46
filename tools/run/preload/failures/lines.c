/* SPDX-License-Identifier: MIT */
#include "lines.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

void lines_read(const char *path, bool (*visit)(void *ctx, const char *line), void *ctx)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    char text[1024], line[512];
    size_t length = 0;
    bool more = true;
    for (ssize_t got; more && (got = read(fd, text, sizeof text)) > 0;) {
        for (ssize_t i = 0; more && i < got; i++) {
            if (text[i] == '\n') {
                line[length] = '\0';
                length = 0;
                more = visit(ctx, line);
            } else if (length < sizeof line - 1) {
                line[length++] = text[i];
            }
        }
    }
    close(fd);
}

const char *line_after(const char *line, const char *prefix)
{
    const size_t length = strlen(prefix);
    return strncmp(line, prefix, length) == 0 ? line + length : NULL;
}
