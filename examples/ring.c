/* Each rank works, and then passes a value on to the next. Rank 3 takes three times as long as the others. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, value;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 10; step++) {
        usleep(rank == 3 ? 150000 : 50000);
        MPI_Sendrecv(&step, 1, MPI_INT, (rank + 1) % size, 0, &value, 1, MPI_INT, (rank + size - 1) % size, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    printf("rank %d of %d is done\n", rank, size);
    return MPI_Finalize();
}
