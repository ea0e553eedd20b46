/* SPDX-License-Identifier: MIT */
/*
 * Tests that a successful write is durable. Killing a process or guest would show nothing, since
 * unsynced data survives that too. So these tests look at the page cache, and hold or fail the
 * server's own fdatasync() through seccomp.
 */
#include "fixture.h"

#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SYSCALL_CACHESTAT = 451, BLOCK = 4096 };

/* The filter applies to this process and to all that it starts. */
static int filter(int number, uint32_t action, unsigned flags)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {sizeof code / sizeof *code, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    const long result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (result < 0)
        test_skip("no seccomp filter: %s", strerror(errno));
    return (int)result;
}

static void make_it_do_nothing(int number)
{
    filter(number, SECCOMP_RET_ERRNO, 0);
}

static int intercept_syncs(void)
{
    return filter(SYS_fdatasync, SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
}

static uint64_t hold_sync(int syncs)
{
    struct seccomp_notif call = {0};
    CHECK(ioctl(syncs, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0);
    return call.id;
}

static void end_sync(int syncs, uint64_t id, int error)
{
    struct seccomp_notif_resp result = {
        .id = id, .error = -error, .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    CHECK(ioctl(syncs, SECCOMP_IOCTL_NOTIF_SEND, &result) == 0);
}

static uint64_t unwritten_pages(const char *path)
{
    const uint64_t whole_file[2] = {0};
    struct {
        uint64_t cached, dirty, writeback, evicted, recently_evicted;
    } pages = {0};
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    if (syscall(SYSCALL_CACHESTAT, fd, whole_file, &pages, 0) != 0)
        test_skip("no cachestat(), which came with Linux 6.5");
    close(fd);
    return pages.dirty + pages.writeback;
}

static bool disk_has(const char *path, const void *expected, size_t len)
{
    void *const bytes = aligned_alloc(BLOCK, len);
    const int fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    const bool same = files_read(fd, bytes, len) == (ssize_t)len && !memcmp(bytes, expected, len);
    close(fd);
    free(bytes);
    return same;
}

/*
 * It writes twice, since a NIC's write to a page that has been written back once would not dirty
 * the page again.
 */
TEST(success_means_clean_pages_and_new_bytes_on_disk)
{
    enum { LEN = 3 * WIRE_CHUNK };
    fixture_begin();
    if (unwritten_pages("disk") == 0)
        test_skip("this file system does not show dirty pages");
    /* The server's early writeback would clean the pages with no sync at all. */
    make_it_do_nothing(SYS_sync_file_range);
    struct process server = {0}, liar = {0};
    fixture_serve(&server, "disk", NULL);
    for (unsigned seed = 1; seed <= 2; seed++) {
        const unsigned char *const data = fixture_pattern(seed, LEN);
        fixture_save("data", data, LEN);
        EXPECT(fixture_run("write", &server, ARGS("data")), 0, NULL);
        CHECK_EQ(unwritten_pages("disk"), 0);
        CHECK(disk_has("disk", data, LEN));
    }
    fixture_stop(&server);

    /*
     * The control is a server whose sync does nothing, which must leave dirty pages. Another
     * process's sync() may clean them first, so it gets a few tries.
     */
    make_it_do_nothing(SYS_fdatasync);
    fixture_serve(&liar, "disk", NULL);
    for (int tries = 0; unwritten_pages("disk") == 0; tries++) {
        CHECK_OP(tries, <, 5);
        EXPECT(fixture_run("write", &liar, ARGS("data")), 0, NULL);
    }
    fixture_stop(&liar);
}

TEST(write_waits_for_the_sync_and_others_do_not)
{
    fixture_begin();
    const int syncs = intercept_syncs();
    struct process server = {0}, writer = {0};
    fixture_serve(&server, "disk", NULL);
    const unsigned char *const data = fixture_pattern(1, DISK_SIZE);
    fixture_save("data", data, DISK_SIZE);
    fixture_client(&writer, "write", &server, ARGS("data"));
    const uint64_t sync = hold_sync(syncs);
    CHECK(fixture_holds("disk", data, DISK_SIZE));
    EXPECT(fixture_run("read", &server, ARGS("copy")), 0, NULL);
    CHECK(fixture_holds("copy", data, DISK_SIZE));
    CHECK(fixture_running(&writer));
    end_sync(syncs, sync, 0);
    EXPECT(&writer, 0, NULL);
    fixture_stop(&server);
}

TEST(failed_sync_reaches_every_writer_that_it_may_concern)
{
    fixture_begin();
    const int syncs = intercept_syncs();
    struct process server = {0}, earlier = {0};
    fixture_serve(&server, "disk", NULL);
    const int input = fixture_begin_write(&earlier, &server, fixture_pattern(1, WIRE_CHUNK), NULL);
    const struct process *writer = fixture_run("write", &server, ARGS("secret", "-o", "1M"));
    end_sync(syncs, hold_sync(syncs), EIO);
    EXPECT(writer, 1, "cannot sync: Input/output error");

    close(input);
    end_sync(syncs, hold_sync(syncs), 0);
    EXPECT(&earlier, 1, "may be lost");

    writer = fixture_run("write", &server, ARGS("secret"));
    end_sync(syncs, hold_sync(syncs), 0);
    EXPECT(writer, 0, NULL);
    fixture_stop(&server);
}

TEST(flush_must_follow_its_writes)
{
    fixture_begin();
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peer = {0};
    peer_open(&peer, &server);
    peer_send(&peer, (struct wire_message){WIRE_FLUSH, .length = 100});
    EXPECT_REPLY(&peer, WIRE_FAILED, "does not match");
    peer_send(&peer, (struct wire_message){WIRE_WRITE, .offset = DISK_SIZE, .length = 100});
    EXPECT_REPLY(&peer, WIRE_FAILED, "pass the end");
    peer_send(&peer, (struct wire_message){WIRE_FLUSH, .length = 0});
    EXPECT_REPLY(&peer, WIRE_FAILED, "an earlier write");
    pindown_fabric_close(peer.fabric);
    fixture_stop(&server);
}

TEST(shrinking_file_is_an_error)
{
    fixture_begin();
    struct process server = {0}, writer = {0};
    fixture_serve(&server, "disk", NULL);
    struct peer peer = {0};
    peer_open(&peer, &server);
    const int input = fixture_begin_write(&writer, &server, fixture_pattern(1, WIRE_CHUNK), NULL);
    CHECK(truncate("disk", 1000) == 0);
    close(input);
    EXPECT(&writer, 1, "the file shrank");
    for (enum wire_kind kind = WIRE_READ; kind <= WIRE_WRITE; kind++) {
        peer_send(&peer, (struct wire_message){kind, .length = WIRE_CHUNK});
        EXPECT_REPLY(&peer, WIRE_FAILED, "now has 1000 bytes");
    }
    CHECK(fixture_holds("disk", fixture_pattern(1, 1000), 1000));
    pindown_fabric_close(peer.fabric);

    CHECK(unlink("disk") == 0);
    EXPECT(fixture_run("write", &server, ARGS("secret")), 1, "has been deleted");
    fixture_stop(&server);
}

static void limit_file_size(void)
{
    setrlimit(RLIMIT_FSIZE, &(const struct rlimit){1 << 20, 1 << 20});
}

TEST(file_size_limit_is_an_error)
{
    fixture_begin();
    struct process server = {.prepare = limit_file_size};
    fixture_serve(&server, "disk", NULL);
    fixture_save("data", fixture_pattern(1, DISK_SIZE), DISK_SIZE);
    EXPECT(fixture_run("write", &server, ARGS("data")), 1, "File too large");
    fixture_stop(&server);
}

TEST(full_disk_is_an_error)
{
    if (!getenv("SERVE_TEST_DIR"))
        test_skip("needs a disk of its own in SERVE_TEST_DIR");
    fixture_begin();
    CHECK(truncate("disk", 0) == 0 && truncate("disk", DISK_SIZE) == 0);
    const unsigned char *const data = fixture_pattern(1, DISK_SIZE);
    fixture_save("data", data, DISK_SIZE);
    struct process server = {0};
    fixture_serve(&server, "disk", NULL);
    sync();
    /* A megabyte stays free, for the commands' messages and the start of the write. */
    const int filler = open("filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    off_t filled = 0;
    while (fallocate(filler, 0, filled, 1 << 20) == 0)
        filled += 1 << 20;
    CHECK(errno == ENOSPC && ftruncate(filler, filled - (1 << 20)) == 0);
    int messages[2];
    CHECK(pipe2(messages, O_CLOEXEC) == 0);
    struct process writer = {.err = messages[1]};
    fixture_client(&writer, "write", &server, ARGS("data"));
    close(writer.err);
    char said[1024] = "";
    files_read(messages[0], said, sizeof said - 1);
    CHECK(fixture_wait(&writer) == 1 && strstr(said, "No space left on device"));

    CHECK(ftruncate(filler, 0) == 0 && fsync(filler) == 0);
    EXPECT(fixture_run("write", &server, ARGS("data")), 0, NULL);
    CHECK(fixture_holds("disk", data, DISK_SIZE));
    fixture_stop(&server);
}

TEST(volatile_file_takes_no_write)
{
    fixture_begin();
    const int fd = memfd_create("volatile", 0);
    CHECK(files_write(fd, "only in memory, which a crash forgets", 37) == 0);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct process server = {0};
    fixture_serve(&server, path, NULL);
    EXPECT(fixture_run("write", &server, ARGS("secret")), 1, "volatile memory");
    EXPECT(fixture_run("read", &server, ARGS("copy", "-n", "14")), 0, NULL);
    CHECK(fixture_holds("copy", "only in memory", 14));
    fixture_stop(&server);
}

/* Whether the CPU's caches were flushed cannot be seen from here. */
TEST(dax_device_is_written_and_read)
{
    enum { OFFSET = 4097, LEN = 2 * WIRE_CHUNK + 1, MAPPED = 2 << 20 };
    const char *const device = getenv("SERVE_TEST_DAX");
    if (!device)
        test_skip("needs a DAX device of its own in SERVE_TEST_DAX");
    fixture_begin();
    unsigned char *const map =
        mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, MAP_SHARED, open(device, O_RDWR | O_CLOEXEC), 0);
    CHECK(map != MAP_FAILED);
    unsigned char *const expected = fixture_pattern(0, MAPPED);
    memcpy(map, expected, MAPPED);
    const unsigned char *const data = fixture_pattern(1, LEN);
    fixture_save("data", data, LEN);
    memcpy(expected + OFFSET, data, LEN);

    struct process server = {0}, read_only = {0};
    fixture_serve(&server, device, NULL);
    EXPECT(fixture_run("write", &server, ARGS("data", "--offset", "4097")), 0, NULL);
    CHECK(memcmp(map, expected, MAPPED) == 0);
    fixture_stop(&server);
    fixture_serve(&read_only, device, ARGS("--read-only"));
    EXPECT(fixture_run("read", &read_only, ARGS("copy", "--length", "2M")), 0, NULL);
    CHECK(fixture_holds("copy", expected, MAPPED));
    fixture_stop(&read_only);
}
