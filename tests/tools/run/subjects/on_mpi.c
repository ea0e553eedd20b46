/* SPDX-License-Identifier: MIT */
/* Two ranks swap buffers that are allocated and freed each time, and check every byte. */
#include "subject.h"

#include <malloc.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 256 << 10, ROUNDS = 8 };

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    mallopt(M_MMAP_THRESHOLD, SIZE / 2);
    for (int round = 0; round < ROUNDS; round++) {
        char *const out = malloc(SIZE), *const in = malloc(SIZE);
        REQUIRE(out && in);
        memset(out, 2 * round + rank + 1, SIZE);
        MPI_Sendrecv(out, SIZE, MPI_CHAR, !rank, 0, in, SIZE, MPI_CHAR, !rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (size_t i = 0; i < SIZE; i++)
            REQUIRE(in[i] == 2 * round + !rank + 1);
        free(out);
        free(in);
    }
    subject_saw(true);
    return MPI_Finalize();
}
