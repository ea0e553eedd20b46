/* SPDX-License-Identifier: MIT */
/*
 * With CPUs to spare the poller never rests, so the network and the local file are served at once.
 * With one or two, handing each chunk from thread to thread costs more than that gains.
 */
#include "poller.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

enum { FEW_CPUS = 2, PATIENCE_US = 10000 };

/*
 * Each side stores its flag before it loads the other's, so one of them sees the change:
 *
 *   here                 poller_relieve()
 *   active = true        away = false
 *   load away            load active, and wake the poll if it is set
 */
static void *keep_polling(void *argument)
{
    struct poller *const poller = argument;
    struct pindown_completion unused;
    while (!atomic_load(&poller->closing)) {
        atomic_store(&poller->away, true);
        if (poller->yields)
            usleep(PATIENCE_US);
        atomic_store(&poller->active, true);
        while (atomic_load(&poller->away) && !atomic_load(&poller->closing))
            if (pindown_fabric_poll(poller->fabric, 1, -1, &unused) < 0)
                return NULL;
        atomic_store(&poller->active, false);
    }
    return NULL;
}

int poller_start(struct poller *poller, struct pindown_fabric *fabric)
{
    cpu_set_t cpus;
    poller->yields = sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) <= FEW_CPUS;
    poller->fabric = fabric;
    const int error = pthread_create(&poller->thread, NULL, keep_polling, poller);
    if (!error)
        return 0;
    poller->fabric = NULL;
    return pindown_fail(-error, "cannot start a thread: %s", strerror(error));
}

void poller_relieve(struct poller *poller)
{
    if (poller->yields && atomic_exchange(&poller->away, false) && atomic_load(&poller->active))
        pindown_fabric_wake(poller->fabric);
}

void poller_stop(struct poller *poller)
{
    if (!poller->fabric)
        return;
    atomic_store(&poller->closing, true);
    pindown_fabric_wake(poller->fabric);
    pthread_join(poller->thread, NULL);
}
