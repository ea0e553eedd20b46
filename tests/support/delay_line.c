/* SPDX-License-Identifier: MIT */
/* Holds the packets of both directions in one queue, in the order in which they fall due. */
#include "delay_line.h"

#include "../../tools/common/now.h"

#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <unistd.h>

struct packet {
    STAILQ_ENTRY(packet) link;
    uint64_t due_ns;
    int to;
    size_t len;
    unsigned char bytes[1 << 16];
};

STAILQ_HEAD(packets, packet);

struct line {
    uint64_t delay_ns;
    struct packets in_flight, spare;
};

int delay_line_open_end(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) == 0)
        return fd;
    close(fd);
    return -1;
}

static void take_packet(struct line *line, int from, int to)
{
    struct packet *packet = STAILQ_FIRST(&line->spare);
    if (packet)
        STAILQ_REMOVE_HEAD(&line->spare, link);
    else
        packet = malloc(sizeof *packet);
    const ssize_t len = packet ? read(from, packet->bytes, sizeof packet->bytes) : -1;
    if (len < 0)
        err(EXIT_FAILURE, "the delay line cannot take a packet");
    packet->due_ns = cli_now_ns() + line->delay_ns;
    packet->to = to;
    packet->len = (size_t)len;
    STAILQ_INSERT_TAIL(&line->in_flight, packet, link);
}

/* Delivers one packet if it is due. Returns how long the line may then sleep. */
static uint64_t deliver_packet(struct line *line)
{
    struct packet *const packet = STAILQ_FIRST(&line->in_flight);
    const uint64_t now = cli_now_ns();
    if (!packet || packet->due_ns > now)
        return packet ? packet->due_ns - now : UINT32_MAX;
    /* A device that is down refuses the packet, which is then lost as on a real link. */
    const ssize_t put = write(packet->to, packet->bytes, packet->len);
    (void)put;
    STAILQ_REMOVE_HEAD(&line->in_flight, link);
    STAILQ_INSERT_HEAD(&line->spare, packet, link);
    return 0;
}

static _Noreturn void carry_packets(const int ends[2], uint64_t delay_ns)
{
    struct line line = {.delay_ns = delay_ns};
    STAILQ_INIT(&line.in_flight);
    STAILQ_INIT(&line.spare);
    for (;;) {
        const uint64_t ns = deliver_packet(&line);
        const struct timespec limit = {(time_t)(ns / 1000000000), (long)(ns % 1000000000)};
        struct pollfd ready[2] = {{ends[0], POLLIN, 0}, {ends[1], POLLIN, 0}};
        ppoll(ready, 2, &limit, NULL);
        for (int end = 0; end < 2; end++)
            if (ready[end].revents)
                take_packet(&line, ends[end], ends[!end]);
    }
}

void delay_line_start(const int ends[2], uint64_t delay_ns)
{
    fflush(NULL);
    const pid_t pid = fork();
    if (pid < 0)
        err(EXIT_FAILURE, "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        carry_packets(ends, delay_ns);
    }
    close(ends[0]);
    close(ends[1]);
}
