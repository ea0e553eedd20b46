/* SPDX-License-Identifier: MIT */
/* Queues each client's requests by lane, and hands them to the worker threads. */
#include "server.h"
#include "cli.h"
#include "job.h"
#include "now.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    RECEIVES = 64,
    MAX_QUEUED = 1 << 22, /* requests of all clients */
    MAX_PEERS = 4096,     /* a client that has exited counts until the endpoint notices */
    MAX_NOTES = 10,
    RETRY_MS = 100,
};

struct task {
    STAILQ_ENTRY(task) link;
    struct job job;
};

/*
 * One client's requests in one lane. A queue that has tasks is in exactly one place: in "ready", in
 * "stalled", with a worker, or posted to the endpoint. Only its first task is worked on.
 */
struct queue {
    STAILQ_ENTRY(queue) link;
    STAILQ_HEAD(, task) tasks;
    struct client *client;
};
STAILQ_HEAD(queue_list, queue);

struct client {
    LIST_ENTRY(client) link;
    uint64_t peer;
    struct queue queues[LANES];
    size_t tasks;
    bool greeted;
    bool gone; /* out of the list, and freed with its last task */
};

/* server_start() sets these, and they do not change afterwards. */
static struct pindown_fabric *fabric;
static uint64_t own_pins;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
/* The lock guards all of these. */
static LIST_HEAD(, client) clients;
static struct queue_list ready = STAILQ_HEAD_INITIALIZER(ready);
static struct queue_list stalled = STAILQ_HEAD_INITIALIZER(stalled);
static uint64_t retries; /* calls of retry_stalled() so far */
static size_t tasks;
static struct server_report counts;

static void make_ready(struct queue *queue)
{
    STAILQ_INSERT_TAIL(&ready, queue, link);
    pthread_cond_signal(&has_work);
}

static void retry_stalled(void)
{
    retries++;
    for (struct queue *queue; (queue = STAILQ_FIRST(&stalled)) != NULL; make_ready(queue))
        STAILQ_REMOVE_HEAD(&stalled, link);
}

static void free_if_done(struct client *client)
{
    if (client->gone && !client->tasks) {
        free(client);
        counts.clients--;
    }
}

static void finish(struct queue *queue, enum job_state state)
{
    struct task *const task = STAILQ_FIRST(&queue->tasks);
    STAILQ_REMOVE_HEAD(&queue->tasks, link);
    counts.wrong += task->job.error == -EBADMSG;
    if (state == JOB_CUT_SHORT)
        counts.cut_short++;
    else if (task->job.error)
        counts.failed++;
    else
        counts.answered++;
    free(task);
    tasks--;
    queue->client->tasks--;
    if (STAILQ_EMPTY(&queue->tasks))
        free_if_done(queue->client);
    else
        make_ready(queue);
}

static void *work(void *unused)
{
    (void)unused;
    pthread_mutex_lock(&lock);
    for (;;) {
        while (STAILQ_EMPTY(&ready))
            pthread_cond_wait(&has_work, &lock);
        struct queue *const queue = STAILQ_FIRST(&ready);
        STAILQ_REMOVE_HEAD(&ready, link);
        struct job *const job = &STAILQ_FIRST(&queue->tasks)->job;
        const uint64_t peer = queue->client->peer, retries_before = retries;
        const bool abandoned = queue->client->gone && job->stage == STAGE_PREPARE;
        pthread_mutex_unlock(&lock);

        const enum job_state state =
            abandoned ? JOB_CUT_SHORT : job_advance(job, fabric, peer, queue);
        const bool finished = state == JOB_ANSWERED || state == JOB_CUT_SHORT;
        if (finished)
            job_end(job);

        pthread_mutex_lock(&lock);
        if (finished)
            finish(queue, state);
        else if (state == JOB_STALLED && retries != retries_before)
            make_ready(queue); /* retry_stalled() ran meanwhile, so there may be room now */
        else if (state == JOB_STALLED)
            STAILQ_INSERT_TAIL(&stalled, queue, link);
    }
    return NULL;
}

static struct client *find_client(uint64_t peer)
{
    struct client *client = LIST_FIRST(&clients);
    while (client && client->peer != peer)
        client = LIST_NEXT(client, link);
    return client;
}

static bool add_client(uint64_t peer)
{
    struct client *const client = calloc(1, sizeof *client);
    if (!client)
        return false;
    client->peer = peer;
    for (enum lane lane = 0; lane < LANES; lane++) {
        STAILQ_INIT(&client->queues[lane].tasks);
        client->queues[lane].client = client;
    }
    LIST_INSERT_HEAD(&clients, client, link);
    counts.clients++;
    return true;
}

static void forget_client(uint64_t peer)
{
    struct client *const client = find_client(peer);
    if (!client)
        return;
    LIST_REMOVE(client, link);
    client->gone = true;
    free_if_done(client);
    retry_stalled();
}

/* Returns NULL, or why the request is refused. */
static const char *enqueue(uint64_t peer, const struct request *request)
{
    struct client *const client = find_client(peer);
    if (!client) { /* its sender left while the request was on its way */
        counts.cut_short += request->kind != KIND_GOODBYE;
        return NULL;
    }
    client->greeted |= request->kind == KIND_HELLO;
    if (!client->greeted)
        return "the client has not said hello";
    if (request->kind == KIND_GOODBYE) {
        forget_client(peer);
        return NULL;
    }
    /* A task ends a little after its client has the reply, so the limit is doubled. */
    if (client->tasks >= 2 * MAX_OUTSTANDING || tasks >= MAX_QUEUED)
        return "too many requests are outstanding";
    struct task *const task = calloc(1, sizeof *task);
    if (!task)
        return "the server is out of memory";
    task->job.request = *request;
    struct queue *const queue = &client->queues[lane_of(request->kind)];
    if (STAILQ_EMPTY(&queue->tasks))
        make_ready(queue);
    STAILQ_INSERT_TAIL(&queue->tasks, task, link);
    client->tasks++;
    tasks++;
    return NULL;
}

/* Returns false if the sender is to be disconnected. */
static bool take_request(const struct pindown_completion *completion)
{
    if (completion->error && completion->error != -EMSGSIZE)
        return true;
    struct request request;
    const char *fault = request_decode(completion->context, completion->len, &request);
    if (!fault)
        fault = enqueue(completion->peer, &request);
    if (fault && ++counts.refused <= MAX_NOTES)
        cli_note("dropped a client for a bad request: %s%s", fault,
                 counts.refused == MAX_NOTES ? " (later ones are only counted)" : "");
    return !fault;
}

static void must(int result)
{
    if (result < 0)
        _exit(cli_error("the server's endpoint has failed: %s", pindown_last_error()));
}

static void post_receive(unsigned char *buffer)
{
    must(pindown_fabric_recv(fabric, PINDOWN_ANY_PEER, buffer, REQUEST_SIZE, -1, buffer));
}

static void handle(const struct pindown_completion *completion)
{
    bool stays = completion->kind != PINDOWN_PEER_LEFT;
    pthread_mutex_lock(&lock);
    if (completion->kind == PINDOWN_OP_RECV) {
        stays = take_request(completion);
    } else if (completion->kind == PINDOWN_PEER_JOINED) {
        stays = add_client(completion->peer);
    } else if (completion->context) {
        struct queue *const queue = completion->context;
        STAILQ_FIRST(&queue->tasks)->job.result = completion->error;
        make_ready(queue);
    }
    if (!stays)
        forget_client(completion->peer);
    pthread_mutex_unlock(&lock);
    if (!stays)
        pindown_fabric_disconnect(fabric, completion->peer);
    if (completion->kind == PINDOWN_OP_RECV)
        post_receive(completion->context);
}

/* Only one thread polls, so that a client's requests are queued in the order sent. */
static void *dispatch(void *unused)
{
    static unsigned char buffers[RECEIVES][REQUEST_SIZE];
    (void)unused;
    for (size_t i = 0; i < RECEIVES; i++)
        post_receive(buffers[i]);
    for (uint64_t next_retry = 0;;) {
        struct pindown_completion completions[RECEIVES];
        const int count = pindown_fabric_poll(fabric, RECEIVES, RETRY_MS, completions);
        must(count);
        for (int i = 0; i < count; i++)
            handle(&completions[i]);
        /*
         * An empty poll means that the endpoint has room again. Nothing signals that buffer memory
         * has been freed, so stalled queues are also retried on a timer.
         */
        if (count == 0 || cli_now_ns() > next_retry) {
            next_retry = cli_now_ns() + RETRY_MS * UINT64_C(1000000);
            pthread_mutex_lock(&lock);
            retry_stalled();
            pthread_mutex_unlock(&lock);
        }
    }
    return NULL;
}

static uint64_t pins_after_trim(void)
{
    struct pindown_stats stats = {.size = sizeof stats};
    pindown_trim(pindown_fabric_cache(fabric));
    must(pindown_stats(pindown_fabric_cache(fabric), &stats));
    return stats.regions;
}

int server_start(const struct settings *settings)
{
    const struct pindown_fabric_options options = {.size = sizeof options,
                                                   .listen = settings->listen,
                                                   .provider = settings->provider,
                                                   .max_peers = MAX_PEERS,
                                                   .peer_timeout_ms =
                                                       (uint32_t)settings->timeout_s * 1000,
                                                   .flags = PINDOWN_FABRIC_PEER_EVENTS};
    if (pindown_fabric_open(&options, &fabric) != 0)
        return cli_error("cannot start the server: %s", pindown_last_error());
    own_pins = pins_after_trim();
    for (uint64_t i = 0; i <= settings->threads; i++) {
        pthread_t thread;
        const int error = pthread_create(&thread, NULL, i ? work : dispatch, NULL);
        if (error)
            return cli_error("cannot start a thread: %s; try fewer --threads", strerror(error));
    }
    return CLI_OK;
}

static uint64_t resident_bytes(void)
{
#ifdef __GLIBC__
    malloc_trim(0); /* memory that free() has kept could hide a leak, or look like one */
#endif
    char text[128] = "";
    FILE *const file = fopen("/proc/self/statm", "re");
    const char *const second = file && fgets(text, sizeof text, file) ? strchr(text, ' ') : NULL;
    if (file)
        fclose(file);
    return second ? strtoull(second, NULL, 10) * (uint64_t)getpagesize() : 0;
}

void server_settle(uint64_t timeout_s, struct server_report *report)
{
    const uint64_t deadline = cli_now_ns() + timeout_s * 1000000000;
    struct pindown_fabric_info info = {.size = sizeof info};
    for (;; usleep(10000)) {
        must(pindown_fabric_describe(fabric, &info));
        pthread_mutex_lock(&lock);
        *report = counts;
        pthread_mutex_unlock(&lock);
        if (info.peers > report->clients)
            report->clients = info.peers;
        if (!report->clients || cli_now_ns() >= deadline)
            break;
    }
    report->address = info.address;
    memcpy(report->provider, info.provider, sizeof report->provider);
    const uint64_t pins = pins_after_trim();
    report->pins_left = pins > own_pins ? pins - own_pins : 0;
    tally_cache(&report->cache, pindown_fabric_cache(fabric));
    report->resident = resident_bytes();
}
