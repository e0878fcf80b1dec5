/* usage: unseen WAY MS. Rank 1 is MS late in each of 8 steps, and the others wait for it in calls beyond plain messages.
 * The ways from `large` on need MPI 4. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    const char *way = words[1];
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request request;
    MPI_Group all, other;
    MPI_Win window;
    MPI_File file;
    int rank, peer, in, out = 0, *base;
    MPI_Init(&count, &words);
    MPI_Comm_rank(world, &rank);
    peer = 1 - rank;
    MPI_Comm_group(world, &all);
    MPI_Group_incl(all, 1, &peer, &other);
    MPI_Win_allocate(sizeof in, sizeof in, MPI_INFO_NULL, world, &base, &window);
    MPI_File_open(world, "unseen.out", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
#if MPI_VERSION >= 4
    if (!strcmp(way, "persistent")) MPI_Allreduce_init(&out, &in, 1, MPI_INT, MPI_SUM, world, MPI_INFO_NULL, &request);
    if (!strcmp(way, "partitioned") && rank == 1) MPI_Psend_init(&out, 1, 1, MPI_INT, 0, 0, world, MPI_INFO_NULL, &request);
    if (!strcmp(way, "partitioned") && rank == 0) MPI_Precv_init(&in, 1, 1, MPI_INT, 1, 0, world, MPI_INFO_NULL, &request);
#endif
    for (int step = 0; step < 8; step++) {
        usleep(1000 * (rank == 1 ? atoi(words[2]) : 1));
        if (!strcmp(way, "fence")) {
            MPI_Win_fence(0, window);
            MPI_Put(&out, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
            MPI_Win_fence(0, window);
        } else if (!strcmp(way, "epochs")) {
            MPI_Win_post(other, 0, window);
            MPI_Win_start(other, 0, window);
            MPI_Put(&out, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
            MPI_Win_complete(window);
            MPI_Win_wait(window);
        } else if (!strcmp(way, "file")) {
            MPI_File_write_ordered(file, &out, 1, MPI_INT, MPI_STATUS_IGNORE);
#if MPI_VERSION >= 4
        } else if (!strcmp(way, "large")) {
            MPI_Allreduce_c(&out, &in, 1, MPI_INT, MPI_SUM, world);
        } else if (!strcmp(way, "isendrecv")) {
            MPI_Isendrecv(&out, 1, MPI_INT, peer, 0, &in, 1, MPI_INT, peer, 0, world, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else if (!strcmp(way, "persistent") || !strcmp(way, "partitioned")) {
            MPI_Start(&request);
            if (!strcmp(way, "partitioned") && rank == 1) MPI_Pready(0, request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
#endif
        } else {
            MPI_Abort(world, 2);
        }
    }
    MPI_File_close(&file);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
