/* One rank's file: a header with totals, and a ring of the latest records. It is written through shared mappings, so all
 * of it is the kernel's even if the rank is killed. docs/recording-format.md has the format. */

enum { SEND = 1, RECEIVE, COLLECTIVE, COMPLETED, POLLED, PROBED, FREED = 8, COMMUNICATOR, MEMBERS, FINISHED, OTHER };
enum { BLOCKING, NONBLOCKING, PERSISTENT };
enum { AMONG_ALL, AMONG_SOME, FROM_ROOT, TO_ROOT };
enum { TESTS = 1, PROBES = 2 };
enum { CANCELLED = 1, RECEIVED = 2 };
enum { ANY = -1, NOBODY = -2 };
enum { EXITED = 1, ABORTED, FINALIZED, GAVE_UP, SIGNALLED = 128 };
enum { MODULES = 28, SITES = 1280, SPANS = 1024, CHANNEL_BITS = 12, CHANNELS = 1 << CHANNEL_BITS, KEPT = 1792, TAG_CLASSES = 32 };

struct record {
    uint8_t event, mode, detail, is_joined;
    uint32_t communicator;
    int32_t peer, tag;
    int64_t start, end;
    uint64_t request, bytes;
    uint32_t site;
};

/* A record as it is in the file, where the site takes the upper 16 bits of the bytes. */
struct stored {
    uint8_t event, mode, detail, is_joined;
    uint32_t communicator;
    int32_t peer, tag;
    int64_t start, end;
    uint64_t request, bytes_and_site;
};

struct header {
    char magic[16];
    uint32_t version, rank, size, threads;
    int64_t offset, begin;
    char host[64], component[128];
    struct stored current, current_send;
    int64_t alive, ending_at;
    uint32_t ending;
    int32_t socket;
    uint64_t calls;
    int64_t inside, last_end;
    uint64_t chunks_begun, twice_chunks_dropped;
    int64_t kept_from;
    uint32_t ring_chunks, kept_used, spans_used, sites_used, channels_used, modules_used;
    int64_t polls_since, polls_until;
    char unseen[56];
    int64_t queued;
    struct { uint64_t calls; int64_t inside; } sizes[96];
    struct module { char path[496]; int64_t bytes, modified; } modules[MODULES];
    struct site { char function[40]; uint64_t address : 48, module : 16, calls, bytes; int64_t inside, longest; } sites[SITES];
    struct span { uint64_t calls; int64_t end, inside; } spans[SPANS];
    struct channel { uint32_t event, communicator; int32_t peer, tag_class; uint64_t dropped; } channels[CHANNELS];
    struct stored kept[KEPT];
};

/* The header and a chunk are whole pages of any size up to 64 KiB. */
#define CHUNK_RECORDS 4096
#define CHUNK (CHUNK_RECORDS * sizeof(struct stored))
_Static_assert(sizeof(struct stored) == 48 && sizeof(struct header) == 5 * 65536, "the format is fixed");
#define DEFAULT_MAX_BYTES (16 << 20)
/* A ring of up to this many chunks stays mapped, since mapping costs a third of all that a call is slowed by. */
#define MAX_MAPPED_CHUNKS (DEFAULT_MAX_BYTES / CHUNK)
/* The ring stops growing while the disk has less room than this for each rank, so that the program can still write. */
#define SPARE_BYTES_PER_RANK (4 << 20)
/* Between two polls a rank was waiting if the gap is shorter than the first, or than the second and it used no CPU. */
#define SPIN_NS 20000
#define NAP_NS 100000000

static struct {
    int is_on, is_threaded, stays_mapped, file;
    pid_t process;
    pthread_mutex_t lock;
    struct header *header;
    struct stored *chunk, *next, *mapped[MAX_MAPPED_CHUNKS];
    uint64_t max_bytes, calls_per_span;
    /* The last record, if it is of polls. */
    struct stored *polls;
    int64_t sampled_at, sampled_cpu;
} out = {.lock = PTHREAD_MUTEX_INITIALIZER, .calls_per_span = 1};

INLINE void lock(void) {
    if (out.is_threaded) pthread_mutex_lock(&out.lock);
}

INLINE void unlock(void) {
    if (out.is_threaded) pthread_mutex_unlock(&out.lock);
}

static void give_up(const char *action) {
    fprintf(stderr, "jobtile: this rank is not recorded from here on: cannot %s: %s\n", action, strerror(errno));
    if (out.header) out.header->ending = GAVE_UP;
    out.is_on = 0;
}

/* Zeros are written first, since a full disk under a mapping would kill the program, as would passing its limit. */
static int extend(uint64_t from, uint64_t to) {
    static char zeros[65536];
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && to > limit.rlim_cur) return errno = EFBIG, 0;
    while (from < to) {
        ssize_t written = pwrite(out.file, zeros, to - from < sizeof zeros ? to - from : sizeof zeros, (off_t)from);
        if (written < 0 && errno != EINTR) return 0;
        if (written > 0) from += (uint64_t)written;
    }
    return 1;
}

/* The ring grows until its first chunk is reused, and has two chunks at least. */
static int grow_ring(void) {
    struct header *header = out.header;
    uint64_t size = sizeof *header + header->ring_chunks * (uint64_t)CHUNK;
    struct statvfs disk;
    if (header->chunks_begun > header->ring_chunks) return 0;
    if (header->ring_chunks >= 2) {
        if (size + CHUNK > out.max_bytes) return 0;
        int is_known = header->ring_chunks % 4 == 2 && fstatvfs(out.file, &disk) == 0 && disk.f_blocks > 0;
        if (is_known && disk.f_bavail * disk.f_frsize / header->size < SPARE_BYTES_PER_RANK) return 0;
    }
    if (!extend(size, size + CHUNK)) return 0;
    header->ring_chunks++;
    return 1;
}

/* Messages are paired by their order, so a reader must know how many went before those that it sees. */
INLINE void count_dropped(uint32_t event, uint32_t communicator, int32_t peer, int32_t tag) {
    int32_t tag_class = tag & (TAG_CLASSES - 1);
    size_t at = hash((uint64_t)communicator << 40 ^ (uint64_t)(uint32_t)peer << 8 ^ (uint64_t)tag_class << 2 ^ event, CHANNEL_BITS);
    for (;; at = (at + 1) % CHANNELS) {
        struct channel *channel = &out.header->channels[at];
        if (!channel->event) {
            if (out.header->channels_used >= (event == COLLECTIVE ? CHANNELS - 1 : CHANNELS / 8 * 7)) return;
            out.header->channels_used++;
            *channel = (struct channel){event, communicator, peer, tag_class, 0};
        }
        if (channel->event == event && channel->communicator == communicator && channel->peer == peer && channel->tag_class == tag_class) {
            channel->dropped++;
            return;
        }
    }
}

/* Empties the oldest chunk, and keeps what is needed to understand the others. */
static void drop_chunk(struct stored *chunk) {
    struct header *header = out.header;
    __atomic_add_fetch(&header->twice_chunks_dropped, 1, __ATOMIC_SEQ_CST);
    for (const struct stored *record = chunk; record < chunk + CHUNK_RECORDS; record++) {
        int is_received = record->event == RECEIVE ? record->mode == BLOCKING : record->event == COMPLETED && record->detail == RECEIVED;
        if (record->event == COMMUNICATOR || record->event == MEMBERS) {
            if (header->kept_used < KEPT) header->kept[header->kept_used++] = *record;
        } else if (record->event == COLLECTIVE) {
            count_dropped(COLLECTIVE, record->communicator, NOBODY, 0);
        } else if ((record->event == SEND || is_received) && record->peer >= 0) {
            count_dropped(is_received ? RECEIVE : SEND, record->communicator, record->peer, record->tag);
        }
        if (record->end > header->kept_from) header->kept_from = record->end;
    }
    __atomic_add_fetch(&header->twice_chunks_dropped, 1, __ATOMIC_SEQ_CST);
    memset(chunk, 0, CHUNK);
}

static int begin_chunk(void) {
    struct header *header = out.header;
    int saved_errno = errno, is_new = grow_ring();
    if (!is_new && header->ring_chunks < 2) return give_up("write the recording"), 0;
    uint64_t number = header->chunks_begun % header->ring_chunks;
    struct stored *chunk = out.stays_mapped ? out.mapped[number] : NULL;
    if (!chunk) chunk = mmap(NULL, CHUNK, PROT_READ | PROT_WRITE, MAP_SHARED, out.file, (off_t)(sizeof *header + number * CHUNK));
    if (chunk == MAP_FAILED) return give_up("map the recording"), 0;
#ifdef MADV_POPULATE_WRITE
    madvise(chunk, CHUNK, MADV_POPULATE_WRITE); /* Cheaper than a fault a page, where the kernel has it. */
#endif
    if (out.stays_mapped) out.mapped[number] = chunk;
    else if (out.chunk) munmap(out.chunk, CHUNK);
    out.chunk = out.next = chunk;
    if (!is_new) drop_chunk(chunk);
    header->chunks_begun++;
    errno = saved_errno;
    return 1;
}

/* The first byte goes last, so that a record is whole or absent. */
INLINE void store(struct stored *place, const struct record *record) {
    place->mode = record->mode;
    place->detail = record->detail;
    place->is_joined = record->is_joined;
    place->communicator = record->communicator;
    place->peer = record->peer;
    place->tag = record->tag;
    place->start = record->start;
    place->end = record->end;
    place->request = record->request;
    place->bytes_and_site = (record->bytes << 16 >> 16) | (uint64_t)record->site << 48;
    __atomic_store_n(&place->event, record->event, __ATOMIC_RELEASE);
}

/* This and the functions below it, up to `open_log`, need the lock. */
INLINE void append(const struct record *record) {
    out.polls = NULL;
    if (!out.is_on || (out.next == out.chunk + CHUNK_RECORDS && !begin_chunk())) return;
    store(out.next++, record);
}

/* Time that another thread has spent inside MPI already does not count again. */
INLINE void add_time_inside(unsigned site, int64_t start, int64_t end) {
    struct header *header = out.header;
    if (start < header->last_end) start = header->last_end;
    if (end <= start) return;
    header->inside += end - start;
    header->sites[site].inside += end - start;
    header->last_end = end;
}

/* Spans hold equal numbers of calls. When they are used up, every other one is dropped. */
static void end_span(void) {
    struct header *header = out.header;
    header->spans[header->spans_used++] = (struct span){header->calls, header->last_end, header->inside};
    if (header->spans_used < SPANS) return;
    for (int span = 0; span < SPANS / 2; span++) header->spans[span] = header->spans[2 * span + 1];
    header->spans_used = SPANS / 2;
    out.calls_per_span *= 2;
}

/* Adds a call that has returned to the totals. */
INLINE void count_call(const struct record *record) {
    struct header *header = out.header;
    struct site *site = &header->sites[record->site];
    int64_t length = record->end - record->start;
    add_time_inside(record->site, record->start, record->end);
    site->calls++;
    if (length > site->longest) site->longest = length;
    if (record->bytes) {
        int size_class = 63 - __builtin_clzll(record->bytes);
        site->bytes += record->bytes;
        header->sizes[size_class].calls++;
        header->sizes[size_class].inside += length;
    }
    header->polls_since = 0;
    if ((++header->calls & (out.calls_per_span - 1)) == 0) end_span();
}

/* The CPU clock is slow to read, so that is done only where time has been spent anyway. */
static int has_waited(int64_t from, int64_t to) {
    if (to - from <= SPIN_NS) return 1;
    int64_t cpu = read_clock(CLOCK_THREAD_CPUTIME_ID), least_used = cpu - out.sampled_cpu - (from - out.sampled_at);
    out.sampled_at = to;
    out.sampled_cpu = cpu;
    return to - from < NAP_NS && 2 * least_used < to - from;
}

/* A loop of polls is one record. `kind` is 0 for the call that ends it. */
INLINE void note_poll(int kind, unsigned site, int64_t start, int64_t end) {
    if (out.polls && has_waited(out.polls->end, start)) {
        add_time_inside(site, out.polls->end, kind ? end : start);
        out.header->polls_until = out.polls->end = kind ? end : start;
        out.polls->detail |= (uint8_t)kind;
    } else if (kind) {
        append(&(struct record){.event = POLLED, .detail = (uint8_t)kind, .start = start, .end = end, .site = site});
        add_time_inside(site, start, end);
        out.polls = out.is_on ? out.next - 1 : NULL;
        out.header->polls_since = start;
        out.header->polls_until = end;
        if (end - out.sampled_at > 50 * SPIN_NS) has_waited(out.sampled_at, end);
    }
}

static int socket_of(int cpu) {
    char path[96], text[16] = "";
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/topology/physical_package_id", cpu);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return -1;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? atoi(text) : -1;
}

/* The socket that holds all of this rank's CPUs, or -1. */
static int bound_socket(void) {
    cpu_set_t cpus;
    int socket = -1;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return -1;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &cpus)) continue;
        int own = socket_of(cpu);
        if (own < 0 || (socket >= 0 && own != socket)) return -1;
        socket = own;
    }
    return socket;
}

static void open_log(int rank, int size, int is_threaded) {
    const char *folder = getenv("JOBTILE_RECORDING"), *component = getenv("JOBTILE_COMPONENT");
    const char *threads = getenv("OMP_NUM_THREADS"), *max_bytes = getenv("JOBTILE_RECORDING_BYTES");
    struct header *header = MAP_FAILED;
    struct rlimit limit;
    char path[4200];
    if (!folder) return;
    out.max_bytes = max_bytes ? strtoull(max_bytes, NULL, 10) : DEFAULT_MAX_BYTES;
    /* A program whose address space is limited may need all of it. */
    out.stays_mapped = out.max_bytes <= DEFAULT_MAX_BYTES && getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
    snprintf(path, sizeof path, "%s/rank-%d.trace", folder, rank);
    out.file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (out.file < 0) return give_up(errno == EEXIST ? "record a second MPI program there" : "make the recording");
    if (extend(0, sizeof *header + 2 * CHUNK)) header = mmap(NULL, sizeof *header, PROT_READ | PROT_WRITE, MAP_SHARED, out.file, 0);
    if (header == MAP_FAILED) {
        give_up("write the recording");
        close(out.file);
        unlink(path);
        return;
    }
    out.header = header;
    header->version = 2;
    header->rank = (uint32_t)rank;
    header->size = (uint32_t)size;
    header->threads = threads && atoi(threads) > 0 ? (uint32_t)atoi(threads) : 1;
    header->socket = bound_socket();
    header->sites_used = 1;
    gethostname(header->host, sizeof header->host - 1);
    snprintf(header->component, sizeof header->component, "%s", component ? component : program_invocation_short_name);
    out.process = getpid();
    out.is_threaded = is_threaded;
    out.is_on = begin_chunk();
    header->offset = read_clock(CLOCK_REALTIME) - now();
    header->alive = header->last_end = header->begin = now();
    memcpy(header->magic, "jobtile trace\n", 14);
}

/* The header stays mapped, since the thread that writes signs of life may still run. */
static void close_log(void) {
    struct header *header = out.header;
    if (!out.is_on) return;
    off_t used = (off_t)(sizeof *header + (header->chunks_begun - 1) * CHUNK) + ((char *)out.next - (char *)out.chunk);
    out.is_on = 0;
    header->ending = FINALIZED;
    if (!out.stays_mapped) munmap(out.chunk, CHUNK);
    for (size_t number = 0; number < MAX_MAPPED_CHUNKS && out.mapped[number]; number++) munmap(out.mapped[number], CHUNK);
    out.chunk = NULL;
    if (!header->twice_chunks_dropped && ftruncate(out.file, used) != 0) give_up("close the recording");
    close(out.file);
}
