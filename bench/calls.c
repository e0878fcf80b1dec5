/* Prints the nanoseconds that one MPI call takes, for a rank that sends to itself. */
#include <mpi.h>
#include <stdio.h>

int main(int count, char **words) {
    enum { ROUNDS = 1000000 };
    int in, out = 0;
    MPI_Request request;
    MPI_Init(&count, &words);
    double start = MPI_Wtime();
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Irecv(&in, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Send(&out, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    printf("%.1f\n", (MPI_Wtime() - start) * 1e9 / (3.0 * ROUNDS));
    return MPI_Finalize();
}
