/* How each kind of MPI call is recorded. functions.c says which function is of which kind. */

enum { MAX_ARGUMENTS = 13 };
#define WORDS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j, word k, word l, word m

enum { ON_COMMUNICATOR, ON_WINDOW, ON_FILE };

/* An MPI function. From `count` on, the fields are positions of its arguments, counted from 1; 0 means none. */
struct function {
    const char *name;
    int (*record)(const struct function *, word *arguments, unsigned site);
    uint8_t event, mode, detail, on, makes, is_large, polls;
    uint8_t count, type, buffer, peer, tag, handle, request, status, flag, made, partitions, source, which, done;
    int (*real)(WORDS);
    /* What tells a collective from the others. */
    int32_t id;
};

#define INTEGER(position) ((int)arguments[function->position])
#define POINTER(type, position) ((type *)arguments[function->position])
#define RECORDS(name) static __attribute__((unused)) int name(const struct function *function, word *arguments, unsigned site)

INLINE int call(const struct function *function, const word *a) {
    return function->real(a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13]);
}

INLINE word handle_of(int on, word value) {
    return on == ON_WINDOW ? HANDLE(MPI_Win, value) : on == ON_FILE ? value : HANDLE(MPI_Comm, value);
}

INLINE word handle_at(int on, word pointer) {
    if (!pointer) return 0;
    return on == ON_WINDOW ? (word)*(MPI_Win *)pointer : on == ON_FILE ? *(word *)pointer : (word)*(MPI_Comm *)pointer;
}

INLINE uint32_t number_of(int on, word handle) {
    if (on == ON_COMMUNICATOR && (handle == (word)MPI_COMM_WORLD || handle == (word)MPI_COMM_NULL)) return 0;
    lock();
    struct known *found = *place_of(communicators, handle);
    uint32_t number = found ? found->number : on == ON_COMMUNICATOR ? describe(handle, (MPI_Comm)handle) : UINT32_MAX;
    unlock();
    return number;
}

INLINE int32_t peer_number(int peer) { return peer >= 0 ? peer : peer == MPI_ANY_SOURCE ? ANY : NOBODY; }

INLINE int32_t tag_number(int tag) { return tag == MPI_ANY_TAG ? ANY : tag; }

INLINE int64_t count_of(const struct function *function, const word *arguments) {
    return function->is_large ? (int64_t)arguments[function->count] : INTEGER(count);
}

/* In place, and for a rank that takes no part, the count and the type that go with the buffer mean nothing. */
INLINE uint64_t bytes_of(const struct function *function, const word *arguments) {
    int size = 0;
    if (!function->type || (function->peer && INTEGER(peer) < 0)) return 0;
    if (function->buffer && POINTER(void, buffer) == MPI_IN_PLACE) return 0;
    int64_t count = count_of(function, arguments);
    MPI_Datatype type = (MPI_Datatype)arguments[function->type];
    if (count > 0 && type && type != MPI_DATATYPE_NULL) REAL(Type_size)(type, &size);
    return size > 0 ? (uint64_t)count * (uint64_t)size : 0;
}

INLINE struct record about(const struct function *function, const word *arguments, unsigned site) {
    struct record record = {.event = function->event, .mode = function->mode, .detail = function->detail, .peer = NOBODY,
                            .bytes = bytes_of(function, arguments), .site = site};
    if (function->handle) record.communicator = number_of(function->on, handle_of(function->on, arguments[function->handle]));
    if (function->peer) record.peer = peer_number(INTEGER(peer));
    if (function->tag) record.tag = tag_number(INTEGER(tag));
    if (record.event != COLLECTIVE) return record;
    record.tag = function->id;
    /* With no data, a library need not wait for anyone. */
    if (record.detail == AMONG_ALL && function->type && !record.bytes) record.detail = AMONG_SOME;
    return record;
}

/* The header shows where a rank is, in case it never gets out. */
INLINE void enter(struct record *record) {
    record->start = now();
    store(&out.header->current, record);
}

INLINE void leave(struct record *record, int result) {
    record->end = now();
    lock();
    if (record->event == PROBED || (record->event == RECEIVE && record->detail)) note_poll(0, record->site, record->start, 0);
    if (result == MPI_SUCCESS) append(record);
    count_call(record);
    unlock();
    out.header->current.event = 0;
}

INLINE void polled(int kind, const struct record *record) {
    int64_t end = now();
    lock();
    note_poll(kind, record->site, record->start, end);
    unlock();
}

/* A wildcard's source and tag are known only when the message has come. */
INLINE void take_envelope(struct record *record, const MPI_Status *status) {
    if (record->peer == ANY) record->peer = status->MPI_SOURCE >= 0 ? status->MPI_SOURCE : NOBODY;
    if (record->tag == ANY) record->tag = status->MPI_TAG;
}

INLINE MPI_Status *need_status(const struct function *function, word *arguments, MPI_Status *own) {
    if (POINTER(MPI_Status, status) == MPI_STATUS_IGNORE) arguments[function->status] = (word)own;
    return POINTER(MPI_Status, status);
}

RECORDS(blocks) {
    struct record record = about(function, arguments, site);
    enter(&record);
    int result = call(function, arguments);
    leave(&record, result);
    return result;
}

/* A receive or a probe. A matched probe takes its message, so it is the receive. */
RECORDS(takes) {
    MPI_Status own, *status = need_status(function, arguments, &own);
    struct record record = about(function, arguments, site);
    if (function->polls) record.start = now(); else enter(&record);
    int result = call(function, arguments);
    if (function->polls && (result || !*POINTER(int, flag))) return polled(PROBES, &record), result;
    if (!result) take_envelope(&record, status);
    leave(&record, result);
    return result;
}

INLINE struct known *remember_request(const struct record *record) {
    struct known *known = remember(requests, record->request);
    if (!known) return NULL;
    known->record = (struct record){.event = record->event, .mode = NONBLOCKING, .detail = record->detail,
                                    .communicator = record->communicator, .peer = record->peer, .tag = record->tag,
                                    .request = record->request, .bytes = record->bytes};
    known->is_persistent = record->mode == PERSISTENT;
    known->is_active = !known->is_persistent;
    return known;
}

RECORDS(posts) {
    struct record record = about(function, arguments, site);
    record.start = now();
    int result = call(function, arguments);
    if (result) return result;
    record.request = (word)*POINTER(MPI_Request, request);
    if (record.mode == PERSISTENT || (record.event == RECEIVE && record.peer != NOBODY)) {
        lock();
        struct known *known = remember_request(&record);
        if (known && function->partitions) {
            known->partitions = INTEGER(partitions);
            known->record.bytes *= (uint64_t)known->partitions;
        }
        unlock();
    }
    if (record.mode == PERSISTENT) record = (struct record){.event = OTHER, .peer = NOBODY, .start = record.start, .site = site};
    leave(&record, result);
    return result;
}

RECORDS(exchanges) {
    MPI_Status own, *status = function->status ? need_status(function, arguments, &own) : NULL;
    struct record send = about(function, arguments, site), receive = send;
    receive.event = RECEIVE;
    receive.peer = peer_number(INTEGER(source));
    receive.tag = tag_number((int)arguments[function->source + 1]);
    receive.bytes = 0;
    store(&out.header->current_send, &send);
    enter(&receive);
    int result = call(function, arguments);
    send.start = receive.start;
    send.end = receive.end = now();
    receive.is_joined = 1;
    lock();
    if (!result) {
        if (status) take_envelope(&receive, status);
        if (function->request) send.request = receive.request = (word)*POINTER(MPI_Request, request);
        struct known *known = function->request ? remember_request(&receive) : NULL;
        if (known) known->also_sends = 1;
        append(&send);
        append(&receive);
    }
    count_call(&send);
    unlock();
    out.header->current.event = out.header->current_send.event = 0;
    return result;
}

/* A call clears the handles of the requests that it completes, and its caller may want no statuses. */
static THREAD_LOCAL struct batch {
    int room;
    MPI_Request *requests;
    MPI_Status *statuses;
} batch;
static int has_cancelled;

INLINE int keep(int count, const MPI_Request *given) {
    if (count > 0 && !given) return 0;
    if (count > batch.room) {
        free(batch.requests);
        free(batch.statuses);
        batch = (struct batch){count, malloc((size_t)count * sizeof *given), malloc((size_t)count * sizeof(MPI_Status))};
        if (!batch.requests || !batch.statuses) return give_up("get memory"), 0;
    }
    for (int i = 0; i < count; i++) batch.requests[i] = given[i];
    return 1;
}

/* Appends one of the records of a call, which `whole` describes. */
INLINE void append_part(struct record part, struct record *whole) {
    part.start = whole->start;
    part.end = whole->end;
    part.site = whole->site;
    part.is_joined = whole->is_joined;
    append(&part);
    whole->is_joined = 1;
}

INLINE void note_completed(struct record *whole, word request, const MPI_Status *status) {
    struct known *known = *place_of(requests, request);
    struct record part = {.event = COMPLETED, .peer = NOBODY, .request = request};
    int is_cancelled = 0;
    if (known && !known->is_active) return;
    if (!whole->is_joined) note_poll(0, whole->site, whole->start, 0);
    if (known && known->also_sends) append_part(part, whole);
    if (known && known->record.event == RECEIVE) {
        part.detail = RECEIVED;
        part.communicator = known->record.communicator;
        part.peer = known->record.peer;
        part.tag = known->record.tag;
        take_envelope(&part, status);
    }
    if (has_cancelled) REAL(Test_cancelled)(status, &is_cancelled);
    if (is_cancelled) part.detail = CANCELLED;
    append_part(part, whole);
    if (known && known->is_persistent) known->is_active = 0; else if (known) forget(requests, request);
}

/* The waits and the tests. They complete all their requests, or those that `which` lists: one, or `done`. */
RECORDS(completes) {
    int count = function->count ? INTEGER(count) : 1;
    int has_one_status = !function->count || (function->which && !function->done);
    struct record whole = {.event = COMPLETED, .site = site};
    if (!keep(count, POINTER(MPI_Request, request))) return call(function, arguments);
    if (count > 0 && POINTER(MPI_Status, status) == (has_one_status ? MPI_STATUS_IGNORE : MPI_STATUSES_IGNORE)) {
        arguments[function->status] = (word)batch.statuses;
    }
    if (count == 1) whole.request = (word)batch.requests[0];
    if (function->polls) whole.start = now(); else enter(&whole);
    int result = call(function, arguments), done = 0;
    if (!result && (!function->flag || *POINTER(int, flag))) {
        done = function->done ? *POINTER(int, done) : function->which ? *POINTER(int, which) >= 0 : count;
    }
    if (function->polls && done <= 0) return polled(TESTS, &whole), result;
    whole.end = now();
    lock();
    for (int i = 0; i < done; i++) {
        MPI_Request request = batch.requests[function->which ? POINTER(int, which)[i] : i];
        if (request != MPI_REQUEST_NULL) note_completed(&whole, (word)request, POINTER(MPI_Status, status) + i);
    }
    count_call(&whole);
    unlock();
    out.header->current.event = 0;
    return result;
}

/* A test that completes nothing itself. */
RECORDS(peeks) {
    struct record record = {.start = now(), .site = site};
    int result = call(function, arguments);
    polled(TESTS, &record);
    return result;
}

/* A partitioned send counts as posted only when its last partition is ready. */
RECORDS(starts) {
    struct record whole = {.start = now(), .site = site};
    int result = call(function, arguments), count = function->count ? INTEGER(count) : 1;
    whole.end = now();
    lock();
    for (int i = 0; i < count && !result; i++) {
        struct known *known = *place_of(requests, (word)POINTER(MPI_Request, request)[i]);
        if (!known) continue;
        known->is_active = 1;
        known->partitions_left = known->partitions;
        whole.bytes += known->record.bytes;
        if (!known->partitions) append_part(known->record, &whole);
    }
    count_call(&whole);
    unlock();
    return result;
}

/* Marks partitions as ready: one, `count` of them, or the range that begins at `partitions`. */
RECORDS(readies) {
    struct record whole = {.start = now(), .site = site};
    int result = call(function, arguments), count = function->count ? INTEGER(count) : 1;
    if (function->partitions) count = (int)arguments[function->partitions + 1] - INTEGER(partitions) + 1;
    whole.end = now();
    lock();
    struct known *known = *place_of(requests, HANDLE(MPI_Request, arguments[function->request]));
    if (!result && known && (known->partitions_left -= count) == 0) append_part(known->record, &whole);
    count_call(&whole);
    unlock();
    return result;
}

RECORDS(frees_request) {
    word request = POINTER(MPI_Request, request) ? (word)*POINTER(MPI_Request, request) : 0;
    lock();
    forget(requests, request);
    append(&(struct record){.event = FREED, .request = request, .site = site});
    unlock();
    return call(function, arguments);
}

RECORDS(cancels) {
    (void)site;
    has_cancelled = 1;
    return call(function, arguments);
}

/* Makes a communicator, a window or a file. One that is not ready yet has the members of its parent. */
RECORDS(makes) {
    int result = function->request ? posts(function, arguments, site) : blocks(function, arguments, site);
    if (result) return result;
    word made = handle_at(function->makes, arguments[function->made]);
    int is_like_parent = function->makes != ON_COMMUNICATOR || function->request;
    if (!is_like_parent && made == (word)MPI_COMM_NULL) return result;
    lock();
    describe(made, (MPI_Comm)(is_like_parent ? arguments[function->handle] : made));
    unlock();
    return result;
}

RECORDS(frees) {
    word handle = handle_at(function->on, arguments[1]);
    struct record record = about(function, arguments, site);
    if (record.event == COLLECTIVE) record.communicator = number_of(function->on, handle);
    lock();
    forget(communicators, handle);
    unlock();
    enter(&record);
    int result = call(function, arguments);
    leave(&record, result);
    return result;
}

/* MPI_Win_start and MPI_Win_post name the ranks with which the epoch will end. */
RECORDS(opens_epoch) {
    struct record record = about(function, arguments, site);
    MPI_Win window = (MPI_Win)arguments[function->handle];
    MPI_Group whole;
    lock();
    struct known *known = *place_of(communicators, (word)window);
    if (known && REAL(Win_get_group)(window, &whole) == MPI_SUCCESS) {
        struct ranks *peers = function->event == SEND ? &known->targets : &known->origins;
        free(peers->ranks);
        *peers = translate((MPI_Group)arguments[1], whole);
        REAL(Group_free)(&whole);
        if (function->event == SEND && peers->count) record.peer = peer_number(peers->ranks[0]);
    }
    unlock();
    record.event = OTHER;
    enter(&record);
    int result = call(function, arguments);
    leave(&record, result);
    return result;
}

/* MPI_Win_complete acts as a send to each target, and MPI_Win_wait as a receive from each origin. */
RECORDS(closes_epoch) {
    struct record whole = about(function, arguments, site), part = whole;
    whole.event = OTHER;
    if (function->polls) whole.start = now(); else enter(&whole);
    int result = call(function, arguments);
    if (function->polls && (result || !*POINTER(int, flag))) return polled(PROBES, &whole), result;
    whole.end = now();
    lock();
    if (function->polls) note_poll(0, site, whole.start, 0);
    struct known *known = *place_of(communicators, handle_of(ON_WINDOW, arguments[function->handle]));
    struct ranks *peers = !known || result ? NULL : part.event == SEND ? &known->targets : &known->origins;
    for (int i = 0; peers && i < peers->count; i++) {
        part.peer = peer_number(peers->ranks[i]);
        append_part(part, &whole);
    }
    count_call(&whole);
    unlock();
    out.header->current.event = 0;
    return result;
}

/* The ranks that a program starts or connects to are not in its recording. */
RECORDS(connects) {
    snprintf(out.header->unseen, sizeof out.header->unseen, "%s", function->name);
    return makes(function, arguments, site);
}

RECORDS(aborts) {
    (void)site;
    note_ending(ABORTED);
    return call(function, arguments);
}

RECORDS(finalizes) {
    note_unseen_libraries();
    int result = blocks(function, arguments, site);
    note_time_queued();
    close_log();
    return result;
}

RECORDS(initializes) {
    int result = call(function, arguments), rank, size, level;
    (void)site;
    if (result || out.header) return result;
    if (!is_expected_mpi(function->real)) {
        fputs("jobtile: this rank is not recorded: its MPI is not the one that the recorder was built for; "
              "name that MPI's mpicc in JOBTILE_MPICC\n", stderr);
        return result;
    }
    REAL(Comm_rank)(MPI_COMM_WORLD, &rank);
    REAL(Comm_size)(MPI_COMM_WORLD, &size);
    REAL(Query_thread)(&level);
    open_log(rank, size, level == MPI_THREAD_MULTIPLE);
    if (!out.is_on) return result;
#if MPI_VERSION < 4
    if (find_symbol("PMPI_Send_c", NULL)) strcpy(out.header->unseen, "a newer MPI than the recorder's");
#endif
    note_unseen_libraries();
    watch_life();
    return result;
}

/* A function and its large-count form are the same collective. */
static __attribute__((noinline)) void prepare(struct function *function, void *caller) {
    char symbol[64];
    uint32_t id = 0;
    size_t length = strlen(function->name) - (function->is_large ? strlen("_c") : 0);
    for (size_t i = 0; i < length; i++) id = id * 31 + (uint32_t)function->name[i];
    function->id = (int32_t)(id >> 1);
    snprintf(symbol, sizeof symbol, "P%s", function->name);
    __atomic_store_n(&function->real, (int (*)(WORDS))find_symbol(symbol, caller), __ATOMIC_RELEASE);
}

static THREAD_LOCAL int is_inside;

/* Only the outermost call is recorded, so none counts twice. Arguments are passed on as whole words, which is right
 * even for an MPI whose handles have another size. */
static __attribute__((noinline)) int intercept(struct function *function, word *arguments, void *caller) {
    if (!__atomic_load_n(&function->real, __ATOMIC_ACQUIRE)) prepare(function, caller);
    if (!function->real) return MPI_ERR_OTHER;
    if (is_inside || !(out.is_on || function->record == initializes)) return call(function, arguments);
    is_inside = 1;
    unsigned site = out.is_on ? site_of(caller, function->name, (void **)arguments) : 0;
    int result = function->record(function, arguments, site);
    is_inside = 0;
    return result;
}
