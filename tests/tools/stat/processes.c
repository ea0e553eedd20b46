/* SPDX-License-Identifier: MIT */
/* Tests the command on processes that fork, stop, hang, end, or are in a container. */
#include "command.h"
#include "plugin.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static pid_t start_with_hits(size_t hits)
{
    const pid_t child = child_start_and_await();
    if (child)
        return child;
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(hits);
    child_is_ready();
}

TEST(a_process_with_no_cache_and_one_that_is_gone_get_clear_errors)
{
    check_refused(getpid(), "shows no pindown cache");
    check_refused(INT32_MAX, "there is no process 2147483647");
    const pid_t child = start_with_hits(3);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(waitid(P_PID, (id_t)child, &(siginfo_t){0}, WEXITED | WNOWAIT), 0);
    check_refused(child, "has ended");
}

static const char *const forks[] = {"fork", "raw-clone", NULL};

TEST_EACH(a_child_shows_its_own_caches_and_never_its_parents, forks)
{
    recorder.backend.flags = PINDOWN_BACKEND_FORK_SAFE;
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
    make_hits(100);
    const pid_t parent = getpid();
    const pid_t child = variant ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : child_start();
    if (child == 0) {
        CHECK_EQ(board_descriptor() >= 0, variant);
        check_refused(getpid(), "shows no pindown cache");
        make_hits(7);
        CHECK_EQ(number_at(cache_of(getpid()), "total/gets"), 8);
        CHECK_EQ(number_at(cache_of(parent), "total/gets"), 101);
        CHECK_OK(pindown_close(cache));
        child_done();
    }
    child_wait(child);
    make_hits(10);
    CHECK_EQ(number_at(cache_of(parent), "total/gets"), 112);
}

TEST(two_copies_of_the_library_are_both_shown)
{
    open_cache(PINDOWN_MONITOR_AUTO);
    make_hits(9);
    const struct plugin plugin = plugin_load("plugin-static.so");
    static struct fixture fixture = {.pins_nothing = true};
    plugin.open(&fixture, PINDOWN_MONITOR_MANUAL);
    char *const buffer = map(page);
    CHECK(!plugin.use(&fixture, buffer, page) && plugin.use(&fixture, buffer, page));
    const json_t *const caches = at(report_of(getpid()), "caches");
    CHECK_EQ(json_array_size(caches), 2);
    CHECK(number_at(caches, "0/copy") == 1 && number_at(caches, "1/copy") == 2);
    const bool swapped = strcmp(text_at(caches, "0/monitor"), "manual") == 0;
    CHECK_EQ(number_at(caches, swapped ? "1/total/gets" : "0/total/gets"), 10);
    CHECK_EQ(number_at(caches, swapped ? "0/total/gets" : "1/total/gets"), 2);
    CHECK_EQ(run(WORDS(word_for(getpid()))), 0);
    check_has(output, "cache 1 in copy 2 of libpindown\n");
}

static void close_all_descriptors(void)
{
    for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
        close(fd);
}

TEST(the_event_thread_keeps_a_process_readable_that_closes_all_descriptors)
{
    if (syscall(436 /* close_range */, 1 << 20, 1 << 20, 0) != 0)
        test_skip("no close_range");
    become_user(0);
    open_cache(PINDOWN_MONITOR_USERFAULTFD);
    make_hits(9);
    close_all_descriptors();
    use(map_pages(1), page, 0);
    const json_t *const shown = cache_of(getpid());
    CHECK_EQ(number_at(shown, "total/gets"), 11);
    CHECK_EQ(number_at(shown, "total/uncached/disabled"), 1);
}

static const char *const readers[] = {"its-user", "root", NULL};

TEST_EACH(with_no_event_thread_only_root_can_read_such_a_process, readers)
{
    if (variant == 0)
        become_user(0);
    open_cache(PINDOWN_MONITOR_MEMHOOKS);
    make_hits(9);
    close_all_descriptors();
    char link[64];
    char *const shared = map_pages_as(1, PROT_READ, MAP_SHARED);
    snprintf(link, sizeof link, "/proc/self/map_files/%jx-%jx", (uintmax_t)(uintptr_t)shared,
             (uintmax_t)(uintptr_t)(shared + page));
    if (variant == 0)
        check_refused(getpid(), "has closed pindown's descriptors");
    else if (access(link, F_OK) == 0)
        CHECK_EQ(number_at(cache_of(getpid()), "total/gets"), 10);
    else
        test_skip("needs CAP_SYS_ADMIN");
}

/* Any signal or stop, a tracer's too, makes epoll_wait() return. */
TEST(a_sleeping_process_is_not_even_woken)
{
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    const pid_t child = child_start_and_await();
    if (child == 0) {
        open_cache(PINDOWN_MONITOR_AUTO);
        make_hits(9);
        struct epoll_event event = {.events = EPOLLIN};
        const int poller = epoll_create1(0);
        CHECK_EQ(epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event), 0);
        child_say_ready();
        CHECK_EQ(epoll_wait(poller, &event, 1, -1), 1);
        child_done();
    }
    await_state(child, 'S');
    CHECK_EQ(number_at(cache_of(child), "total/gets"), 10);
    CHECK_EQ(write(ends[1], "", 1), 1);
    child_wait(child);
}

static void step_through_caches(void *unused, uint64_t *random)
{
    (void)unused;
    struct pindown_cache *own;
    struct pindown_ref *ref;
    static char buffer[1 << 16];
    CHECK_OK(pindown_open(&recorder.backend, &recorder, &recorder.options, &own));
    for (uint64_t left = test_random(random) % 4; left; left--) {
        CHECK_OK(pindown_get(own, buffer + sizeof buffer / 2, 8, 0, &ref));
        pindown_put(ref);
    }
    CHECK_OK(pindown_close(own));
}

static int pin_nothing(void *ctx, const struct pindown_request *req, void **handle)
{
    (void)ctx, (void)req, (void)handle;
    return 0;
}

static int unpin_nothing(void *ctx, void *handle)
{
    (void)ctx, (void)handle;
    return 0;
}

TEST(a_busy_process_is_read_wherever_it_is_stopped_and_stays_stopped)
{
    const pid_t child = child_start_and_await();
    if (child == 0) {
        open_cache(PINDOWN_MONITOR_AUTO);
        make_hits(9);
        recorder.backend.pin = pin_nothing;
        recorder.backend.unpin = unpin_nothing;
        static struct workers workers;
        workers_add(&workers, 2, step_through_caches, NULL);
        child_is_ready();
    }
    for (int round = 0; round < 20; round++) {
        const bool stops = round % 2;
        CHECK_EQ(kill(child, stops ? SIGSTOP : SIGCONT), 0);
        if (stops)
            CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
        const json_t *const caches = at(report_of(child), "caches");
        CHECK_EQ(number_at(caches, "0/total/gets"), 10);
        CHECK_OP(json_array_size(caches), <=, 3);
        for (size_t i = 1; i < json_array_size(caches); i++)
            CHECK_OP(number_at(json_array_get(caches, i), "total/gets"), <=, 3);
        if (stops)
            CHECK_EQ(waitpid(child, NULL, WCONTINUED | WNOHANG), 0);
    }
}

static int hang(const struct pindown_request *req)
{
    (void)req;
    child_is_ready();
}

TEST(a_process_that_hangs_in_a_get_is_read)
{
    const pid_t child = child_start_and_await();
    if (child == 0) {
        open_cache(PINDOWN_MONITOR_AUTO);
        make_hits(9);
        recorder.before_pin = hang;
        use(map_pages(1), page, 0);
        FAIL("the get has returned");
    }
    CHECK_EQ(number_at(cache_of(child), "total/gets"), 10);
}

static void *idle(void *unused)
{
    (void)unused;
    child_is_ready();
}

TEST(a_process_whose_first_thread_has_ended_is_read)
{
    become_user(0);
    const pid_t child = child_start_and_await();
    if (child == 0) {
        open_cache(PINDOWN_MONITOR_MANUAL);
        make_hits(9);
        thread_start(idle, NULL);
        pthread_exit(NULL);
    }
    await_state(child, 'Z');
    CHECK_EQ(number_at(cache_of(child), "total/gets"), 10);
}

TEST(the_reports_end_with_the_process)
{
    become_user(0);
    const pid_t child = start_with_hits(9);
    const struct command command = command_start(WORDS(word_for(child), "--json", "-i", ".01"));
    command_next_report(&command);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(command_finish(&command), 0);
    check_has(errors, "has ended");
}

/* Returns 0 in the first process of a new PID namespace, which has its own /proc and no /dev/shm.
 */
static pid_t start_container(void)
{
    const long flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | SIGCHLD;
    const pid_t child = (pid_t)syscall(SYS_clone, flags, 0, 0, 0, 0);
    if (child < 0)
        test_skip("cannot make namespaces: %s", strerror(errno));
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 ||
                       mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
                       mount("proc", "/proc", "proc", 0, NULL) != 0 ||
                       mount("none", "/dev/shm", "tmpfs", MS_RDONLY, NULL) != 0))
        test_skip("cannot mount: %s", strerror(errno));
    return child;
}

TEST(a_process_in_a_container_is_read_from_inside_and_from_the_host)
{
    int ends[2];
    CHECK_EQ(pipe(ends), 0);
    const pid_t child = start_container();
    if (child == 0) {
        become_user(0);
        deny_userfaultfd();
        open_cache(PINDOWN_MONITOR_AUTO);
        make_hits(9);
        CHECK_EQ(number_at(cache_of(1), "total/gets"), 10);
        CHECK_EQ(write(ends[1], "", 1), 1);
        for (;;)
            pause();
    }
    close(ends[1]);
    if (read(ends[0], &(char){0}, 1) != 1)
        child_wait(child);
    CHECK_EQ(number_at(cache_of(child), "total/gets"), 10);
}

/* Each is process 1 to itself, and the inner one has the descriptor of the outer one's board. */
TEST(a_child_that_has_its_parents_id_in_another_namespace_shows_nothing)
{
    const pid_t outer = start_container();
    if (outer) {
        child_wait(outer);
        return;
    }
    open_cache(PINDOWN_MONITOR_MANUAL);
    make_hits(9);
    const pid_t inner = (pid_t)syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);
    if (inner == 0)
        _exit(pause());
    check_refused(inner, "shows no pindown cache");
    child_done();
}

TEST(the_reports_do_not_go_on_with_a_process_that_has_reused_the_id)
{
    const pid_t container = start_container();
    if (container) {
        child_wait(container);
        return;
    }
    const pid_t first = start_with_hits(9);
    const struct command command = command_start(WORDS(word_for(first), "--json", "-i", ".01"));
    command_next_report(&command);
    CHECK(kill(command.pid, SIGSTOP) == 0 && waitpid(command.pid, NULL, WUNTRACED) == command.pid);
    CHECK(kill(first, SIGKILL) == 0 && waitpid(first, NULL, 0) == first);
    /* This setting belongs to the new namespace. */
    FILE *const last = fopen("/proc/sys/kernel/ns_last_pid", "w");
    if (!last || fprintf(last, "%d", (int)first - 1) < 0 || fclose(last) != 0)
        test_skip("cannot choose the next process id");
    CHECK_EQ(start_with_hits(776), first);
    CHECK_EQ(kill(command.pid, SIGCONT), 0);
    CHECK_EQ(command_finish(&command), 0);
    check_has(errors, "has ended");
    CHECK(!strstr(output, "\"gets\": 777"));
    CHECK_EQ(number_at(cache_of(first), "total/gets"), 777);
    child_done();
}
