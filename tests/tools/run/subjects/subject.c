/* SPDX-License-Identifier: MIT */
/* The helpers that subject.h declares. */
#include "subject.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void subject_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s (errno: %s)\n", file, line, condition, strerror(errno));
    exit(1);
}

void subject_skip(const char *why)
{
    fprintf(stderr, "%s\n", why);
    exit(SUBJECT_SKIP);
}

/* This avoids stdio, whose buffer would disturb the heap that some scenes lay out. */
void subject_place(const char *role, const char *file, int line)
{
    char text[256];
    const char *const slash = strrchr(file, '/');
    const int length =
        snprintf(text, sizeof text, "%s %s %d\n", role, slash ? slash + 1 : file, line);
    REQUIRE(write(STDOUT_FILENO, text, (size_t)length) == length);
}

void subject_saw(bool new_bytes)
{
    const char *const text = new_bytes ? "device new\n" : "device old\n";
    REQUIRE(write(STDOUT_FILENO, text, strlen(text)) > 0);
}

void subject_play(const struct scene *scenes, const char *name)
{
    while (scenes->name && !(name && strcmp(scenes->name, name) == 0))
        scenes++;
    REQUIRE(scenes->name);
    scenes->play();
}

size_t page_bytes(void)
{
    return (size_t)getpagesize();
}

size_t buffer_bytes(void)
{
    return PAGE_COUNT * page_bytes();
}

char *map_buffer(void *addr)
{
    char *const buffer =
        mmap(addr, buffer_bytes(), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    REQUIRE(buffer != MAP_FAILED);
    return buffer;
}

void discard(char *buffer)
{
    REQUIRE(madvise(buffer, buffer_bytes(), MADV_DONTNEED) == 0);
}
