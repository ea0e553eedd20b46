/* SPDX-License-Identifier: MIT */
/* ucx-sender discard|free: the sender of sender.h, with a second worker as its receiver. */
#include "sender.h"
#include "ucx_pair.h"

static char *inbox;

static void send(const char *message)
{
    pair_send(message, inbox, MESSAGE_SIZE);
    check_message(inbox);
}

int main(int argc, char **argv)
{
    (void)argc;
    pair_connect();
    inbox = message_buffer();
    send_messages(argv[1], send);
    return 0;
}
