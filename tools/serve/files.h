/* SPDX-License-Identifier: MIT */
/* Local files: whole reads and writes, and an output that appears only once it is complete. */
#ifndef SERVE_FILES_H
#define SERVE_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The count, which is short only at the end of the file, or a negative errno. */
ssize_t files_read(int fd, void *buffer, size_t len);
/* 0 or a negative errno. */
int files_write(int fd, const void *buffer, size_t len);

/*
 * Opens the process's one output, and returns its descriptor or a negative errno. A regular file is
 * written under a temporary name, which a fatal signal removes. A device or a pipe is written in
 * place. A symbolic link is followed, even to a file that does not exist yet.
 */
int files_open_output(const char *path);
/* Says how long the output will be. Returns 0, or -ENOSPC if that is known not to fit. */
int files_reserve_output(int fd, uint64_t len);
/* Renames the output into place, or unless "keep" removes it. Returns 0 or a negative errno. */
int files_close_output(int fd, bool keep);

#endif
