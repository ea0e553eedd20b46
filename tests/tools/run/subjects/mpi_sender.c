/* SPDX-License-Identifier: MIT */
/* mpi-sender discard|free: the first rank is the sender of sender.h, and the second receives. */
#include "sender.h"

#include <mpi.h>
#include <stdlib.h>

static void send(const char *message)
{
    MPI_Send(message, MESSAGE_SIZE, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
}

static void receive_all(void)
{
    char *const buffer = message_buffer();
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Recv(buffer, MESSAGE_SIZE, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_message(buffer);
    }
    free(buffer);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        send_messages(argv[1], send);
    else
        receive_all();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
