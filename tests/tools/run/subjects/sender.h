/* SPDX-License-Identifier: MIT */
/*
 * A correct sender of large messages, which the receiver fetches by RDMA read. Before every fourth
 * it discards its buffer by a system call of its own, which the libraries' hooks miss; or else
 * frees it, and allocates another.
 */
#ifndef TESTS_SENDER_H
#define TESTS_SENDER_H

enum { MESSAGE_SIZE = 512 << 10, MESSAGES = 40 };

char *message_buffer(void);

/* "how" is "discard" or "free". Every byte of a message is its number, from 1. */
void send_messages(const char *how, void (*send)(const char *message));

/* Call it for each message in turn. After the last, it prints how many were wrong. */
void check_message(const char *message);

#endif
