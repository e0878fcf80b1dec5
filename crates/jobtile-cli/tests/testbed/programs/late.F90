! A ring of 6 steps in which rank 2 is late by the seconds in the argument,
! through the binding that -DBINDING=77, 90 or 2008 chooses.
program late
#if BINDING == 2008
  use mpi_f08
  type(MPI_Request) :: requests(2)
#elif BINDING == 90
  use mpi
  integer :: requests(2)
#else
  include 'mpif.h'
  integer :: requests(2)
#endif
  integer :: rank, ranks, step, error, in(1), out(1), seconds
  character(8) :: argument
  interface
    subroutine usleep(microseconds) bind(c)
      integer, value :: microseconds
    end subroutine
  end interface
  call get_command_argument(1, argument)
  read (argument, *) seconds
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  do step = 1, 6
    call usleep(30000)
    if (rank == 2 .and. step == 2) call sleep(seconds)
    call MPI_Irecv(in, 1, MPI_INTEGER, MPI_ANY_SOURCE, step, MPI_COMM_WORLD, requests(1), error)
    call MPI_Isend(out, 1, MPI_INTEGER, mod(rank + 1, ranks), step, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  end do
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
end program
