/* SPDX-License-Identifier: MIT */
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

enum { EVENT_THREAD = MAX_ACTORS, THREADS, MAX_MOVES = 4096, PATIENCE_SECONDS = 30 };

/* Where a thread is, besides the library's steps. */
enum { AT_OWN_STOP = PD_TEST_POINTS, GIVING_WAY, MOVING, FINISHED };

struct thread {
    _Atomic int place;
    sem_t go;
    const struct script *script;
    int stat_fd;
    unsigned progress_seen; /* when it gave way */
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
static unsigned moves_made, moves_fixed, preemptions_allowed;
static uint64_t steps_overtaken;
static bool stops_in_scans;

static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

static void stop_at(int place)
{
    if (!running || is_controller)
        return;
    struct thread *const thread = self ? self : &threads[EVENT_THREAD];
    if (place == GIVING_WAY)
        thread->progress_seen = progress;
    thread->place = place;
    sem_post(&stopped);
    take(&thread->go);
}

void scheduler_stop(void)
{
    stop_at(AT_OWN_STOP);
}

void scheduler_give_way(void)
{
    stop_at(GIVING_WAY);
}

void scheduler_leave(void)
{
    running = false;
}

/* One stop in each walk of the index: the property test is the one that goes node by node. */
static void on_step(enum pd_test_point step)
{
    static _Thread_local bool walking;
    const bool again = walking && step == PD_AT_INDEX_NODE;
    walking = step == PD_AT_INDEX_NODE || (walking && step == PD_AT_NODE_DEAD);
    if (!again && (step != PD_AT_SCAN_BLOCK || stops_in_scans))
        stop_at((int)step);
}

/* The linker puts this in place of pd_back_off(): a thread that polls never blocks by itself. */
void __wrap_pd_back_off(unsigned round);
void __wrap_pd_back_off(unsigned round)
{
    (void)round;
    scheduler_give_way();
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

static void *act(void *arg)
{
    self = arg;
    self->stat_fd = open_stat(syscall(SYS_gettid));
    for (;;) {
        self->place = FINISHED;
        sem_post(&stopped);
        take(&self->go);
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
    for (int i = 0; i < MAX_ACTORS; i++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, act, &threads[i]), 0);
        take(&stopped);
    }
    pd_testing.at_point = on_step;
}

static bool is_still(const struct thread *thread)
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

/* Two passes, since a thread may wake one that the first pass has already looked at. */
void scheduler_settle(void)
{
    for (int i = 0; i < 2 * THREADS; i++) {
        if (!is_still(&threads[i % THREADS])) {
            nap();
            i = -1;
        }
    }
}

static bool can_move(const struct thread *thread)
{
    const int place = thread->place;
    return place <= AT_OWN_STOP || (place == GIVING_WAY && thread->progress_seen != progress);
}

static bool all_finished(void)
{
    for (int i = 0; i < MAX_ACTORS; i++)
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
    scheduler_settle();
    /* Two threads that only give way to each other must not look like progress. */
    if (move->from != GIVING_WAY || thread->place != GIVING_WAY) {
        progress++;
        thread->progress_seen = progress;
    }
}

static void wait_for_anyone(time_t since)
{
    if (time(NULL) - since > PATIENCE_SECONDS || moves_made == MAX_MOVES) {
        scheduler_print_order();
        FAIL("deadlock");
    }
    nap();
    scheduler_settle();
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
        const bool would_preempt = moves_made > 0 && movable[0] == last && place != GIVING_WAY;
        struct move *const move = &moves[moves_made];
        move->choices =
            would_preempt && preemptions == preemptions_allowed ? 1 : (unsigned char)count;
        if (moves_made++ >= moves_fixed)
            move->choice = 0;
        /* The kernel has a say too, so a replay can find fewer choices than there were. */
        const unsigned choice = move->choice < move->choices ? move->choice : 0;
        preemptions += would_preempt && choice > 0;
        last = movable[choice];
        for (unsigned i = 0; i < THREADS; i++)
            steps_overtaken |= i == last ? 0 : UINT64_C(1) << threads[i].place;
        let_move(last, move);
    }
}

void scheduler_rewind(unsigned preemptions)
{
    moves_fixed = 0;
    preemptions_allowed = preemptions;
}

/* Only a prologue arranges slots, so only then is each block of a scan worth a stop. */
static void run_prologues(const struct script *const scripts[MAX_ACTORS])
{
    stops_in_scans = false;
    for (int i = 0; i < MAX_ACTORS; i++) {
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

bool scheduler_run(const struct script *const scripts[MAX_ACTORS])
{
    run_prologues(scripts);
    scheduler_settle();
    for (int i = 0; i < MAX_ACTORS; i++) {
        threads[i].script = scripts[i];
        threads[i].place = scripts[i] ? AT_OWN_STOP : FINISHED;
    }
    running = true;
    run_one_order();
    running = false;
    scheduler_settle();
    if (threads[EVENT_THREAD].place < MOVING) {
        threads[EVENT_THREAD].place = MOVING;
        sem_post(&threads[EVENT_THREAD].go);
    }

    for (moves_fixed = moves_made; moves_fixed > 0; moves_fixed--)
        if (++moves[moves_fixed - 1].choice < moves[moves_fixed - 1].choices)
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
                      : move->from == GIVING_WAY  ? "(waiting)"
                                                  : "(script)");
    }
    putchar('\n');
}

uint64_t scheduler_steps_overtaken(void)
{
    return steps_overtaken;
}
