/* SPDX-License-Identifier: MIT */
#include "sender.h"

#include "subject.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

char *message_buffer(void)
{
    mallopt(M_MMAP_THRESHOLD, MESSAGE_SIZE / 2); /* so that a free unmaps */
    char *const buffer = aligned_alloc(page_bytes(), MESSAGE_SIZE);
    REQUIRE(buffer);
    return buffer;
}

void send_messages(const char *how, void (*send)(const char *message))
{
    REQUIRE(how);
    char *buffer = message_buffer();
    for (int i = 1; i <= MESSAGES; i++) {
        if (i % 4 == 0 && strcmp(how, "discard") == 0) {
            AT("release", syscall(SYS_madvise, buffer, MESSAGE_SIZE, MADV_DONTNEED));
        } else if (i % 4 == 0) {
            free(buffer);
            buffer = message_buffer();
        }
        AT("registration", AT("use", send(memset(buffer, i, MESSAGE_SIZE))));
    }
    free(buffer);
}

void check_message(const char *message)
{
    static int received, wrong;
    wrong += message[0] != ++received || memcmp(message, message + 1, MESSAGE_SIZE - 1) != 0;
    if (received == MESSAGES) {
        printf("%d of %d messages wrong\n", wrong, received);
        fflush(stdout);
    }
}
