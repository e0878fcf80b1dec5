/* What is known of MPI's handles: the numbers and members of communicators, and what requests stand for. A window or a
 * file counts as a communicator of its own. The world is number 0. All of this needs the lock. */

/* A word's upper half is undefined where the handle is an int. */
#define HANDLE(type, value) ((word)(type)(value))

struct ranks {
    int count, *ranks;
};

struct known {
    word handle;
    struct known *next;
    /* Of a communicator. */
    uint32_t number;
    /* Of a window: the ranks that it accesses, and those that it is exposed to. */
    struct ranks targets, origins;
    /* Of a request: the receive that it completes, or what each start of a persistent one posts. */
    struct record record;
    int is_persistent, is_active, also_sends, partitions, partitions_left;
};

enum { BUCKET_BITS = 10 };
typedef struct known *table[1 << BUCKET_BITS];
static table communicators, requests;
static struct known *spare;
static uint32_t last_number;

INLINE struct known **place_of(table in, word handle) {
    struct known **place = &in[hash(handle, BUCKET_BITS)];
    while (*place && (*place)->handle != handle) place = &(*place)->next;
    return place;
}

INLINE void forget(table in, word handle) {
    struct known **place = place_of(in, handle), *gone = *place;
    if (!gone) return;
    *place = gone->next;
    if (gone->targets.ranks) free(gone->targets.ranks);
    if (gone->origins.ranks) free(gone->origins.ranks);
    gone->next = spare;
    spare = gone;
}

INLINE struct known *remember(table in, word handle) {
    forget(in, handle);
    struct known *known = spare ? spare : calloc(1, sizeof *known);
    if (!known) return give_up("get memory"), NULL;
    spare = known->next;
    known->handle = handle;
    known->next = NULL;
    known->targets = known->origins = (struct ranks){0, NULL};
    known->also_sends = known->partitions = known->partitions_left = 0;
    return *place_of(in, handle) = known;
}

/* The rank in `whole` of each member of `group`. The caller frees them. */
static struct ranks translate(MPI_Group group, MPI_Group whole) {
    int count = 0;
    REAL(Group_size)(group, &count);
    int *ranks = malloc((2 * (size_t)count + 1) * sizeof *ranks);
    if (!ranks) return give_up("get memory"), (struct ranks){0, NULL};
    for (int i = 0; i < count; i++) ranks[count + i] = i;
    if (count) REAL(Group_translate_ranks)(group, count, ranks + count, whole, ranks);
    return (struct ranks){count, ranks};
}

/* As runs of ranks of the world, each with a stride. */
static void append_members(MPI_Group group, int is_remote) {
    struct record run = {.event = MEMBERS, .detail = (uint8_t)is_remote};
    MPI_Group world;
    REAL(Comm_group)(MPI_COMM_WORLD, &world);
    struct ranks members = translate(group, world);
    for (int i = 0; i < members.count; i++) {
        int rank = members.ranks[i] == MPI_UNDEFINED ? NOBODY : members.ranks[i];
        if (run.bytes == 1) run.tag = rank - run.peer;
        if (run.bytes && rank != run.peer + (int64_t)run.bytes * run.tag) {
            append(&run);
            run.bytes = 0;
            run.tag = 0;
        }
        if (run.bytes++ == 0) run.peer = rank;
    }
    if (run.bytes) append(&run);
    free(members.ranks);
    REAL(Group_free)(&group);
    REAL(Group_free)(&world);
}

/* It has the members of `like`, since one that is still being made cannot be asked. */
static uint32_t describe(word handle, MPI_Comm like) {
    struct known *known = remember(communicators, handle);
    MPI_Group group;
    int is_between_groups = 0;
    if (!known || REAL(Comm_group)(like, &group) != MPI_SUCCESS) return 0;
    append_members(group, 0);
    REAL(Comm_test_inter)(like, &is_between_groups);
    if (is_between_groups && REAL(Comm_remote_group)(like, &group) == MPI_SUCCESS) append_members(group, 1);
    known->number = ++last_number;
    append(&(struct record){.event = COMMUNICATOR, .communicator = known->number});
    return known->number;
}
