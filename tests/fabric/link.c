/* SPDX-License-Identifier: MIT */
/*
 * Properties of fabric/link, with two links on a simulated clock and network. The test keeps its
 * own 64-bit counts of what each end has done, and checks every step of a link against those.
 * LINK_SEED=N runs one seed alone, and LINK_SEEDS=N sets how many there are.
 */
#include "link/link.h"
#include "link_network.h"
#include "support/harness.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CREDIT = 1 << 20, COST_EACH = 256 }; /* as pindown_fabric_send() documents them */

struct packet {
    struct pd_frame frame; /* first, so that freeing it frees the packet */
    uint64_t index;
    unsigned char bytes[DATAGRAM_SIZE];
};

/* A link, and what its user would keep. */
struct end {
    struct pd_link link;
    struct path out;
    struct end *peer;
    uint64_t wanted;     /* it queues packets until it has queued this many */
    int64_t packet_ms;   /* how long each numbered packet holds up the path */
    unsigned match_rate; /* in a hundred, for each millisecond */
    bool stopped, lacks_credit;
    int64_t tick_at, ended_at;
    enum pd_link_health health;
    uint64_t queued, transmitted, confirmed, released, posts; /* as a sender */
    uint64_t delivered, matched, held_cost;                   /* as a receiver */
    unsigned bye_events;
};

struct world {
    uint64_t random;
    struct pd_clock clock;
    struct end a, b;
};

/* Totals over all seeds, which show that a case met what it is about. */
static struct {
    struct path_counts network;
    uint64_t delivered, repeated, rewinds, full_windows, credit_waits, seq_wraps, credit_wraps;
    uint64_t complete_byes, incomplete_byes;
} seen;

static uint64_t seed;

#define HOLDS(condition)                                                                           \
    ((condition) ? (void)0 : FAIL("LINK_SEED=%" PRIu64 ": %s", seed, #condition))

/* Three packets in four are messages, whose payload is charged for but not carried. */
static bool is_message(uint64_t index)
{
    return index % 4 != 3;
}

/* With empty messages, the window runs out before the credit does. */
static size_t payload_of(uint64_t index)
{
    return seed % 4 ? test_random(&index) % (PINDOWN_MAX_INJECT + 1) : 0;
}

static void encode(const struct pd_packet *model, struct packet *packet)
{
    packet->frame = (struct pd_frame){
        .bytes = packet->bytes, .size = pd_packet_size(model), .type = model->type};
    packet->index = model->word[0];
    pd_packet_write_body(model, packet->bytes);
}

static bool transmit(struct end *end, struct pd_frame *frame)
{
    struct datagram datagram = {.acknowledges = end->delivered, .size = frame->size};
    pd_link_stamp(&end->link, frame);
    memcpy(datagram.bytes, frame->bytes, frame->size);
    const int64_t duration = pd_packet_numbered(frame->type) ? end->packet_ms : 0;
    if (!path_post(&end->out, end->link.clock->now, duration, &datagram)) {
        if (pd_link_break(&end->link))
            end->tick_at = pd_earlier(end->tick_at, end->link.clock->now + 1);
        return false;
    }
    pd_link_sent(&end->link, frame);
    end->posts++;
    return true;
}

static bool transmit_unnumbered(struct end *end, enum pd_packet_type type)
{
    struct packet packet;
    encode(&(struct pd_packet){.type = type}, &packet);
    return transmit(end, &packet.frame);
}

/* A sender that found no credit sleeps until the link reports some. */
static void queue_packets(struct end *end, uint64_t most)
{
    for (; most && end->queued < end->wanted && !end->lacks_credit; most--) {
        const uint64_t index = end->queued;
        if (is_message(index) && !pd_link_has_credit(&end->link, payload_of(index))) {
            end->lacks_credit = true;
            seen.credit_waits++;
            return;
        }
        if (is_message(index))
            pd_link_message_sent(&end->link, payload_of(index));
        struct packet *const packet = malloc(sizeof *packet);
        CHECK(packet);
        encode(&(struct pd_packet){.type = is_message(index) ? PD_MESSAGE : PD_PUSHED,
                                   .word = {index}},
               packet);
        pd_link_queue(&end->link, &packet->frame);
        end->queued++;
    }
}

static void pump(struct end *end)
{
    for (struct pd_frame *frame; (frame = pd_link_next(&end->link));) {
        const uint64_t index = PD_OWNER(frame, struct packet, frame)->index;
        HOLDS(index >= end->confirmed && index < end->confirmed + end->link.window);
        HOLDS(index <= end->transmitted);
        if (!transmit(end, frame))
            return;
        seen.repeated += index < end->transmitted;
        seen.full_windows += index + 1 == end->confirmed + end->link.window;
        end->transmitted += index == end->transmitted;
    }
    if (pd_link_owes_ack(&end->link))
        transmit_unnumbered(end, PD_ACK);
}

static void deliver(struct end *end, const struct pd_packet *packet)
{
    const uint64_t index = end->delivered++;
    HOLDS(pd_packet_numbered(packet->type) && packet->word[0] == index);
    seen.delivered++;
    seen.seq_wraps += packet->seq == UINT32_MAX;
    if (!is_message(index))
        return;
    end->held_cost += COST_EACH + payload_of(index);
    HOLDS(end->held_cost <= CREDIT);
    HOLDS(pd_link_message_arrived(&end->link, payload_of(index)));
}

static void match_messages(struct end *end)
{
    for (; end->matched < end->delivered; end->matched++) {
        if (!is_message(end->matched))
            continue;
        const uint32_t before = end->link.cost_matched;
        pd_link_message_matched(&end->link, payload_of(end->matched));
        end->held_cost -= COST_EACH + payload_of(end->matched);
        seen.credit_wraps += end->link.cost_matched < before;
    }
}

static void receive(struct end *end, const struct datagram *datagram)
{
    struct pd_packet packet;
    HOLDS(pd_packet_read(datagram->bytes, datagram->size, &packet));
    const unsigned events = pd_link_receive(&end->link, &packet);
    HOLDS(!(events & PD_LINK_VIOLATION));
    if (events & PD_LINK_DELIVER)
        deliver(end, &packet);
    if (events & PD_LINK_CREDIT)
        end->lacks_credit = false;
    if (packet.type == PD_BYE) {
        end->bye_events = events;
        end->stopped = true;
    }
    seen.rewinds += (packet.flags & PD_FLAG_REWIND) != 0;
    if (datagram->acknowledges > end->confirmed)
        end->confirmed = datagram->acknowledges;
    for (struct pd_frame *frame; (frame = pd_link_take_frame(&end->link, false)); end->released++)
        free(frame);
    HOLDS(end->released == end->confirmed);
}

static void tick(struct end *end)
{
    const int64_t now = end->link.clock->now;
    int64_t again_ms = 0;
    end->health = pd_link_tick(&end->link, &again_ms);
    end->tick_at = now + again_ms;
    end->stopped = end->health != PD_LINK_ALIVE;
    end->ended_at = now;
}

static void serve(struct world *world, struct end *end)
{
    const int64_t now = world->clock.now;
    for (struct datagram datagram; !end->stopped && path_take(&end->peer->out, now, &datagram);) {
        if (datagram.size)
            receive(end, &datagram);
        else
            pd_link_progressed(&end->link);
    }
    if (!end->stopped && now >= end->tick_at)
        tick(end);
    if (end->stopped)
        return;
    if (end->matched < end->delivered && random_below(&world->random, 100) < end->match_rate)
        match_messages(end);
    if (end->queued < end->wanted)
        queue_packets(end, random_below(&world->random, 8));
    pump(end);
}

static void run(struct world *world, int64_t ms)
{
    while (ms-- > 0) {
        world->clock.now++;
        world->clock.awake++;
        serve(world, &world->a);
        serve(world, &world->b);
    }
}

static int64_t between(struct world *world, int64_t least, int64_t most)
{
    return least + (int64_t)random_below(&world->random, (uint64_t)(most - least + 1));
}

static bool both_alive(const struct world *world)
{
    return world->a.health == PD_LINK_ALIVE && world->b.health == PD_LINK_ALIVE;
}

/* Totals start shortly before they wrap, or before they change sign, as if after a long life. */
static void age(struct world *world, struct pd_link *sender, struct pd_link *receiver)
{
    const uint32_t edge = between(world, 0, 3) ? 0 : UINT32_C(1) << 31;
    const uint32_t seq = edge - (uint32_t)between(world, 0, 300);
    const uint32_t cost = edge - (uint32_t)between(world, 0, 2 * (int64_t)CREDIT);
    sender->next_seq = sender->sent_seq = sender->acked_seq = seq;
    receiver->expected_seq = receiver->told_seq = seq;
    sender->cost_sent = sender->cost_credited = cost;
    receiver->cost_arrived = receiver->cost_matched = receiver->cost_told = cost;
}

/* The window and the limit on pings are those of tcp or of verbs. */
static void world_open(struct world *world)
{
    *world = (struct world){.random = seed};
    world->clock.now = between(world, 0, INT64_C(1) << 40);
    world->clock.awake = between(world, 0, world->clock.now);
    world->clock.peer_timeout_ms = between(world, 400, 1000);
    world->clock.reconnect_ms = world->clock.peer_timeout_ms;
    world->clock.ping_ms = world->clock.peer_timeout_ms / 4 + 1;
    const bool verbs = between(world, 0, 1);
    struct end *const ends[] = {&world->a, &world->b};
    for (int i = 0; i < 2; i++) {
        pd_link_init(&ends[i]->link, &world->clock, verbs ? 32 : 256, verbs ? 16 : UINT_MAX);
        path_open(&ends[i]->out, &world->random, &seen.network);
        ends[i]->out.delay = between(world, 1, 25);
        ends[i]->peer = ends[!i];
        ends[i]->match_rate = 100;
    }
    age(world, &world->a.link, &world->b.link);
    age(world, &world->b.link, &world->a.link);
}

static void end_close(struct end *end)
{
    for (struct pd_frame *frame; (frame = pd_link_take_frame(&end->link, true)); end->released++)
        free(frame);
    HOLDS(end->released == end->queued && !pd_link_next(&end->link));
    path_close(&end->out);
}

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
    const char *const text = getenv(name);
    return text ? strtoull(text, NULL, 0) : otherwise;
}

/* False if too few seeds were asked for to expect every rare event. */
static bool for_each_seed(void (*scenario)(struct world *world))
{
    enum { SEEDS = 600 };
    const uint64_t first = from_environment("LINK_SEED", 1);
    const uint64_t count = from_environment("LINK_SEEDS", getenv("LINK_SEED") ? 1 : SEEDS);
    for (seed = first; seed < first + count; seed++) {
        struct world world;
        world_open(&world);
        scenario(&world);
        end_close(&world.a);
        end_close(&world.b);
    }
    return count >= SEEDS;
}

static unsigned some_rate(struct world *world, int64_t most)
{
    return between(world, 0, 1) ? (unsigned)between(world, 1, most) : 0;
}

static void upset(struct world *world, struct end *end)
{
    end->out.faults.loss = some_rate(world, 100);
    end->out.faults.duplication = some_rate(world, 100);
    end->out.faults.reordering = some_rate(world, 100);
    end->out.faults.refusal = some_rate(world, 100);
    end->out.faults.reconnection = some_rate(world, 20);
    end->wanted += some_rate(world, 300);
    end->match_rate = some_rate(world, 100);
}

/* Spells of different faults and traffic, in which the peers' timeouts are out of reach. */
static void storm(struct world *world)
{
    world->clock.peer_timeout_ms = world->clock.reconnect_ms = 60000;
    for (int64_t spells = between(world, 1, 6); spells; spells--) {
        upset(world, &world->a);
        upset(world, &world->b);
        run(world, between(world, 1, 200));
    }
}

static void heal(struct end *end)
{
    end->out.faults = (struct fault_rates){0};
    end->match_rate = 100;
}

static bool is_settled(const struct end *end)
{
    return end->peer->matched == end->wanted && !pd_link_awaits_ack(&end->link, 0) &&
           pd_link_has_credit(&end->link, CREDIT - COST_EACH);
}

static void settle(struct world *world)
{
    for (int ms = 0; !is_settled(&world->a) || !is_settled(&world->b); ms++) {
        HOLDS(ms < 10000 && both_alive(world));
        run(world, 1);
    }
}

/* Half of the seeds queue nothing more, so no later packet shows that the last ones were lost. */
static void storm_then_calm(struct world *world)
{
    storm(world);
    heal(&world->a);
    heal(&world->b);
    if (between(world, 0, 1)) {
        world->a.wanted = world->a.queued;
        world->b.wanted = world->b.queued;
    }
    settle(world);
}

TEST(each_packet_arrives_once_and_in_order_whatever_the_network_does)
{
    if (!for_each_seed(storm_then_calm))
        return;
    const struct {
        const char *name;
        uint64_t count;
    } events[] = {
        {"delivered", seen.delivered},
        {"lost", seen.network.lost},
        {"duplicated", seen.network.duplicated},
        {"reordered", seen.network.reordered},
        {"refused", seen.network.refused},
        {"reconnections", seen.network.reconnected},
        {"late over an old connection", seen.network.outlived},
        {"rewinds", seen.rewinds},
        {"sent again", seen.repeated},
        {"full windows", seen.full_windows},
        {"waits for credit", seen.credit_waits},
        {"wraps of the sequence", seen.seq_wraps},
        {"wraps of the credit", seen.credit_wraps},
    };
    for (size_t i = 0; i < sizeof events / sizeof *events; i++) {
        printf("    %8" PRIu64 " %s\n", events[i].count, events[i].name);
        CHECK_OP(events[i].count, >=, 50);
    }
}

static void stream_without_ticks(struct world *world)
{
    struct end *const a = &world->a;
    a->tick_at = world->b.tick_at = PD_NEVER;
    a->wanted = (uint64_t)between(world, 1, 600);
    world->b.match_rate = (unsigned)between(world, 2, 100);
    const uint64_t *const before_hurry = between(world, 0, 1) ? &a->queued : &world->b.delivered;
    for (int ms = 0; *before_hurry < a->wanted; ms++) {
        HOLDS(ms < 10000);
        run(world, 1);
    }
    pd_link_hurry(&a->link);
    run(world, 1500);
    HOLDS(world->b.delivered == a->wanted && !pd_link_awaits_ack(&a->link, 0));
    HOLDS(seen.repeated == 0);
}

TEST(a_sound_network_needs_no_timer_and_carries_nothing_twice)
{
    CHECK(!for_each_seed(stream_without_ticks) || (seen.full_windows && seen.credit_waits));
}

static void storm_then_goodbye(struct world *world)
{
    struct end *const a = &world->a, *const b = &world->b;
    storm(world);
    heal(a);
    a->stopped = true;
    while (!transmit_unnumbered(a, PD_BYE))
        run(world, 1);
    for (int ms = 0; !b->stopped; ms++) {
        HOLDS(ms < 10000);
        run(world, 1);
    }
    const bool incomplete = b->bye_events & PD_LINK_INCOMPLETE;
    HOLDS(incomplete == (b->delivered < a->queued));
    ++*(incomplete ? &seen.incomplete_byes : &seen.complete_byes);
}

TEST(a_goodbye_is_incomplete_exactly_if_a_packet_is_missing)
{
    CHECK(!for_each_seed(storm_then_goodbye) ||
          (seen.complete_byes >= 20 && seen.incomplete_byes >= 20));
}

static void repeat_packets(struct world *world)
{
    struct end *const a = &world->a;
    struct pd_packet packet = {.type = PD_WELCOME,
                               .seq = a->link.expected_seq,
                               .ack = a->link.acked_seq,
                               .credit = a->link.cost_credited};
    HOLDS(pd_link_receive(&a->link, &packet) == PD_LINK_DELIVER && pd_link_owes_ack(&a->link));
    pump(a);
    packet.type = PD_MESSAGE;
    HOLDS(pd_link_receive(&a->link, &packet) == 0 && pd_link_owes_ack(&a->link));
    pump(a);
    for (packet.seq += 2; a->link.expected_seq + 10 != packet.seq; packet.seq++) {
        HOLDS(pd_link_receive(&a->link, &packet) == PD_LINK_INCOMPLETE);
        pump(a);
        HOLDS(a->posts == 3);
    }
}

TEST(a_welcome_a_repeat_and_a_run_after_a_gap_each_get_one_answer)
{
    for_each_seed(repeat_packets);
}

static unsigned forge(struct pd_link *link, uint32_t ack, uint32_t credit)
{
    return pd_link_receive(
        link, &(struct pd_packet){
                  .type = PD_ACK, .seq = link->expected_seq, .ack = ack, .credit = credit});
}

static void storm_then_lies(struct world *world)
{
    struct pd_link *const link = &world->a.link;
    const uint32_t first = link->next_seq;
    storm(world);
    const uint32_t sent = first + (uint32_t)world->a.transmitted;
    HOLDS(forge(link, sent + 1, link->cost_sent) == PD_LINK_VIOLATION);
    HOLDS(forge(link, sent, link->cost_sent + 1) == PD_LINK_VIOLATION);
    HOLDS(!(forge(link, sent, link->cost_sent) & PD_LINK_VIOLATION));
    match_messages(&world->a);
    HOLDS(pd_link_message_arrived(link, CREDIT - COST_EACH));
    HOLDS(!pd_link_message_arrived(link, 0));
}

TEST(a_peer_that_confirms_or_sends_too_much_is_found_out)
{
    for_each_seed(storm_then_lies);
}

/* Whatever a sends later, its pings too, waits behind the packets for many timeouts. */
static void slow_packets(struct world *world)
{
    const int64_t timeout = world->clock.peer_timeout_ms;
    world->a.packet_ms = between(world, timeout / 20, timeout / 2);
    world->a.wanted = (uint64_t)(6 * timeout / world->a.packet_ms);
    run(world, 7 * timeout);
    HOLDS(both_alive(world) && is_settled(&world->a));
}

TEST(a_peer_whose_packets_crawl_is_not_silent)
{
    for_each_seed(slow_packets);
}

/*
 * b reads from a, and only b sees the pieces arrive. It keeps several timeouts' worth under way,
 * and all that a sends waits behind those. With a limit on pings, a hears b only while they last.
 */
static void slow_pieces(struct world *world)
{
    const int64_t timeout = world->clock.peer_timeout_ms;
    const int64_t piece_ms = between(world, timeout / 20, timeout / 2);
    const int64_t backlog = between(world, timeout, 3 * timeout);
    struct path *const path = &world->a.out;
    for (int64_t ms = 0; ms < 10 * timeout; ms += piece_ms) {
        while (path->busy_until < world->clock.now + backlog)
            HOLDS(path_post(path, world->clock.now, piece_ms, &(struct datagram){0}));
        run(world, piece_ms);
        HOLDS(both_alive(world));
    }
}

TEST(a_peer_whose_transfer_crawls_is_not_silent)
{
    for_each_seed(slow_pieces);
}

static const char *const deaths[] = {"mute", "unreachable", "after_our_restart", NULL};
enum { MUTE, UNREACHABLE, AFTER_OUR_RESTART };
static int death;

static void idle_then_die(struct world *world)
{
    struct pd_clock *const clock = &world->clock;
    struct end *const a = &world->a;
    clock->reconnect_ms = clock->peer_timeout_ms;
    clock->peer_timeout_ms *= 8;
    clock->now += 2 * clock->peer_timeout_ms; /* nobody polled, so this is not silence */
    pd_link_restart(&a->link);
    const int64_t idle_ms = between(world, 100, 3 * clock->reconnect_ms);
    run(world, idle_ms);
    HOLDS(both_alive(world));
    HOLDS(a->posts <= 4 + 2 * (uint64_t)(idle_ms / clock->ping_ms));

    /* The peer's last packet arrives at this moment. */
    world->b.stopped = true;
    run(world, world->b.out.delay);
    forge(&a->link, a->link.acked_seq, a->link.cost_credited);
    const int64_t died_at = clock->now;
    a->posts = 0;
    if (death != MUTE)
        a->out.down_until = PD_NEVER;
    if (death == AFTER_OUR_RESTART)
        pd_link_restart(&a->link);
    const int64_t limit = death == UNREACHABLE ? clock->reconnect_ms : clock->peer_timeout_ms;
    run(world, limit + 2 * clock->ping_ms);
    HOLDS(a->health == (death == UNREACHABLE ? PD_LINK_LOST : PD_LINK_SILENT));
    HOLDS(a->ended_at - died_at > limit);
    HOLDS(death != MUTE || (a->posts >= 16 && a->posts <= a->link.max_pings));
}

TEST_EACH(a_dead_peer_is_given_up_in_time_and_no_sooner, deaths)
{
    death = variant;
    for_each_seed(idle_then_die);
}
