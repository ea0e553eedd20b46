/* SPDX-License-Identifier: MIT */
/* Wraps the calls that send on a socket, over which many programs pass their remote keys. */
#include "checks.h"
#include "interpose.h"
#include "offers.h"
#include "session.h"

#include <sys/socket.h>

/* This runs after the call, when the kernel has shown that the list can be read. */
static ssize_t check_sent(enum call call, const struct iovec *parts, size_t count, ssize_t result)
{
    size_t left = result > 0 && session_start() ? (size_t)result : 0;
    for (size_t i = 0; left && i < count; i++) {
        const size_t sent = parts[i].iov_len < left ? parts[i].iov_len : left;
        if (offers_check_message(call, (struct span){(uintptr_t)parts[i].iov_base, sent})) {
            count_operation(OUTCOME_STALE);
            break;
        }
        left -= sent;
    }
    return result;
}

INTERPOSE(ssize_t, send, int fd, const void *buffer, size_t len, int flags)
{
    return check_sent(CALL_SEND, &(struct iovec){(void *)buffer, len}, 1,
                      REAL_IN_LIBC(send)(fd, buffer, len, flags));
}

INTERPOSE(ssize_t, sendto, int fd, const void *buffer, size_t len, int flags,
          const struct sockaddr *to, socklen_t to_len)
{
    return check_sent(CALL_SENDTO, &(struct iovec){(void *)buffer, len}, 1,
                      REAL_IN_LIBC(sendto)(fd, buffer, len, flags, to, to_len));
}

INTERPOSE(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags)
{
    const ssize_t result = REAL_IN_LIBC(sendmsg)(fd, message, flags);
    return result > 0 ? check_sent(CALL_SENDMSG, message->msg_iov, message->msg_iovlen, result)
                      : result;
}
