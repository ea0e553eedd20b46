/* SPDX-License-Identifier: MIT */
/* A region's own descriptor of the program's file, whose closing spares the program's locks. */
#ifndef FABRIC_STORAGE_FD_H
#define FABRIC_STORAGE_FD_H

struct pd_own_fd;

/* "mode" is the access mode of fd. Returns the new descriptor, or a negative errno. */
int pd_own_fd_open(int fd, int mode, struct pd_own_fd **own);
/* Closes it now, or in a later call if the file is locked. */
void pd_own_fd_release(struct pd_own_fd *own);

#endif
