/* SPDX-License-Identifier: MIT */
/*
 * A correct program that sends a buffer to a second worker twice, and in between discards it by a
 * system call of its own, which UCX's hooks miss.
 */
#include "subject.h"
#include "ucx_pair.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Returns whether the byte arrived. */
static bool send_buffer(char *from, char *to, char byte)
{
    memset(from, byte, buffer_bytes());
    pair_send(from, to, buffer_bytes());
    return to[buffer_bytes() - 1] == byte;
}

int main(void)
{
    pair_connect();
    char *const from = map_buffer(NULL), *const to = map_buffer(NULL);
    REQUIRE(send_buffer(from, to, 'a'));
    AT("release", syscall(SYS_madvise, from, buffer_bytes(), MADV_DONTNEED));
    subject_saw(AT("use", send_buffer(from, to, 'b')));
    return 0;
}
