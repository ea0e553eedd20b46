/* SPDX-License-Identifier: MIT */
/* Tests the worst neighbour: one that removes the hooks, by restoring libc's code from its file. */
#include "survey.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *const methods[] = {"mprotect", "raw-mprotect", "proc-mem", NULL};
static enum { BY_MPROTECT, BY_RAW_MPROTECT, BY_PROC_MEM } method;
static bool spares_mmap; /* and munmap */

static void protect(char *page, int protection)
{
    if (method == BY_MPROTECT)
        CHECK_EQ(mprotect(page, pages(1), protection), 0);
    else
        CHECK_EQ(raw_syscall(SYS_mprotect, (long)page, (long)pages(1), protection, 0, 0, 0), 0);
}

static void restore_page(char *page, const char *original)
{
    if (method == BY_PROC_MEM) {
        const int fd = open("/proc/self/mem", O_WRONLY);
        if (pwrite(fd, original, pages(1), (off_t)page) != (ssize_t)pages(1))
            test_skip("/proc/self/mem: %s", strerror(errno));
        close(fd);
        return;
    }
    protect(page, READ_WRITE | PROT_EXEC);
    memcpy(page, original, pages(1));
    __builtin___clear_cache(page, page + pages(1));
    protect(page, PROT_READ | PROT_EXEC);
}

static bool is_spared(const char *page)
{
    return spares_mmap && ((uintptr_t)mmap - (uintptr_t)page < pages(1) ||
                           (uintptr_t)munmap - (uintptr_t)page < pages(1));
}

static int restore_libc(struct dl_phdr_info *object, size_t size, void *restored)
{
    (void)size;
    if (!strstr(object->dlpi_name, "/libc.so"))
        return 0;
    const int fd = open(object->dlpi_name, O_RDONLY);
    char *const original = malloc(pages(1));
    for (const ElfW(Phdr) *h = object->dlpi_phdr; h < object->dlpi_phdr + object->dlpi_phnum; h++) {
        const size_t lead = h->p_vaddr % pages(1);
        for (size_t at = 0; h->p_type == PT_LOAD && h->p_flags & PF_X && at < lead + h->p_filesz;
             at += pages(1)) {
            char *const page = (char *)object->dlpi_addr + h->p_vaddr - lead + at;
            CHECK_EQ(pread(fd, original, pages(1), (off_t)(h->p_offset - lead + at)), pages(1));
            if (memcmp(page, original, pages(1)) != 0 && !is_spared(page)) {
                restore_page(page, original);
                ++*(size_t *)restored;
            }
        }
    }
    free(original);
    close(fd);
    return 1;
}

static void switch_hooks_off(void)
{
    size_t restored = 0;
    dl_iterate_phdr(restore_libc, &restored);
    CHECK_OP(restored, >, 0);
}

const struct neighbour neighbour = {
    .start = switch_hooks_off, .track = callback_track, .noticed = callback_noticed};

static void choose(int variant)
{
    if (!hooks_should_work() || !events_should_work())
        test_skip("this needs both hooks and userfaultfd");
    method = variant;
}

TEST_EACH_FOR(auto_keeps_all_that_userfaultfd_does, methods, 250)
{
    choose(variant);
    const struct survey *const events_alone =
        survey(PINDOWN_MONITOR_USERFAULTFD, WITHOUT_NEIGHBOUR);
    CHECK_EQ(count_losses(events_alone, survey(PINDOWN_MONITOR_AUTO, PINDOWN_FIRST), false), 0);
}

static void replace_segment(char *addr)
{
    const int id = shmget(IPC_PRIVATE, pages(1), 0600);
    CHECK(shmdt(addr) == 0 && shmat(id, addr, 0) == addr);
    shmctl(id, IPC_RMID, NULL);
}

TEST_EACH(auto_stops_caching_sysv_memory, methods)
{
    choose(variant);
    struct fixture fixture = {0};
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    char *const segment = map_segment(pages(1));
    fixture_use(&fixture, segment, 8);
    CHECK(fixture_use(&fixture, segment, 8));
    switch_hooks_off();
    for (int round = 0; round < 2; round++) {
        replace_segment(segment);
        CHECK(!fixture_use(&fixture, segment, 8));
        CHECK(!fixture_use(&fixture, segment, 8));
    }
    CHECK_EQ(fixture_info(&fixture).uses, PINDOWN_USES_EVENTS | PINDOWN_USES_PROBE);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

TEST(memhooks_stops_caching)
{
    choose(BY_MPROTECT);
    struct fixture fixture = {0};
    fixture_open(&fixture, PINDOWN_MONITOR_MEMHOOKS);
    char *const page = map_apart(pages(1));
    fixture_use(&fixture, page, 8);
    CHECK(fixture_use(&fixture, page, 8));
    switch_hooks_off();
    map_at(page, pages(1));
    CHECK(!fixture_use(&fixture, page, 8));
    CHECK_EQ(fixture_info(&fixture).monitor, PINDOWN_MONITOR_DISABLED);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
}

TEST(memhooks_notices_at_a_miss_in_a_new_mapping)
{
    choose(BY_PROC_MEM);
    spares_mmap = true;
    if (is_spared((const char *)((uintptr_t)shmat / pages(1) * pages(1))))
        test_skip("this libc has shmat in the same page as mmap");
    struct fixture fixture = {0};
    fixture_open(&fixture, PINDOWN_MONITOR_MEMHOOKS);
    char *const kept = map_apart(pages(1));
    fixture_use(&fixture, kept, 8);
    CHECK(fixture_use(&fixture, kept, 8));
    switch_hooks_off();
    fixture_use(&fixture, map_apart(pages(1)), 8);
    CHECK(!fixture_use(&fixture, kept, 8));
    fixture_close(&fixture);
}

/*
 * The library has patched libc once already, and only a new self-test can show that the hooks are
 * gone.
 */
TEST_EACH(a_later_open_does_not_trust_the_old_hooks, methods)
{
    choose(variant);
    struct fixture fixture = {0};
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    fixture_close(&fixture);
    switch_hooks_off();
    fixture_open(&fixture, PINDOWN_MONITOR_AUTO);
    CHECK_EQ(fixture_info(&fixture).monitor, PINDOWN_MONITOR_USERFAULTFD);
    fixture_expect_working(&fixture);
    fixture_close(&fixture);
    CHECK_EQ(fixture_try_open(&fixture, PINDOWN_MONITOR_MEMHOOKS), -ENOSYS);
}
