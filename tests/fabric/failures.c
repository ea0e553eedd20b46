/* SPDX-License-Identifier: MIT */
/* Tests peers that die, stop, or lose their link in mid-transfer. */
#include "pair.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/*
 * Over tcp this is more than the sockets hold, so that a transfer takes both sides several steps.
 */
static size_t large(void)
{
    return on_verbs() ? MIB : 16 * MIB;
}

static struct pindown_remote *hear_region(int fd, struct pindown_fabric *fabric, uint64_t peer)
{
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    struct pindown_remote *remote = NULL;
    hear(fd, descriptor, sizeof descriptor);
    CHECK_OK(pindown_remote_open(fabric, peer, descriptor, sizeof descriptor, &remote));
    return remote;
}

static struct pindown_region *tell_region(int fd, struct pindown_fabric *fabric, void *buffer)
{
    unsigned char descriptor[PINDOWN_DESCRIPTOR_SIZE];
    struct pindown_region *region = NULL;
    CHECK_OK(pindown_region_expose(fabric, buffer, large(), READ_WRITE, &region));
    pindown_region_descriptor(region, descriptor);
    tell(fd, descriptor, sizeof descriptor);
    return region;
}

/* The puppet is a peer that makes progress only when told to, one poll at a time. */
enum order { STEP, RECEIVE, SEND, WRITE, RUN };

static void puppet(int fd)
{
    struct pindown_fabric_options options = default_options();
    if (getenv("PUPPET_ADDRESS"))
        options.listen = getenv("PUPPET_ADDRESS");
    options.reconnect_ms = on_verbs() ? 3000 : 1000;
    struct pindown_fabric *const fabric = open_endpoint(options);
    unsigned char *const sink = make_buffer(large(), 0), *const source = make_buffer(large(), 7);
    tell_region(fd, fabric, sink);
    const uint64_t peer = connect_to_told(fd, fabric);
    CHECK_OK(pindown_fabric_send(fabric, peer, NULL, 0, LONG_MS, PINDOWN_BLOCK));
    for (enum order order; read(fd, &order, sizeof order) == sizeof order;) {
        struct pindown_completion done = {0};
        if (order == STEP)
            pindown_fabric_poll(fabric, 0, 0, NULL);
        else if (order == RECEIVE)
            CHECK_OK(pindown_fabric_recv(fabric, peer, sink, large(), -1, NULL));
        else if (order == SEND)
            CHECK_OK(pindown_fabric_send(fabric, peer, source, large(), -1, NULL));
        else if (order == WRITE)
            CHECK_OK(
                pindown_remote_write(hear_region(fd, fabric, peer), 0, source, large(), -1, NULL));
        else
            done = next_completion(fabric);
        tell(fd, &done.error, sizeof done.error);
    }
}

struct puppet {
    struct child child;
    uint64_t peer;
    struct pindown_remote *remote;
};

static void adopt(struct puppet *puppet, struct pindown_fabric *fabric)
{
    struct pindown_completion hello;
    tell_address(puppet->child.fd, fabric);
    CHECK_OK(pindown_fabric_recv_wait(fabric, PINDOWN_ANY_PEER, NULL, 0, -1, &hello));
    puppet->peer = hello.peer;
    puppet->remote = hear_region(puppet->child.fd, fabric, hello.peer);
}

static int command(const struct puppet *puppet, enum order order)
{
    int error;
    tell(puppet->child.fd, &order, sizeof order);
    hear(puppet->child.fd, &error, sizeof error);
    return error;
}

static void step(const struct puppet *puppet, struct pindown_fabric *fabric)
{
    command(puppet, STEP);
    serve_for(fabric, 0);
}

enum { OPS = 5 };

struct attempt {
    unsigned char *source, *received, *read;
    int errors[OPS]; /* 1 until the operation completes */
};

/* With midway, the other operations start only once the first bytes of the receive are in. */
static void start_all(const struct puppet *puppet, struct pindown_fabric *fabric, int timeout_ms,
                      bool midway, struct attempt *a)
{
    const size_t len = large();
    *a = (struct attempt){
        make_buffer(len, 0), make_buffer(len, 0), make_buffer(len, 0), {1, 1, 1, 1, 1}};
    command(puppet, RECEIVE);
    command(puppet, SEND);
    CHECK_OK(pindown_fabric_recv(fabric, puppet->peer, a->received, len, -1, &a->errors[1]));
    while (midway && !a->received[0])
        step(puppet, fabric);
    CHECK_OK(pindown_fabric_send(fabric, puppet->peer, a->source, len, timeout_ms, &a->errors[0]));
    CHECK_OK(pindown_remote_write(puppet->remote, 0, a->source, len, timeout_ms, &a->errors[2]));
    CHECK_OK(pindown_remote_flush(puppet->remote, 0, len, PINDOWN_FLUSH_VISIBLE, timeout_ms,
                                  &a->errors[3]));
    CHECK_OK(pindown_remote_read(puppet->remote, 0, a->read, len, timeout_ms, &a->errors[4]));
}

static void collect(struct pindown_fabric *fabric, int count)
{
    while (count--) {
        const struct pindown_completion done = next_completion(fabric);
        int *const error = done.context;
        CHECK_EQ(*error, 1);
        CHECK(!done.error || (done.why[0] && (done.error == -ECONNRESET || done.error == -EIO ||
                                              done.error == -ETIMEDOUT)));
        *error = done.error;
    }
}

static int failures_in(const struct attempt *a)
{
    int count = 0;
    for (int i = 0; i < OPS; i++)
        count += a->errors[i] != 0;
    CHECK(a->errors[1] || holds(a->received, large(), 7));
    CHECK(!a->errors[2] || a->errors[3]);
    return count;
}

static void wait_until_alone(struct pindown_fabric *fabric, uint64_t peers, uint64_t pins)
{
    while (info_of(fabric).peers != peers)
        serve_for(fabric, 10);
    CHECK_EQ(info_of(fabric).operations, 0);
    while (pins_held(fabric) != pins)
        serve_for(fabric, 10);
}

TEST_FOR(a_peer_is_killed_at_each_step, 120)
{
    static const int steps[] = {0, 1, 2, 3, 5, 9, 17};
    enum { MOST = sizeof steps / sizeof *steps };
    const int count = on_verbs() ? 3 : MOST;
    struct puppet puppets[MOST];
    struct attempt attempts[MOST];
    for (int i = 0; i < count; i++)
        puppets[i].child = child_start(puppet);
    struct pindown_fabric *const fabric = open_endpoint(impatient_options());
    const uint64_t pins = pins_held(fabric);
    for (int i = 0; i < count; i++) {
        adopt(&puppets[i], fabric);
        start_all(&puppets[i], fabric, -1, false, &attempts[i]);
        for (int k = 0; k < steps[i]; k++)
            step(&puppets[i], fabric);
        child_kill(&puppets[i].child);
    }
    collect(fabric, count * OPS);
    for (int i = 0; i < count; i++)
        CHECK_OP(failures_in(&attempts[i]), >=, i ? 0 : on_verbs() ? 1 : OPS);
    wait_until_alone(fabric, 0, pins);
    CHECK_OK(pindown_fabric_close(fabric));
}

/* A second peer, whose messages must all arrive while the first is dealt with. */
struct bystander {
    struct pair pair;
    pthread_t thread;
    atomic_bool stop;
};

static void *chat(void *arg)
{
    enum { LEN = 40000, BURST = 8 };
    struct bystander *const by = arg;
    const struct pair *const p = &by->pair;
    unsigned char *const from = make_buffer(LEN, 0), *const to = make_buffer(LEN, 0);
    bool last = false;
    for (uint64_t round = 1, got; !last; round++) {
        last = by->stop;
        for (uint64_t i = 0; i < BURST; i++)
            CHECK_OK(pindown_fabric_inject_tagged(p->b, p->to_a, 1, &(uint64_t){round + i}, 8));
        fill(from, LEN, round);
        CHECK_OK(pindown_fabric_recv(p->a, p->to_b, to, LEN, -1, NULL));
        CHECK_OK(pindown_fabric_send(p->b, p->to_a, from, LEN, -1, PINDOWN_BLOCK));
        CHECK(next_completion(p->a).error == 0 && holds(to, LEN, round));
        CHECK_OK(pindown_fabric_send(p->a, p->to_b, &round, 8, -1, PINDOWN_BLOCK));
        for (uint64_t i = 0; i < BURST; i++) {
            CHECK_OK(pindown_fabric_recv_tagged_wait(p->a, p->to_b, 1, 0, &got, 8, -1, NULL));
            CHECK_EQ(got, round + i);
        }
        CHECK_OK(pindown_fabric_recv_wait(p->b, p->to_a, &got, 8, -1, NULL));
        CHECK_EQ(got, round);
    }
    return NULL;
}

static void bystander_start(struct bystander *by, struct pindown_fabric *fabric)
{
    by->pair.b = fabric;
    pump_start(&by->pair.pump_a, by->pair.a);
    pump_start(&by->pair.pump_b, fabric);
    pair_connect(&by->pair);
    CHECK_EQ(pthread_create(&by->thread, NULL, chat, by), 0);
}

static void bystander_finish(struct bystander *by)
{
    by->stop = true;
    pthread_join(by->thread, NULL);
}

static void idle(int fd)
{
    hear(fd, &(char){0}, 1);
}

TEST_FOR(a_stopped_peer_times_out_and_others_lose_nothing, 120)
{
    struct puppet stopped = {.child = child_start(puppet)};
    struct pindown_fabric *const fabric = open_endpoint(default_options());
    struct attempt attempt;
    /* This child's copy of the listening socket must not keep the endpoint from listening again. */
    const struct child forked = child_start(idle);
    /* An open is slow, and must not use up the time limits below while nobody polls. */
    struct bystander by = {.pair.a = open_endpoint(default_options())};
    adopt(&stopped, fabric);
    start_all(&stopped, fabric, on_verbs() ? 1500 : 300, !on_verbs(), &attempt);
    child_stop(&stopped.child);
    bystander_start(&by, fabric);
    collect(fabric, OPS);
    CHECK_EQ(attempt.errors[0], -ETIMEDOUT);
    CHECK_OP(failures_in(&attempt), >=, on_verbs() ? 1 : OPS);
    CHECK_EQ(info_of(fabric).restarts, !on_verbs());
    CHECK_EQ(madvise(attempt.received, large(), MADV_DONTNEED), 0);
    fill(attempt.source, large(), 9);
    kill(stopped.child.pid, SIGCONT);
    /* The stopped peer's receive must not succeed with what the source buffer holds now. */
    CHECK_EQ(command(&stopped, RUN) + command(&stopped, RUN) < 0, true);
    bystander_finish(&by);
    CHECK(holds(attempt.received, large(), 0));
    child_kill(&stopped.child);
    child_kill(&forked);
    pair_close(&by.pair);
}

TEST_FOR(no_byte_moves_after_a_withdrawal_in_mid_write, 120)
{
    struct puppet writer = {.child = child_start(puppet)};
    struct pindown_fabric *const fabric = open_endpoint(impatient_options());
    volatile unsigned char *const target = make_buffer(large(), 0);
    adopt(&writer, fabric);
    tell(writer.child.fd, &(enum order){WRITE}, sizeof(enum order));
    struct pindown_region *const region = tell_region(writer.child.fd, fabric, (void *)target);
    hear(writer.child.fd, &(int){0}, sizeof(int));
    while (!target[0])
        step(&writer, fabric);
    child_stop(&writer.child);
    CHECK_OK(pindown_region_withdraw(region));
    /* A NIC goes on while the process is stopped, and may have finished. */
    const bool whole = holds((void *)target, large(), 7);
    CHECK(on_verbs() || !whole);
    fill((void *)target, large(), 0);
    struct pump pump;
    pump_start(&pump, fabric);
    kill(writer.child.pid, SIGCONT);
    const int error = command(&writer, RUN);
    CHECK(whole || error != 0);
    CHECK(holds((void *)target, large(), 0));
    child_kill(&writer.child);
    pump_stop(&pump);
    pindown_fabric_close(fabric);
}

TEST_FOR(a_restart_in_the_middle_of_a_healthy_peers_message_loses_no_byte, 120)
{
    if (on_verbs())
        test_skip("a NIC does not stall when its process does");
    struct puppet stalled = {.child = child_start(puppet)},
                  healthy = {.child = child_start(puppet)};
    struct pindown_fabric *const fabric = open_endpoint(impatient_options());
    struct puppet *const both[] = {&stalled, &healthy};
    unsigned char *buffers[2];
    for (int i = 0; i < 2; i++) {
        adopt(both[i], fabric);
        buffers[i] = make_buffer(large(), 0);
        command(both[i], SEND);
        CHECK_OK(pindown_fabric_recv(fabric, both[i]->peer, buffers[i], large(), -1, NULL));
        while (!buffers[i][0])
            step(both[i], fabric);
    }
    CHECK_OK(pindown_fabric_disconnect(fabric, stalled.peer));
    CHECK_EQ(next_completion(fabric).error, -ECONNRESET);
    CHECK(info_of(fabric).restarts == 1 && !holds(buffers[1], large(), 7));
    tell(healthy.child.fd, &(enum order){RUN}, sizeof(enum order));
    CHECK(next_completion(fabric).error == 0 && holds(buffers[1], large(), 7));
    child_kill(&stalled.child);
    child_kill(&healthy.child);
    CHECK_OK(pindown_fabric_close(fabric));
}

static void shell(const char *format, pid_t pid)
{
    char line[512];
    snprintf(line, sizeof line, format, pid, pid);
    CHECK_EQ(system(line), 0);
}

static void puppet_in_namespace(int fd)
{
    CHECK_EQ(unshare(CLONE_NEWNET), 0);
    tell(fd, "", 1);
    hear(fd, &(char){0}, 1);
    shell("ip address add 192.0.2.2/24 dev far && ip link set far up", 0);
    /* libfabric lists only interfaces that the kernel has found to be running. */
    shell("until ip link show far | grep -q 'state UP'; do sleep 0.05; done", 0);
    tell(fd, "", 1);
    setenv("PUPPET_ADDRESS", "192.0.2.2:0", 1);
    puppet(fd);
}

TEST_FOR(a_link_is_cut_in_mid_transfer, 120)
{
    if (on_verbs())
        test_skip("it runs over tcp");
    enter_own_network();
    if (system("ip link add near type veth peer name far") != 0)
        test_skip("ip cannot make a veth pair here");
    struct puppet far = {.child = child_start(puppet_in_namespace)};
    hear(far.child.fd, &(char){0}, 1);
    shell("ip link set far netns %d && ip address add 192.0.2.1/24 dev near && ip link set near up",
          far.child.pid);
    tell(far.child.fd, "", 1);
    hear(far.child.fd, &(char){0}, 1);
    shell("until ip link show near | grep -q 'state UP'; do sleep 0.05; done", 0);
    struct pindown_fabric_options options = default_options();
    options.listen = "192.0.2.1:0";
    options.peer_timeout_ms = 2000;
    struct pindown_fabric *const fabric = open_endpoint(options);
    struct attempt attempt;
    adopt(&far, fabric);
    start_all(&far, fabric, -1, true, &attempt);
    shell("ip link set near down", 0);
    collect(fabric, OPS);
    CHECK_EQ(failures_in(&attempt), OPS);
    wait_until_alone(fabric, 0, 0);
    shell("ip link set near up", 0);
    CHECK_OP(command(&far, RUN), <, 0);

    struct pair p = {.a = open_endpoint(options), .b = fabric};
    pump_start(&p.pump_a, p.a);
    pump_start(&p.pump_b, p.b);
    pair_connect(&p);
    pair_close(&p);
    child_kill(&far.child);
}
