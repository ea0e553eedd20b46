/* SPDX-License-Identifier: MIT */
/* Tests that a GPU's buffers are moved by the NIC or refused. A touch by the CPU would crash. */
#include "pair.h"
#include "support/gpu_buffers.h"

#include <string.h>

enum { LEN = 64 * KIB };

TEST(gpu_buffers_are_refused_where_the_cpu_would_copy_them)
{
    struct pair p;
    pair_open(&p, default_options());
    unsigned char *const gpu = gpu_buffer_make(LEN)->addr;
    const size_t len = on_verbs() ? PINDOWN_MAX_INJECT : LEN;
    struct pindown_region *region;
    if (!on_verbs())
        CHECK_FAILS(pindown_region_expose(p.b, gpu, LEN, READ_WRITE, &region), -EFAULT, "GPU");
    CHECK_OK(pindown_region_expose(p.b, make_buffer(LEN, 0), LEN, READ_WRITE, &region));
    struct pindown_remote *const remote = pair_remote(&p, region);
    CHECK_FAILS(pindown_fabric_inject(p.a, p.to_b, gpu, 1), -EFAULT, "GPU");
    CHECK_FAILS(pindown_fabric_send(p.a, p.to_b, gpu, len, -1, NULL), -EFAULT, "GPU");
    CHECK_FAILS(pindown_fabric_recv(p.a, p.to_b, gpu, len, -1, NULL), -EFAULT, "GPU");
    CHECK_FAILS(pindown_remote_read(remote, 0, gpu, len, -1, NULL), -EFAULT, "GPU");
    CHECK_FAILS(pindown_remote_write(remote, 0, gpu, len, -1, NULL), -EFAULT, "GPU");
    CHECK_FAILS(pindown_remote_flush(remote, 0, 1, PINDOWN_FLUSH_VISIBLE, LONG_MS, PINDOWN_BLOCK),
                -EIO, "earlier write");
}

static void open_on_nic(struct pair *p)
{
    if (!on_verbs())
        test_skip("only a NIC moves a GPU's buffers");
    pair_open(p, default_options());
    pump_stop(&p->pump_a);
    CHECK_OK(pindown_adapter_add(pindown_fabric_cache(p->a), &gpu_buffers_adapter, NULL));
    pump_start(&p->pump_a, p->a);
}

/* Only one side has an adapter. The other's buffers are registered for each transfer. */
TEST(gpu_buffers_are_sent_and_received_by_the_nic)
{
    struct pair p;
    open_on_nic(&p);
    const struct gpu_buffer *const from = gpu_buffer_make(LEN), *const to = gpu_buffer_make(LEN);
    for (uint64_t seed = 1; seed <= 2; seed++) {
        fill(from->pages, LEN, seed);
        CHECK_OK(pindown_fabric_recv(p.b, p.to_a, to->addr, LEN, -1, NULL));
        CHECK_OK(pindown_fabric_send(p.a, p.to_b, from->addr, LEN, LONG_MS, PINDOWN_BLOCK));
        CHECK(next_completion(p.b).error == 0 && holds(to->pages, LEN, seed));
    }
    CHECK_EQ(gpu_buffers.by_address + gpu_buffers.by_dmabuf, 3);

    /* A short message fails a receive that was posted before it, and one after, and is kept. */
    struct pindown_completion done;
    char text[8];
    CHECK_OK(pindown_fabric_recv(p.b, p.to_a, to->addr, LEN, -1, NULL));
    CHECK_OK(pindown_fabric_inject(p.a, p.to_b, "short", 6));
    CHECK((done = next_completion(p.b)).error == -EFAULT && done.len == 6);
    CHECK_FAILS(pindown_fabric_recv_wait(p.b, p.to_a, to->addr, LEN, LONG_MS, &done), -EFAULT,
                "GPU");
    CHECK_OK(pindown_fabric_recv_wait(p.b, p.to_a, text, sizeof text, LONG_MS, &done));
    CHECK(strcmp(text, "short") == 0);
}

TEST(gpu_buffers_are_regions_and_are_read_and_written_by_the_nic)
{
    struct pair p;
    open_on_nic(&p);
    const struct gpu_buffer *const local = gpu_buffer_make(LEN), *const target =
                                                                     gpu_buffer_make(LEN);
    struct pindown_region *region;
    CHECK_OK(pindown_region_expose(p.b, target->addr, LEN, READ_WRITE, &region));
    struct pindown_remote *remote = pair_remote(&p, region);
    fill(local->pages, LEN, 1);
    CHECK_OK(pindown_remote_write(remote, 0, local->addr, LEN, LONG_MS, PINDOWN_BLOCK));
    CHECK_OK(pindown_remote_flush(remote, 0, LEN, PINDOWN_FLUSH_VISIBLE, LONG_MS, PINDOWN_BLOCK));
    CHECK(holds(target->pages, LEN, 1));
    fill(target->pages, LEN, 2);
    CHECK_OK(pindown_remote_read(remote, 0, local->addr, LEN, LONG_MS, PINDOWN_BLOCK));
    CHECK(holds(local->pages, LEN, 2));
    CHECK_FAILS(pindown_remote_commit(remote, 0, 1, LONG_MS, PINDOWN_BLOCK), -EFAULT, "GPU");

    CHECK_OK(
        pindown_region_expose_file(p.b, gpu_buffer_make(LEN)->fd, 0, LEN, READ_WRITE, 0, &region));
    remote = pair_remote(&p, region);
    CHECK_OK(pindown_remote_write(remote, 0, local->addr, LEN, LONG_MS, PINDOWN_BLOCK));
    CHECK_FAILS(pindown_remote_read(remote, 0, target->addr, LEN - 1, -1, NULL), -EFAULT, "4 KiB");
    fill(target->pages, LEN, 3);
    CHECK_OK(pindown_remote_read(remote, 0, target->addr, LEN, LONG_MS, PINDOWN_BLOCK));
    CHECK(holds(target->pages, LEN, 2));
}

/* Linux 6.1's Soft-RoCE cuts transfers at 8 MiB, and the CPU would copy a short last piece. */
TEST(a_gpu_buffer_is_not_cut_into_a_short_last_piece)
{
    enum { LARGE = 8 * MIB + 8 };
    struct pair p;
    open_on_nic(&p);
    const struct gpu_buffer *const from = gpu_buffer_make(LARGE);
    unsigned char *const target = make_buffer(LARGE, 0);
    struct pindown_region *region;
    CHECK_OK(pindown_region_expose(p.b, target, LARGE, READ_WRITE, &region));
    struct pindown_remote *const remote = pair_remote(&p, region);
    fill(from->pages + LARGE - LEN, LEN, 1);
    CHECK_OK(pindown_remote_write(remote, 0, from->addr, LARGE, LONG_MS, PINDOWN_BLOCK));
    CHECK_OK(pindown_remote_flush(remote, 0, LARGE, PINDOWN_FLUSH_VISIBLE, LONG_MS, PINDOWN_BLOCK));
    CHECK(holds(target + LARGE - LEN, LEN, 1));
}
