/* SPDX-License-Identifier: MIT */
/*
 * The memory and the descriptor of the board, whose format is in common/board.h. Where the process
 * cannot have a memfd, or while no cache is open, private memory takes its place. So the blocks
 * always stay at their addresses, but they may turn to zeros when the last user leaves.
 */
#ifndef PD_OS_BOARD_H
#define PD_OS_BOARD_H

#include "../../common/board.h"
#include "os/file.h"

/* The caller must keep these three from running at the same time. */
int pd_board_enter(void);
void pd_board_leave(void);
/* For a forked child, which must neither see its parent's counts nor change them. */
void pd_board_drop_inherited(void);

/* A block of zeros, which is never given back. NULL if there is no room, or no user. */
union pd_board_block *pd_board_take(void);
const struct pd_file *pd_board_file(void);

#endif
