/* usage: long STEPS SLOW_US STALL_MS [END]. A ring of quick steps, each with a sum, that soon fills a small recording.
 * Rank 1 takes SLOW_US longer in each, and stalls once after a tenth of them. END is how rank 1 spoils the end: `tag`
 * waits for a message with the wrong tag, `sleep` never comes, `crash` dies, and `vanish` is killed. */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void work(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) {}
}

int main(int count, char **words) {
    int steps = atoi(words[1]), rank, size, in, out = 0;
    const char *end = count > 4 ? words[4] : "";
    MPI_Comm ring;
    MPI_Request requests[2];
    MPI_Init(&count, &words);
    MPI_Comm_dup(MPI_COMM_WORLD, &ring);
    MPI_Comm_rank(ring, &rank);
    MPI_Comm_size(ring, &size);
    for (int step = 0; step < steps; step++) {
        MPI_Irecv(&in, 1, MPI_INT, (rank + size - 1) % size, step % 100, ring, &requests[0]);
        work(1e-6 * (10 + (rank == 1 ? atoi(words[2]) : 0)));
        if (rank == 1 && step == steps / 10) usleep(1000 * atoi(words[3]));
        MPI_Isend(&out, 1, MPI_INT, (rank + 1) % size, step % 100, ring, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); /* the ring */
        MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, ring);
    }
    if (!strcmp(end, "tag") && rank == 0) MPI_Send(&out, 1, MPI_INT, 1, 7, ring);
    if (!strcmp(end, "tag") && rank == 1) MPI_Recv(&in, 1, MPI_INT, 0, 8, ring, MPI_STATUS_IGNORE); /* the wrong tag */
    if (!strcmp(end, "sleep") && rank == 1) sleep(10000);
    if (!strcmp(end, "crash") && rank == 1) raise(SIGSEGV);
    if (!strcmp(end, "vanish") && rank == 1) raise(SIGKILL);
    MPI_Barrier(ring);
    return MPI_Finalize();
}
