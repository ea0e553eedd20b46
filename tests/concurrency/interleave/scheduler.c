/* SPDX-License-Identifier: MIT */
/*
 * Implements scheduler.h. The test's main thread is the controller, which searches the orders depth
 * first: each run replays a prefix of the previous order, and then makes the next choice.
 */
#include "scheduler.h"

#include "os/test_points.h"
#include "support/harness.h"
#include "support/test_point_names.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { EVENT_THREAD = MAX_SCRIPTS, THREADS, MAX_MOVES = 4096, DEADLOCK_SECONDS = 30 };

/* A thread's place is a test point or one of these. */
enum { AT_OWN_STOP = PD_TEST_POINTS, YIELDING, MOVING, FINISHED };

struct thread {
    _Atomic int place;
    sem_t go;
    const struct script *script;
    int stat_fd;
    unsigned progress_seen; /* the value of "progress" when it yielded */
};

struct move {
    unsigned char choice, choices; /* among the threads that could move */
    unsigned char thread, from;
};

static struct thread threads[THREADS];
static _Thread_local struct thread *self;
static _Thread_local bool is_controller;
static atomic_bool running;
static sem_t stopped;
static _Atomic unsigned progress;

static struct move moves[MAX_MOVES];
static unsigned moves_made, moves_to_replay, preemptions_allowed;
static uint64_t points_interleaved;
static bool stops_in_scans;

static void wait_on(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

static void stop_at(int place)
{
    if (!running || is_controller)
        return;
    struct thread *const thread = self ? self : &threads[EVENT_THREAD];
    if (place == YIELDING)
        thread->progress_seen = progress;
    thread->place = place;
    sem_post(&stopped);
    wait_on(&thread->go);
}

void scheduler_stop(void)
{
    stop_at(AT_OWN_STOP);
}

void scheduler_yield(void)
{
    stop_at(YIELDING);
}

void scheduler_detach(void)
{
    running = false;
}

/* A walk of the index stops only at its first node. The test property-index covers the others. */
static void on_test_point(enum pd_test_point point)
{
    static _Thread_local bool walking;
    const bool again = walking && point == PD_AT_INDEX_NODE;
    walking = point == PD_AT_INDEX_NODE || (walking && point == PD_AT_NODE_DEAD);
    if (!again && (point != PD_AT_SCAN_BLOCK || stops_in_scans))
        stop_at((int)point);
}

/* The linker puts this in place of pd_back_off(), since a thread that polls would never block. */
void __wrap_pd_back_off(unsigned round);
void __wrap_pd_back_off(unsigned round)
{
    (void)round;
    scheduler_yield();
    sched_yield();
}

static int open_stat(long tid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%ld/stat", tid);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(fd >= 0);
    return fd;
}

static void *run_scripts(void *arg)
{
    self = arg;
    self->stat_fd = open_stat(syscall(SYS_gettid));
    for (;;) {
        self->place = FINISHED;
        sem_post(&stopped);
        wait_on(&self->go);
        self->script->run();
    }
    return NULL;
}

static void find_event_thread(void)
{
    DIR *const tasks = opendir("/proc/self/task");
    if (!tasks)
        test_skip("needs /proc, to see which threads are blocked");
    threads[EVENT_THREAD].place = FINISHED;
    for (const struct dirent *task; (task = readdir(tasks));) {
        const long tid = strtol(task->d_name, NULL, 10);
        if (tid > 0 && tid != getpid()) {
            CHECK_EQ(threads[EVENT_THREAD].place, FINISHED);
            threads[EVENT_THREAD].stat_fd = open_stat(tid);
            threads[EVENT_THREAD].place = MOVING;
        }
    }
    closedir(tasks);
}

/* Only one thread moves at a time, and handing over is cheapest on one CPU. */
static void share_one_cpu(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

void scheduler_start(void)
{
    share_one_cpu();
    is_controller = true;
    prctl(PR_SET_TIMERSLACK, 1);
    sem_init(&stopped, 0, 0);
    for (int i = 0; i < THREADS; i++)
        sem_init(&threads[i].go, 0, 0);
    find_event_thread();
    for (int i = 0; i < MAX_SCRIPTS; i++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, run_scripts, &threads[i]), 0);
        wait_on(&stopped);
    }
    pd_testing.at_point = on_test_point;
}

static bool is_stopped_or_asleep(const struct thread *thread)
{
    if (thread->place != MOVING)
        return true;
    char line[64] = "";
    CHECK(pread(thread->stat_fd, line, sizeof line - 1, 0) > 0);
    return strrchr(line, ')')[2] != 'R';
}

static void nap(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 50000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    sem_timedwait(&stopped, &until);
}

/* It takes two passes, since a thread may wake another that the first pass has looked at. */
void scheduler_quiesce(void)
{
    for (int i = 0; i < 2 * THREADS; i++) {
        if (!is_stopped_or_asleep(&threads[i % THREADS])) {
            nap();
            i = -1;
        }
    }
}

static bool can_move(const struct thread *thread)
{
    const int place = thread->place;
    return place <= AT_OWN_STOP || (place == YIELDING && thread->progress_seen != progress);
}

static bool all_finished(void)
{
    for (int i = 0; i < MAX_SCRIPTS; i++)
        if (threads[i].place != FINISHED)
            return false;
    return threads[EVENT_THREAD].place >= MOVING;
}

/* The thread that moved last comes first, so that choice 0 is never a preemption. */
static unsigned list_movable(unsigned last, unsigned movable[THREADS])
{
    unsigned count = 0;
    for (unsigned i = 0; i < THREADS; i++)
        if (can_move(&threads[(last + i) % THREADS]))
            movable[count++] = (last + i) % THREADS;
    return count;
}

static void let_move(unsigned index, struct move *move)
{
    struct thread *const thread = &threads[index];
    move->thread = (unsigned char)index;
    move->from = (unsigned char)thread->place;
    thread->place = MOVING;
    sem_post(&thread->go);
    scheduler_quiesce();
    /* Two threads that only yield to each other must not look like progress. */
    if (move->from != YIELDING || thread->place != YIELDING) {
        progress++;
        thread->progress_seen = progress;
    }
}

static void wait_for_anyone(time_t since)
{
    if (time(NULL) - since > DEADLOCK_SECONDS || moves_made == MAX_MOVES) {
        scheduler_print_order();
        FAIL("deadlock");
    }
    nap();
    scheduler_quiesce();
    progress++;
}

static void run_one_order(void)
{
    const time_t began = time(NULL);
    unsigned last = 0, preemptions = 0, movable[THREADS];
    for (moves_made = 0; !all_finished();) {
        const unsigned count = list_movable(last, movable);
        if (count == 0 || moves_made == MAX_MOVES) {
            wait_for_anyone(began);
            continue;
        }
        const int place = threads[last].place;
        const bool would_preempt = moves_made > 0 && movable[0] == last && place != YIELDING;
        struct move *const move = &moves[moves_made];
        move->choices =
            would_preempt && preemptions == preemptions_allowed ? 1 : (unsigned char)count;
        if (moves_made++ >= moves_to_replay)
            move->choice = 0;
        /* The kernel's timing varies, so a replay can find fewer choices than there were. */
        const unsigned choice = move->choice < move->choices ? move->choice : 0;
        preemptions += would_preempt && choice > 0;
        last = movable[choice];
        for (unsigned i = 0; i < THREADS; i++)
            points_interleaved |= i == last ? 0 : UINT64_C(1) << threads[i].place;
        let_move(last, move);
    }
}

void scheduler_rewind(unsigned preemptions)
{
    moves_to_replay = 0;
    preemptions_allowed = preemptions;
}

/* Only a prologue spreads references over blocks, so only then do scans stop at each block. */
static void run_prologues(const struct script *const scripts[MAX_SCRIPTS])
{
    stops_in_scans = false;
    for (int i = 0; i < MAX_SCRIPTS; i++) {
        if (!scripts[i] || !scripts[i]->prologue)
            continue;
        stops_in_scans = true;
        threads[i].script = scripts[i]->prologue;
        threads[i].place = MOVING;
        sem_post(&threads[i].go);
        while (threads[i].place != FINISHED)
            nap();
    }
}

bool scheduler_run(const struct script *const scripts[MAX_SCRIPTS])
{
    run_prologues(scripts);
    scheduler_quiesce();
    for (int i = 0; i < MAX_SCRIPTS; i++) {
        threads[i].script = scripts[i];
        threads[i].place = scripts[i] ? AT_OWN_STOP : FINISHED;
    }
    running = true;
    run_one_order();
    running = false;
    scheduler_quiesce();
    if (threads[EVENT_THREAD].place < MOVING) {
        threads[EVENT_THREAD].place = MOVING;
        sem_post(&threads[EVENT_THREAD].go);
    }

    for (moves_to_replay = moves_made; moves_to_replay > 0; moves_to_replay--)
        if (++moves[moves_to_replay - 1].choice < moves[moves_to_replay - 1].choices)
            return true;
    return false;
}

void scheduler_print_order(void)
{
    for (unsigned i = 0; i < moves_made && i < 200; i++) {
        const struct move *const move = &moves[i];
        if (i == 0 || move->thread != move[-1].thread)
            printf("%s      %s goes on from:", i ? "\n" : "",
                   move->thread == EVENT_THREAD ? "the event thread"
                                                : threads[move->thread].script->name);
        printf(" %s", move->from < PD_TEST_POINTS ? test_point_names[move->from]
                      : move->from == YIELDING    ? "(waiting)"
                                                  : "(script)");
    }
    putchar('\n');
}

uint64_t scheduler_points_interleaved(void)
{
    return points_interleaved;
}
