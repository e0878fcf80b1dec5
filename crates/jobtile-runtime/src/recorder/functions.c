/* The MPI functions that are recorded, with the positions of their arguments. Each is defined as both MPI_X and PMPI_X,
 * since Fortran's bindings call one or the other, depending on the library and the module. */

#define WRAP(base, how, ...)                                                                                           \
    int profiled_##base(WORDS) __asm__("PMPI_" #base);                                                                 \
    int profiled_##base(WORDS) {                                                                                       \
        static struct function function = {.name = "MPI_" #base, .record = how, __VA_ARGS__};                          \
        word arguments[1 + MAX_ARGUMENTS] = {0, a, b, c, d, e, f, g, h, i, j, k, l, m};                                \
        return intercept(&function, arguments, __builtin_return_address(0));                                           \
    }                                                                                                                  \
    int plain_##base(WORDS) __asm__("MPI_" #base) __attribute__((alias("PMPI_" #base)));

/* Open MPI 5 has most of MPI 4, but not the large counts. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define SINCE_MPI_4(...) __VA_ARGS__
#else
#define SINCE_MPI_4(...)
#endif
#if MPI_VERSION >= 4
#define COUNTED(base, ...) WRAP(base, __VA_ARGS__) WRAP(base##_c, __VA_ARGS__, .is_large = 1)
#else
#define COUNTED WRAP
#endif
#define DATA(position) .count = position, .type = position + 1
#define POSTED(position) .mode = NONBLOCKING, .request = position

WRAP(Init, initializes)
WRAP(Init_thread, initializes)
WRAP(Abort, aborts)
WRAP(Finalize, finalizes, .event = FINISHED, .detail = AMONG_SOME)

/* Messages. */
#define ENVELOPE .peer = 4, .tag = 5, .handle = 6
#define SENDS(blocking, nonblocking, is_synchronous)                                                                   \
    COUNTED(blocking, blocks, .event = SEND, .detail = is_synchronous, DATA(2), ENVELOPE)                              \
    COUNTED(nonblocking, posts, .event = SEND, .detail = is_synchronous, DATA(2), ENVELOPE, POSTED(7))                 \
    COUNTED(blocking##_init, posts, .event = SEND, .detail = is_synchronous, DATA(2), ENVELOPE, .mode = PERSISTENT, .request = 7)
SENDS(Send, Isend, 0)
SENDS(Bsend, Ibsend, 0)
SENDS(Rsend, Irsend, 0)
SENDS(Ssend, Issend, 1)
COUNTED(Recv, takes, .event = RECEIVE, ENVELOPE, .status = 7)
COUNTED(Irecv, posts, .event = RECEIVE, ENVELOPE, POSTED(7))
COUNTED(Recv_init, posts, .event = RECEIVE, ENVELOPE, .mode = PERSISTENT, .request = 7)
#define EXCHANGE(from) .event = SEND, DATA(2), .peer = 4, .tag = 5, .source = from, .handle = from + 2
COUNTED(Sendrecv, exchanges, EXCHANGE(9), .status = 12)
COUNTED(Sendrecv_replace, exchanges, EXCHANGE(6), .status = 9)
#define PROBE .peer = 1, .tag = 2, .handle = 3
WRAP(Probe, takes, .event = PROBED, PROBE, .status = 4)
WRAP(Iprobe, takes, .event = PROBED, PROBE, .polls = 1, .flag = 4, .status = 5)
WRAP(Mprobe, takes, .event = RECEIVE, .detail = 1, PROBE, .status = 5)
WRAP(Improbe, takes, .event = RECEIVE, .detail = 1, PROBE, .polls = 1, .flag = 4, .status = 6)
COUNTED(Mrecv, blocks, .event = OTHER)
COUNTED(Imrecv, posts, .event = OTHER, POSTED(5))
COUNTED(Buffer_detach, blocks, .event = OTHER)
#define PARTITIONED .peer = 5, .tag = 6, .handle = 7, .mode = PERSISTENT, .request = 9
SINCE_MPI_4(
    COUNTED(Isendrecv, exchanges, EXCHANGE(9), POSTED(12))
    COUNTED(Isendrecv_replace, exchanges, EXCHANGE(6), POSTED(9))
    WRAP(Psend_init, posts, .event = SEND, .partitions = 2, DATA(3), PARTITIONED)
    WRAP(Precv_init, posts, .event = RECEIVE, PARTITIONED)
    WRAP(Pready, readies, .request = 2)
    WRAP(Pready_range, readies, .partitions = 1, .request = 3)
    WRAP(Pready_list, readies, .count = 1, .request = 3)
    WRAP(Parrived, peeks))

/* Requests. */
#define MANY .count = 1, .request = 2
WRAP(Wait, completes, .request = 1, .status = 2)
WRAP(Test, completes, .polls = 1, .request = 1, .flag = 2, .status = 3)
WRAP(Waitall, completes, MANY, .status = 3)
WRAP(Testall, completes, .polls = 1, MANY, .flag = 3, .status = 4)
WRAP(Waitany, completes, MANY, .which = 3, .status = 4)
WRAP(Testany, completes, .polls = 1, MANY, .which = 3, .flag = 4, .status = 5)
WRAP(Waitsome, completes, MANY, .done = 3, .which = 4, .status = 5)
WRAP(Testsome, completes, .polls = 1, MANY, .done = 3, .which = 4, .status = 5)
WRAP(Request_get_status, peeks)
WRAP(Start, starts, .request = 1)
WRAP(Startall, starts, MANY)
WRAP(Request_free, frees_request, .request = 1)
WRAP(Cancel, cancels)

/* Collectives. The communicator is the last argument of the blocking form. */
#define MEETING(flow, last) .event = COLLECTIVE, .detail = flow, .handle = last
#define FORMS(wrap, blocking, nonblocking, flow, last, ...)                                                            \
    wrap(blocking, blocks, MEETING(flow, last), ##__VA_ARGS__)                                                         \
    wrap(nonblocking, posts, MEETING(flow, last), POSTED(last + 1), ##__VA_ARGS__)                                     \
    SINCE_MPI_4(wrap(blocking##_init, posts, MEETING(flow, last), .mode = PERSISTENT, .request = last + 2, ##__VA_ARGS__))
#define MEETS(...) FORMS(COUNTED, __VA_ARGS__)
FORMS(WRAP, Barrier, Ibarrier, AMONG_ALL, 1)
MEETS(Bcast, Ibcast, FROM_ROOT, 5, DATA(2), .peer = 4)
MEETS(Scatter, Iscatter, FROM_ROOT, 8, .buffer = 4, DATA(5), .peer = 7)
MEETS(Scatterv, Iscatterv, FROM_ROOT, 9, .buffer = 5, DATA(6), .peer = 8)
MEETS(Gather, Igather, TO_ROOT, 8, .buffer = 1, DATA(2), .peer = 7)
MEETS(Gatherv, Igatherv, TO_ROOT, 9, .buffer = 1, DATA(2), .peer = 8)
MEETS(Reduce, Ireduce, TO_ROOT, 7, DATA(3), .peer = 6)
MEETS(Allreduce, Iallreduce, AMONG_ALL, 6, DATA(3))
MEETS(Scan, Iscan, AMONG_SOME, 6, DATA(3))
MEETS(Exscan, Iexscan, AMONG_SOME, 6, DATA(3))
MEETS(Reduce_scatter_block, Ireduce_scatter_block, AMONG_ALL, 6, DATA(3))
MEETS(Reduce_scatter, Ireduce_scatter, AMONG_SOME, 6)
#define SPREADS(gather, igather, all, iall, flow)                                                                      \
    MEETS(gather, igather, flow, 7, DATA(5))                                                                           \
    MEETS(all, iall, flow, 7, DATA(5))                                                                                 \
    MEETS(gather##v, igather##v, AMONG_SOME, 8, .buffer = 1, DATA(2))                                                  \
    MEETS(all##v, iall##v, AMONG_SOME, 9)                                                                              \
    MEETS(all##w, iall##w, AMONG_SOME, 9)
SPREADS(Allgather, Iallgather, Alltoall, Ialltoall, AMONG_ALL)
SPREADS(Neighbor_allgather, Ineighbor_allgather, Neighbor_alltoall, Ineighbor_alltoall, AMONG_SOME)

/* Making a communicator is a collective of its parent. */
#define MAKES(base, position) WRAP(base, makes, MEETING(AMONG_SOME, 1), .made = position)
MAKES(Comm_dup, 2)
MAKES(Comm_dup_with_info, 3)
MAKES(Comm_create, 3)
MAKES(Comm_split, 4)
MAKES(Comm_split_type, 5)
MAKES(Cart_create, 6)
MAKES(Cart_sub, 3)
MAKES(Intercomm_create, 6)
MAKES(Intercomm_merge, 3)
MAKES(Graph_create, 6)
MAKES(Dist_graph_create, 9)
MAKES(Dist_graph_create_adjacent, 10)
WRAP(Comm_create_group, makes, .event = OTHER, .made = 4)
WRAP(Comm_idup, makes, MEETING(AMONG_SOME, 1), .made = 2, POSTED(3))
SINCE_MPI_4(
    WRAP(Comm_idup_with_info, makes, MEETING(AMONG_SOME, 1), .made = 3, POSTED(4))
    WRAP(Comm_create_from_group, makes, .event = OTHER, .made = 5)
    WRAP(Intercomm_create_from_groups, makes, .event = OTHER, .made = 8))
WRAP(Comm_spawn, connects, MEETING(AMONG_SOME, 6), .made = 7)
WRAP(Comm_spawn_multiple, connects, MEETING(AMONG_SOME, 7), .made = 8)
WRAP(Comm_accept, connects, MEETING(AMONG_SOME, 4), .made = 5)
WRAP(Comm_connect, connects, MEETING(AMONG_SOME, 4), .made = 5)
WRAP(Comm_free, frees, .event = OTHER)
WRAP(Comm_disconnect, frees, .event = OTHER)

/* One-sided communication. */
#define MAKES_WINDOW(parent, position) makes, MEETING(AMONG_SOME, parent), .makes = ON_WINDOW, .made = position
COUNTED(Win_create, MAKES_WINDOW(5, 6))
COUNTED(Win_allocate, MAKES_WINDOW(4, 6))
COUNTED(Win_allocate_shared, MAKES_WINDOW(4, 6))
WRAP(Win_create_dynamic, MAKES_WINDOW(2, 3))
WRAP(Win_free, frees, MEETING(AMONG_SOME, 0), .on = ON_WINDOW)
WRAP(Win_fence, blocks, MEETING(AMONG_SOME, 2), .on = ON_WINDOW)
#define WINDOW(position) .on = ON_WINDOW, .handle = position
WRAP(Win_start, opens_epoch, .event = SEND, WINDOW(3))
WRAP(Win_post, opens_epoch, .event = RECEIVE, WINDOW(3))
WRAP(Win_complete, closes_epoch, .event = SEND, WINDOW(1))
WRAP(Win_wait, closes_epoch, .event = RECEIVE, WINDOW(1))
WRAP(Win_test, closes_epoch, .event = RECEIVE, .detail = 1, WINDOW(1), .polls = 1, .flag = 2)
#define ACCESS(target, window) .event = OTHER, .peer = target, WINDOW(window)
#define MOVES(blocking, nonblocking, target, window)                                                                   \
    COUNTED(blocking, blocks, ACCESS(target, window), DATA(target + 2))                                                \
    COUNTED(nonblocking, posts, ACCESS(target, window), DATA(target + 2), POSTED(window + 1))
MOVES(Put, Rput, 4, 8)
MOVES(Get, Rget, 4, 8)
MOVES(Accumulate, Raccumulate, 4, 9)
MOVES(Get_accumulate, Rget_accumulate, 7, 12)
WRAP(Fetch_and_op, blocks, ACCESS(4, 7))
WRAP(Compare_and_swap, blocks, ACCESS(5, 7))
WRAP(Win_lock, blocks, ACCESS(2, 4))
WRAP(Win_unlock, blocks, ACCESS(1, 2))
WRAP(Win_flush, blocks, ACCESS(1, 2))
WRAP(Win_flush_local, blocks, ACCESS(1, 2))
WRAP(Win_lock_all, blocks, ACCESS(0, 2))
WRAP(Win_unlock_all, blocks, ACCESS(0, 1))
WRAP(Win_flush_all, blocks, ACCESS(0, 1))
WRAP(Win_flush_local_all, blocks, ACCESS(0, 1))
WRAP(Win_sync, blocks, ACCESS(0, 1))

/* Files. */
#define TOGETHER MEETING(AMONG_SOME, 1), .on = ON_FILE
WRAP(File_open, makes, MEETING(AMONG_SOME, 1), .makes = ON_FILE, .made = 5)
WRAP(File_close, frees, MEETING(AMONG_SOME, 0), .on = ON_FILE)
WRAP(File_delete, blocks, .event = OTHER)
WRAP(File_set_view, blocks, TOGETHER)
WRAP(File_set_size, blocks, TOGETHER)
WRAP(File_set_info, blocks, TOGETHER)
WRAP(File_set_atomicity, blocks, TOGETHER)
WRAP(File_preallocate, blocks, TOGETHER)
WRAP(File_seek_shared, blocks, TOGETHER)
WRAP(File_sync, blocks, TOGETHER)
#define TRANSFERS(blocking, nonblocking, count, ...)                                                                   \
    COUNTED(File_##blocking, blocks, DATA(count), __VA_ARGS__)                                                         \
    COUNTED(File_##nonblocking, posts, DATA(count), POSTED(count + 2), __VA_ARGS__)
#define SPLIT(base, count)                                                                                             \
    COUNTED(File_##base##_begin, blocks, DATA(count), TOGETHER)                                                        \
    WRAP(File_##base##_end, blocks, TOGETHER)
#define ALL_WAYS_TO(verb)                                                                                              \
    TRANSFERS(verb, i##verb, 3, .event = OTHER)                                                                        \
    TRANSFERS(verb##_at, i##verb##_at, 4, .event = OTHER)                                                              \
    TRANSFERS(verb##_shared, i##verb##_shared, 3, .event = OTHER)                                                      \
    TRANSFERS(verb##_all, i##verb##_all, 3, TOGETHER)                                                                  \
    TRANSFERS(verb##_at_all, i##verb##_at_all, 4, TOGETHER)                                                            \
    COUNTED(File_##verb##_ordered, blocks, DATA(3), TOGETHER)                                                          \
    SPLIT(verb##_all, 3)                                                                                               \
    SPLIT(verb##_at_all, 4)                                                                                            \
    SPLIT(verb##_ordered, 3)
ALL_WAYS_TO(read)
ALL_WAYS_TO(write)
