/* One rank's file. Records are written through a shared mapping, so they are the kernel's even if the rank is killed.
 * docs/recordings.md has the format. This file, communicators.c and calls.c are compiled as one text. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SEND = 1, RECEIVE, COLLECTIVE, COMPLETED, POLLED, PROBED, STARTED, FREED, COMMUNICATOR, MEMBERS, FINISHED };
enum { BLOCKING, NONBLOCKING, PERSISTENT };
enum { AMONG_ALL, AMONG_SOME, FROM_ROOT, TO_ROOT };
enum { TESTS = 1, PROBES = 2 };
enum { ANY = -1, NOBODY = -2 };

struct record {
    uint8_t event, mode, detail, is_joined;
    uint32_t communicator;
    int32_t peer, tag;
    int64_t start, end;
    uint64_t request, bytes;
};

struct header {
    char magic[16];
    uint32_t version, rank, size, threads;
    int64_t offset, begin;
    char host[64], component[128];
    struct record current;
};

/* Whole records, and whole pages of any size up to 64 KiB. */
#define WINDOW (16384 * sizeof(struct record))
/* Between two polls a rank was waiting if the gap is shorter than the first, or than the second and it used no CPU. */
#define SPIN_NS 20000
#define NAP_NS 100000000

static struct {
    int is_on, is_threaded, file;
    pthread_mutex_t lock;
    struct header *header;
    struct record *window, *next;
    off_t size;
    /* The last record, if it is of polls. */
    struct record *polls;
    int64_t sampled_at, sampled_cpu;
} out = {.lock = PTHREAD_MUTEX_INITIALIZER};

static inline int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline int64_t now(void) { return read_clock(CLOCK_MONOTONIC); }

static inline void lock(void) {
    if (out.is_threaded) pthread_mutex_lock(&out.lock);
}

static inline void unlock(void) {
    if (out.is_threaded) pthread_mutex_unlock(&out.lock);
}

static void give_up(const char *action) {
    fprintf(stderr, "jobtile: this rank is not recorded from here on: cannot %s: %s\n", action, strerror(errno));
    out.is_on = 0;
}

/* The zeros are written first, since a full disk under a mapping would kill the program. */
static int grow(void) {
    static char zeros[WINDOW / 12];
    for (size_t done = 0; done < WINDOW;) {
        size_t left = WINDOW - done;
        ssize_t written = pwrite(out.file, zeros, left < sizeof zeros ? left : sizeof zeros, out.size + (off_t)done);
        if (written < 0 && errno != EINTR) {
            int cause = errno;
            /* With no room after the last record, a reader knows that the file was cut short. */
            if (ftruncate(out.file, out.size) == 0) errno = cause;
            return give_up("write the recording"), 0;
        }
        if (written > 0) done += (size_t)written;
    }
    void *window = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, out.file, out.size);
    if (window == MAP_FAILED) return give_up("map the recording"), 0;
#ifdef MADV_POPULATE_WRITE
    madvise(window, WINDOW, MADV_POPULATE_WRITE); /* Cheaper than a fault a page, where the kernel has it. */
#endif
    if (out.window) munmap(out.window, WINDOW);
    out.window = out.next = window;
    out.size += (off_t)WINDOW;
    return 1;
}

/* The first byte goes last, so that a record is whole or absent. */
static inline void store(struct record *place, const struct record *record) {
    place->event = 0;
    memcpy((char *)place + 1, (const char *)record + 1, sizeof *record - 1);
    __atomic_store_n(&place->event, record->event, __ATOMIC_RELEASE);
}

/* This and the two below need the lock. */
static inline void append(const struct record *record) {
    out.polls = NULL;
    if (!out.is_on || (out.next == out.window + WINDOW / sizeof *record && !grow())) return;
    store(out.next++, record);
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
static inline void note_poll(int kind, int64_t start, int64_t end) {
    if (out.polls && has_waited(out.polls->end, start)) {
        out.polls->end = kind ? end : start;
        out.polls->detail |= (uint8_t)kind;
    } else if (kind) {
        append(&(struct record){.event = POLLED, .detail = (uint8_t)kind, .start = start, .end = end});
        out.polls = out.is_on ? out.next - 1 : NULL;
        if (end - out.sampled_at > 50 * SPIN_NS) has_waited(out.sampled_at, end);
    }
}

static void open_log(int rank, int size, int is_threaded) {
    const char *folder = getenv("JOBTILE_RECORDING"), *component = getenv("JOBTILE_COMPONENT");
    const char *threads = getenv("OMP_NUM_THREADS");
    char path[4200];
    if (!folder) return;
    snprintf(path, sizeof path, "%s/rank-%d.trace", folder, rank);
    out.file = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (out.file < 0) return give_up(errno == EEXIST ? "record a second MPI program there" : "make the recording");
    if (!grow()) return;
    out.header = mmap(NULL, sizeof *out.header, PROT_READ | PROT_WRITE, MAP_SHARED, out.file, 0);
    if (out.header == MAP_FAILED) return give_up("map the recording");
    struct header header = {"jobtile trace\n", 1, (uint32_t)rank, (uint32_t)size, 1, 0, 0, "", "", {0}};
    if (threads && atoi(threads) > 0) header.threads = (uint32_t)atoi(threads);
    gethostname(header.host, sizeof header.host - 1);
    snprintf(header.component, sizeof header.component, "%s", component ? component : program_invocation_short_name);
    header.offset = read_clock(CLOCK_REALTIME) - now();
    header.begin = now();
    *out.header = header;
    out.next += sizeof header / sizeof *out.next;
    out.is_threaded = is_threaded;
    out.is_on = 1;
}

static void close_log(void) {
    if (!out.is_on) return;
    off_t used = out.size - (off_t)WINDOW + (off_t)((size_t)(out.next - out.window) * sizeof *out.next);
    out.is_on = 0;
    munmap(out.window, WINDOW);
    if (ftruncate(out.file, used) != 0 || close(out.file) != 0) give_up("close the recording");
}
