/* SPDX-License-Identifier: MIT */
/* Descriptors that we keep, which the program may close and reuse behind our back. */
#ifndef PD_OS_FILE_H
#define PD_OS_FILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pd_file {
    bool open;
    int fd;
    uint64_t device, inode;
};

/* Read-only and close-on-exec. Returns the descriptor or a negative errno. */
int pd_open(const char *path);
void pd_close(int fd);
/* Reads the start of a file as a string; false if that fails. */
bool pd_read_text(const char *path, char *text, size_t size);

/* Takes fd over, and moves it to a high number. On failure it is closed. */
int pd_file_keep(int fd, struct pd_file *file);
bool pd_file_is_ours(const struct pd_file *file);
/* Closes it only if it is still the same file. */
void pd_file_close(struct pd_file *file);
/* Closes it, and keeps its number taken for good by a file that does nothing. */
void pd_file_retire(struct pd_file *file);

#endif
