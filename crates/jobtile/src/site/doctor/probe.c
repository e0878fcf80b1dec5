/* Joins the MPI world, and prints its place there with its host and the CPUs that it may use. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char line[1 << 17];
    static cpu_set_t mask[16];
    static char host[256];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (sched_getaffinity(0, sizeof mask, mask) != 0) return 1;
    gethostname(host, sizeof host - 1);
    int length = sprintf(line, "probe %d %d %s ", rank, size, host);
    for (int cpu = 0; cpu < 16 * CPU_SETSIZE; cpu++)
        if (CPU_ISSET_S(cpu, sizeof mask, mask)) length += sprintf(line + length, "%d,", cpu);
    puts(line);
    fflush(stdout);
    return MPI_Finalize();
}
