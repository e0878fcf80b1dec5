/* The MPI calls. Each is defined as both MPI_X and PMPI_X, since Fortran's bindings call one or the other, depending on
 * the library and the module. Only the outermost is recorded, so none counts twice. */

static __thread int is_inside __attribute__((tls_model("initial-exec")));

#define WRAP(name, parameters, arguments, ...)                                                                         \
    int PMPI_##name parameters {                                                                                       \
        static __typeof__(PMPI_##name) *real;                                                                          \
        if (!real) real = (__typeof__(real))dlsym(RTLD_NEXT, "PMPI_" #name);                                           \
        if (is_inside || !IS_WANTED) return real arguments;                                                            \
        int result;                                                                                                    \
        is_inside = 1;                                                                                                 \
        __VA_ARGS__;                                                                                                   \
        is_inside = 0;                                                                                                 \
        return result;                                                                                                 \
    }                                                                                                                  \
    extern __typeof__(PMPI_##name) MPI_##name __attribute__((alias("PMPI_" #name)));
#define LIST(...) __VA_ARGS__
#define HANDLE(request) ((uint64_t)(uintptr_t)(request))

static void begin(void) {
    int rank, size, level;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    PMPI_Query_thread(&level);
    open_log(rank, size, level == MPI_THREAD_MULTIPLE);
}

#define IS_WANTED 1
WRAP(Init, (int *count, char ***words), (count, words), if (!(result = real(count, words))) begin())
WRAP(Init_thread, (int *count, char ***words, int level, int *given), (count, words, level, given),
     if (!(result = real(count, words, level, given))) begin())
#undef IS_WANTED
#define IS_WANTED out.is_on

static inline struct record about(int event, int detail, MPI_Comm comm, int peer, int tag) {
    return (struct record){.event = (uint8_t)event, .detail = (uint8_t)detail, .communicator = number_of(comm),
                           .peer = peer >= 0 ? peer : peer == MPI_ANY_SOURCE ? ANY : NOBODY,
                           .tag = tag == MPI_ANY_TAG ? ANY : tag};
}

static inline struct record sized(struct record record, int count, MPI_Datatype type) {
    int size = 0;
    if (count > 0 && type != MPI_DATATYPE_NULL) PMPI_Type_size(type, &size);
    record.bytes = size > 0 ? (uint64_t)count * (uint64_t)size : 0;
    return record;
}

/* The header shows where a rank is, in case it never gets out. */
static inline void enter(struct record *record) {
    record->start = now();
    store(&out.header->current, record);
}

static inline void leave(struct record *record, int result) {
    record->end = now();
    out.header->current.event = 0;
    if (result != MPI_SUCCESS) return;
    lock();
    if (record->event == PROBED || (record->event == RECEIVE && record->detail)) note_poll(0, record->start, 0);
    append(record);
    unlock();
}

/* A wildcard's source and tag are known only now. */
static inline void take_envelope(struct record *record, const MPI_Status *status) {
    record->peer = status->MPI_SOURCE >= 0 ? status->MPI_SOURCE : NOBODY;
    record->tag = status->MPI_TAG;
}

#define NEED_STATUS MPI_Status own; if (status == MPI_STATUS_IGNORE) status = &own
#define BLOCKS(name, parameters, arguments, what)                                                                      \
    WRAP(name, parameters, arguments, struct record r = what; enter(&r); result = real arguments; leave(&r, result))
#define POSTS(name, how, parameters, arguments, what)                                                                  \
    WRAP(name, (LIST parameters, MPI_Request *request), (LIST arguments, request), struct record r = what;            \
         r.mode = how; r.start = now(); result = real(LIST arguments, request);                                        \
         if (!result) r.request = HANDLE(*request); leave(&r, result))
#define TAKES(name, parameters, arguments, what)                                                                       \
    WRAP(name, (LIST parameters, MPI_Status *status), (LIST arguments, status), NEED_STATUS; struct record r = what;   \
         enter(&r); result = real(LIST arguments, status); take_envelope(&r, status); leave(&r, result))

#define MESSAGE(buffer_type) (buffer_type *buffer, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm)
#define ENVELOPE (buffer, count, type, peer, tag, comm)
#define SENDING(is_synchronous) sized(about(SEND, is_synchronous, comm, peer, tag), count, type)
#define SENDS(name, nonblocking, is_synchronous)                                                                       \
    BLOCKS(name, MESSAGE(const void), ENVELOPE, SENDING(is_synchronous))                                               \
    POSTS(nonblocking, NONBLOCKING, MESSAGE(const void), ENVELOPE, SENDING(is_synchronous))                            \
    POSTS(name##_init, PERSISTENT, MESSAGE(const void), ENVELOPE, SENDING(is_synchronous))
SENDS(Send, Isend, 0)
SENDS(Bsend, Ibsend, 0)
SENDS(Rsend, Irsend, 0)
SENDS(Ssend, Issend, 1)
TAKES(Recv, MESSAGE(void), ENVELOPE, about(RECEIVE, 0, comm, peer, tag))
POSTS(Irecv, NONBLOCKING, MESSAGE(void), ENVELOPE, about(RECEIVE, 0, comm, peer, tag))
POSTS(Recv_init, PERSISTENT, MESSAGE(void), ENVELOPE, about(RECEIVE, 0, comm, peer, tag))

static void leave_exchange(struct record *send, struct record *receive, const MPI_Status *status, int result) {
    take_envelope(receive, status);
    send->start = receive->start;
    send->end = receive->end = now();
    receive->is_joined = 1;
    out.header->current.event = 0;
    if (result != MPI_SUCCESS) return;
    lock();
    append(send);
    append(receive);
    unlock();
}

#define EXCHANGES(name, parameters, arguments)                                                                         \
    WRAP(name, (LIST parameters, int from, int from_tag, MPI_Comm comm, MPI_Status *status),                           \
         (LIST arguments, from, from_tag, comm, status), NEED_STATUS; struct record send = SENDING(0);                 \
         struct record receive = about(RECEIVE, 0, comm, from, from_tag); enter(&receive);                             \
         result = real(LIST arguments, from, from_tag, comm, status); leave_exchange(&send, &receive, status, result))
EXCHANGES(Sendrecv, (const void *buffer, int count, MPI_Datatype type, int peer, int tag, void *into, int room,
                     MPI_Datatype into_type), (buffer, count, type, peer, tag, into, room, into_type))
EXCHANGES(Sendrecv_replace, (void *buffer, int count, MPI_Datatype type, int peer, int tag), (buffer, count, type, peer, tag))

static inline void polled(int kind, int64_t start) {
    int64_t end = now();
    lock();
    note_poll(kind, start, end);
    unlock();
}

/* A matched probe takes its message, so it is the receive. */
#define POLLS(name, parameters, arguments, what)                                                                       \
    WRAP(name, (LIST parameters, MPI_Status *status), (LIST arguments, status), NEED_STATUS; struct record r = what;   \
         r.start = now(); result = real(LIST arguments, status);                                                       \
         if (!result && *found) take_envelope(&r, status), leave(&r, result); else polled(PROBES, r.start))
#define PROBE int peer, int tag, MPI_Comm comm
TAKES(Probe, (PROBE), (peer, tag, comm), about(PROBED, 0, comm, peer, tag))
TAKES(Mprobe, (PROBE, MPI_Message *message), (peer, tag, comm, message), about(RECEIVE, 1, comm, peer, tag))
POLLS(Iprobe, (PROBE, int *found), (peer, tag, comm, found), about(PROBED, 0, comm, peer, tag))
POLLS(Improbe, (PROBE, int *found, MPI_Message *message), (peer, tag, comm, found, message), about(RECEIVE, 1, comm, peer, tag))

/* The call clears the handles, and the caller may want no statuses. */
static __thread struct batch {
    int room;
    MPI_Request *requests;
    MPI_Status *statuses;
} batch __attribute__((tls_model("initial-exec")));
static int has_cancelled;

static inline int keep(int count, const MPI_Request *requests) {
    if (count > batch.room) {
        free(batch.requests);
        free(batch.statuses);
        batch = (struct batch){count, malloc((size_t)count * sizeof *requests), malloc((size_t)count * sizeof(MPI_Status))};
        if (!batch.requests || !batch.statuses) return give_up("get memory"), 0;
    }
    for (int i = 0; i < count; i++) batch.requests[i] = requests[i];
    return 1;
}

/* `which` lists those that were completed, unless all were. */
static inline void note_batch(struct record *record, int count, const int *which, const MPI_Status *statuses) {
    record->end = now();
    lock();
    for (int i = 0, is_cancelled = 0; i < count; i++) {
        MPI_Request request = batch.requests[which ? which[i] : i];
        if (request == MPI_REQUEST_NULL) continue;
        if (!record->is_joined) note_poll(0, record->start, 0);
        if (has_cancelled && record->event == COMPLETED) PMPI_Test_cancelled(&statuses[i], &is_cancelled);
        if (statuses) take_envelope(record, &statuses[i]);
        record->detail = is_cancelled != 0;
        record->request = HANDLE(request);
        append(record);
        record->is_joined = 1;
    }
    unlock();
}

/* `done` is how many were completed, and is negative or 0 for none. */
#define COMPLETES(name, waits, parameters, arguments, count, ignored, done, which)                                     \
    WRAP(name, (LIST parameters, MPI_Status *statuses), (LIST arguments, statuses), struct record r = {.event = COMPLETED}; \
         if (!keep(count, requests)) return is_inside = 0, real(LIST arguments, statuses);                             \
         if (statuses == ignored && count > 0) statuses = batch.statuses;                                              \
         if (waits) enter(&r); else r.start = now();                                                                   \
         result = real(LIST arguments, statuses); out.header->current.event = 0;                                       \
         if (!result && (done) > 0) note_batch(&r, done, which, statuses); else if (!waits) polled(TESTS, r.start))
#define MANY int count, MPI_Request *requests
COMPLETES(Wait, 1, (MPI_Request *requests), (requests), 1, MPI_STATUS_IGNORE, 1, NULL)
COMPLETES(Test, 0, (MPI_Request *requests, int *flag), (requests, flag), 1, MPI_STATUS_IGNORE, *flag != 0, NULL)
COMPLETES(Waitall, 1, (MANY), (count, requests), count, MPI_STATUSES_IGNORE, count, NULL)
COMPLETES(Testall, 0, (MANY, int *flag), (count, requests, flag), count, MPI_STATUSES_IGNORE, *flag ? count : 0, NULL)
COMPLETES(Waitany, 1, (MANY, int *one), (count, requests, one), count, MPI_STATUS_IGNORE, *one >= 0, one)
COMPLETES(Testany, 0, (MANY, int *one, int *flag), (count, requests, one, flag), count, MPI_STATUS_IGNORE, *flag && *one >= 0, one)
COMPLETES(Waitsome, 1, (MANY, int *done, int *some), (count, requests, done, some), count, MPI_STATUSES_IGNORE, *done, some)
COMPLETES(Testsome, 0, (MANY, int *done, int *some), (count, requests, done, some), count, MPI_STATUSES_IGNORE, *done, some)

#define HANDLES(name, kind, parameters, arguments, count)                                                              \
    WRAP(name, parameters, arguments, struct record r = {.event = kind, .start = now()};                               \
         int is_kept = keep(count, requests); result = real arguments;                                                 \
         if (is_kept && !result) note_batch(&r, count, NULL, NULL))
HANDLES(Start, STARTED, (MPI_Request *requests), (requests), 1)
HANDLES(Startall, STARTED, (MANY), (count, requests), count)
HANDLES(Request_free, FREED, (MPI_Request *requests), (requests), 1)
WRAP(Cancel, (MPI_Request *request), (request), has_cancelled = 1; result = real(request))

#define MEETS(name, nonblocking, kind, root, count, type, parameters, arguments)                                       \
    BLOCKS(name, (LIST parameters, MPI_Comm comm), (LIST arguments, comm), MEETING(kind, root, count, type))           \
    POSTS(nonblocking, NONBLOCKING, (LIST parameters, MPI_Comm comm), (LIST arguments, comm), MEETING(kind, root, count, type))
/* The tag tells the functions apart. */
#define MEETING(kind, root, count, type) sized(about(COLLECTIVE, kind, comm, root, __COUNTER__ + 1), count, type)
#define NO_ROOT MPI_PROC_NULL
#define GIVES const void *from, int n, MPI_Datatype t
#define GETS void *into, int m, MPI_Datatype u
#define GIVES_EACH const void *from, const int ns[], const int at[], MPI_Datatype t
#define GETS_EACH void *into, const int ms[], const int to[], MPI_Datatype u
#define REDUCES const void *from, void *into, int n, MPI_Datatype t, MPI_Op op
/* In place, the count and the type that go with the buffer mean nothing. */
#define GIVEN (from == MPI_IN_PLACE || root < 0 ? 0 : n)
#define GOT (into == MPI_IN_PLACE || root < 0 ? 0 : m)
BLOCKS(Barrier, (MPI_Comm comm), (comm), about(COLLECTIVE, AMONG_ALL, comm, NO_ROOT, 0))
POSTS(Ibarrier, NONBLOCKING, (MPI_Comm comm), (comm), about(COLLECTIVE, AMONG_ALL, comm, NO_ROOT, 0))
MEETS(Bcast, Ibcast, FROM_ROOT, root, n, t, (void *from, int n, MPI_Datatype t, int root), (from, n, t, root))
MEETS(Scatter, Iscatter, FROM_ROOT, root, GOT, u, (GIVES, GETS, int root), (from, n, t, into, m, u, root))
MEETS(Scatterv, Iscatterv, FROM_ROOT, root, GOT, u, (GIVES_EACH, GETS, int root), (from, ns, at, t, into, m, u, root))
MEETS(Gather, Igather, TO_ROOT, root, GIVEN, t, (GIVES, GETS, int root), (from, n, t, into, m, u, root))
MEETS(Gatherv, Igatherv, TO_ROOT, root, GIVEN, t, (GIVES, GETS_EACH, int root), (from, n, t, into, ms, to, u, root))
MEETS(Reduce, Ireduce, TO_ROOT, root, n, t, (REDUCES, int root), (from, into, n, t, op, root))
MEETS(Allreduce, Iallreduce, AMONG_ALL, NO_ROOT, n, t, (REDUCES), (from, into, n, t, op))
MEETS(Scan, Iscan, AMONG_SOME, NO_ROOT, n, t, (REDUCES), (from, into, n, t, op))
MEETS(Exscan, Iexscan, AMONG_SOME, NO_ROOT, n, t, (REDUCES), (from, into, n, t, op))
MEETS(Reduce_scatter_block, Ireduce_scatter_block, AMONG_ALL, NO_ROOT, n, t, (REDUCES), (from, into, n, t, op))
MEETS(Reduce_scatter, Ireduce_scatter, AMONG_SOME, NO_ROOT, ns[0], t,
      (const void *from, void *into, const int ns[], MPI_Datatype t, MPI_Op op), (from, into, ns, t, op))
/* With no data, a library need not wait for anyone. */
#define SPREADS(gather, igather, all, iall, kind, offset_type)                                                         \
    MEETS(gather, igather, m ? kind : AMONG_SOME, NO_ROOT, m, u, (GIVES, GETS), (from, n, t, into, m, u))              \
    MEETS(all, iall, m ? kind : AMONG_SOME, NO_ROOT, m, u, (GIVES, GETS), (from, n, t, into, m, u))                    \
    MEETS(gather##v, igather##v, AMONG_SOME, NO_ROOT, 0, u, (GIVES, GETS_EACH), (from, n, t, into, ms, to, u))         \
    MEETS(all##v, iall##v, AMONG_SOME, NO_ROOT, 0, u, (GIVES_EACH, GETS_EACH), (from, ns, at, t, into, ms, to, u))     \
    MEETS(all##w, iall##w, AMONG_SOME, NO_ROOT, 0, MPI_BYTE,                                                           \
          (const void *from, const int ns[], const offset_type at[], const MPI_Datatype ts[], void *into,              \
           const int ms[], const offset_type to[], const MPI_Datatype us[]), (from, ns, at, ts, into, ms, to, us))
SPREADS(Allgather, Iallgather, Alltoall, Ialltoall, AMONG_ALL, int)
SPREADS(Neighbor_allgather, Ineighbor_allgather, Neighbor_alltoall, Ineighbor_alltoall, AMONG_SOME, MPI_Aint)

/* Making a communicator is a collective of its parent. */
#define MAKES(name, parameters, arguments)                                                                             \
    WRAP(name, (MPI_Comm comm, LIST parameters MPI_Comm *made), (comm, LIST arguments made),                           \
         struct record r = about(COLLECTIVE, AMONG_SOME, comm, NO_ROOT, 0); enter(&r);                                 \
         result = real(comm, LIST arguments made); leave(&r, result); if (!result) note_new(*made, *made))
MAKES(Comm_dup, (), ())
MAKES(Comm_dup_with_info, (MPI_Info info,), (info,))
MAKES(Comm_create, (MPI_Group group,), (group,))
MAKES(Comm_split, (int colour, int key,), (colour, key,))
MAKES(Comm_split_type, (int kind, int key, MPI_Info info,), (kind, key, info,))
MAKES(Cart_create, (int n, const int sides[], const int wraps[], int reorder,), (n, sides, wraps, reorder,))
MAKES(Cart_sub, (const int kept[],), (kept,))
MAKES(Intercomm_create, (int leader, MPI_Comm peers, int other, int tag,), (leader, peers, other, tag,))
MAKES(Intercomm_merge, (int high,), (high,))
MAKES(Graph_create, (int n, const int ends[], const int edges[], int reorder,), (n, ends, edges, reorder,))
MAKES(Dist_graph_create, (int n, const int from[], const int ns[], const int to[], const int weights[], MPI_Info info, int reorder,),
      (n, from, ns, to, weights, info, reorder,))
MAKES(Dist_graph_create_adjacent, (int n, const int from[], const int ws[], int m, const int to[], const int vs[], MPI_Info info, int reorder,),
      (n, from, ws, m, to, vs, info, reorder,))
WRAP(Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made), (comm, group, tag, made),
     if (!(result = real(comm, group, tag, made))) note_new(*made, *made))
WRAP(Comm_idup, (MPI_Comm comm, MPI_Comm *made, MPI_Request *request), (comm, made, request),
     if (!(result = real(comm, made, request))) note_new(*made, comm))
WRAP(Comm_free, (MPI_Comm *comm), (comm), forget(*comm); result = real(comm))
WRAP(Comm_disconnect, (MPI_Comm *comm), (comm), forget(*comm); result = real(comm))

WRAP(Finalize, (void), (), struct record r = about(FINISHED, AMONG_SOME, MPI_COMM_WORLD, NO_ROOT, 0); enter(&r);
     result = real(); leave(&r, MPI_SUCCESS); close_log())
