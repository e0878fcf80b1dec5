/* Numbers the communicators, and records their members. The world is number 0. */

struct known {
    MPI_Comm handle;
    uint32_t number;
    struct known *next;
};

#define BUCKETS 256
static struct known *known[BUCKETS];
static uint32_t last_number;

static struct known **place_of(MPI_Comm handle) {
    struct known **place = &known[(uint64_t)(uintptr_t)handle * UINT64_C(0x9e3779b97f4a7c15) >> 56];
    while (*place && (*place)->handle != handle) place = &(*place)->next;
    return place;
}

/* As runs of ranks of the world, each with a stride. */
static void append_members(MPI_Group group, int is_remote) {
    enum { AT_ONCE = 256 };
    struct record run = {.event = MEMBERS, .detail = (uint8_t)is_remote};
    MPI_Group world;
    int size, own[AT_ONCE], theirs[AT_ONCE];
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_size(group, &size);
    for (int first = 0; first < size; first += AT_ONCE) {
        int count = size - first < AT_ONCE ? size - first : AT_ONCE;
        for (int i = 0; i < count; i++) own[i] = first + i;
        PMPI_Group_translate_ranks(group, count, own, world, theirs);
        for (int i = 0; i < count; i++) {
            int rank = theirs[i] == MPI_UNDEFINED ? NOBODY : theirs[i];
            if (run.bytes == 1) run.tag = rank - run.peer;
            if (run.bytes && rank != run.peer + (int64_t)run.bytes * run.tag) {
                append(&run);
                run.bytes = 0;
                run.tag = 0;
            }
            if (run.bytes++ == 0) run.peer = rank;
        }
    }
    if (run.bytes) append(&run);
    PMPI_Group_free(&group);
    PMPI_Group_free(&world);
}

/* It has the members of `like`, since one that is still being made cannot be asked. Needs the lock. */
static uint32_t describe(MPI_Comm handle, MPI_Comm like) {
    struct known **place = place_of(handle);
    MPI_Group group;
    int is_between_groups;
    if (!*place && !(*place = calloc(1, sizeof **place))) return give_up("get memory"), 0;
    PMPI_Comm_group(like, &group);
    append_members(group, 0);
    PMPI_Comm_test_inter(like, &is_between_groups);
    if (is_between_groups && PMPI_Comm_remote_group(like, &group) == MPI_SUCCESS) append_members(group, 1);
    append(&(struct record){.event = COMMUNICATOR});
    (*place)->handle = handle;
    return (*place)->number = ++last_number;
}

static inline uint32_t number_of(MPI_Comm handle) {
    if (handle == MPI_COMM_WORLD || handle == MPI_COMM_NULL) return 0;
    lock();
    struct known *found = *place_of(handle);
    uint32_t number = found ? found->number : describe(handle, handle);
    unlock();
    return number;
}

static void note_new(MPI_Comm handle, MPI_Comm like) {
    lock();
    if (handle != MPI_COMM_NULL) describe(handle, like);
    unlock();
}

static void forget(MPI_Comm handle) {
    lock();
    struct known **place = place_of(handle), *gone = *place;
    if (gone) *place = gone->next;
    free(gone);
    unlock();
}
