/* usage: late WAY LATE_RANK MS. Ranks pass messages in one of several ways, and each step of LATE_RANK takes MS longer.
 * With -1 for LATE_RANK, that holds for every rank with this command line. It compiles as C++ too. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size, next, before, in, out;

static void *in_thread(void *tag) {
    int own;
    MPI_Sendrecv(&out, 1, MPI_INT, next, (int)(long)tag, &own, 1, MPI_INT, before, (int)(long)tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

int main(int count, char **words) {
    const char *way = words[1];
    MPI_Comm world = MPI_COMM_WORLD, half, turned;
    MPI_Request requests[3], persistent[2];
    MPI_Status status, statuses[2];
    MPI_Message message;
    pthread_t thread;
    int level, flag, which;
    MPI_Init_thread(&count, &words, strcmp(way, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    next = (rank + 1) % size, before = (rank + size - 1) % size;
    MPI_Comm_split(world, rank % 2, -rank, &half);
    MPI_Comm_split(world, 0, -rank, &turned);
    MPI_Send_init(&out, 1, MPI_INT, next, 0, world, &persistent[0]);
    MPI_Recv_init(&in, 1, MPI_INT, before, 0, world, &persistent[1]);
    for (int step = 0; step < 6; step++) {
        usleep(1000 * (2 + (atoi(words[2]) == rank || atoi(words[2]) < 0 ? atoi(words[3]) : 0)));
        if (!strcmp(way, "wildcards")) {
            MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, turned, &requests[0]);
            MPI_Isend(&out, 1, MPI_INT, size - 1 - next, step, turned, &requests[1]);
            MPI_Isend(&out, 1, MPI_INT, MPI_PROC_NULL, step, turned, &requests[2]);
            for (int left = 3; left > 0; left--) MPI_Waitany(3, requests, &which, MPI_STATUS_IGNORE);
        } else if (!strcmp(way, "probes")) {
            MPI_Irecv(&in, 1, MPI_INT, before, 99, world, &requests[0]);
            MPI_Cancel(&requests[0]);
            MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
            MPI_Send(&out, 1, MPI_INT, next, 0, world);
            for (flag = 0; !flag && step % 2; usleep(100)) MPI_Iprobe(MPI_ANY_SOURCE, 0, world, &flag, &status);
            MPI_Mprobe(before, 0, world, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(&in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        } else if (!strcmp(way, "persistent")) {
            MPI_Startall(2, persistent);
            do MPI_Testall(2, persistent, &flag, statuses);
            while (!flag);
        } else if (!strcmp(way, "threads")) {
            pthread_create(&thread, NULL, in_thread, (void *)1);
            in_thread(NULL);
            pthread_join(thread, NULL);
        } else if (!strcmp(way, "halves")) {
            MPI_Allreduce(MPI_IN_PLACE, &in, 1, MPI_INT, MPI_MAX, half);
            MPI_Sendrecv_replace(&in, 1, MPI_INT, rank ^ 1, 0, rank ^ 1, 0, world, MPI_STATUS_IGNORE);
        } else if (!strcmp(way, "deadlock")) {
            MPI_Ssend(&out, 1, MPI_INT, next, 0, world);
        } else if (rank > 0) { /* flood */
            MPI_Send(&out, 1, MPI_INT, 0, 0, world);
        } else {
            for (int peer = 1; peer < size; peer++) MPI_Recv(&in, 1, MPI_INT, peer, 0, world, &status);
        }
    }
    MPI_Request_free(&persistent[0]);
    MPI_Request_free(&persistent[1]);
    MPI_Comm_free(&half);
    return MPI_Finalize();
}
