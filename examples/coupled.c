/* A stand-in for a coupled model. usage: coupled STEPS PARALLEL_MS [SERIAL_MS]
 *
 * In each step a component needs SERIAL_MS, and PARALLEL_MS divided between its ranks. Then all exchange a field. It
 * sleeps where a model would compute, so its best split is known, and is the same on a busy machine. */
#include <mpi.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int steps = atoi(argv[1]), parallel = atoi(argv[2]), serial = argc > 3 ? atoi(argv[3]) : 0;
    int ranks;
    MPI_Comm component;
    MPI_Comm_split(MPI_COMM_WORLD, parallel, 0, &component);
    MPI_Comm_size(component, &ranks);

    for (int step = 0; step < steps; step++) {
        double field = step;
        usleep(1000 * serial + 1000 * parallel / ranks);
        MPI_Allreduce(MPI_IN_PLACE, &field, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
