/* Finds the program's own MPI. The recorder links none, so that it cannot bring a second one into a program.
 * All the C files here are compiled as one text, in the order that mod.rs gives. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

/* Every argument of an MPI call is an integer or a pointer, and so fits a word. */
typedef uintptr_t word;

/* A record that never leaves the registers is several times cheaper than one that is copied through the stack. */
#define INLINE static inline __attribute__((always_inline))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* The object that made the first call, if its MPI was loaded privately, as Python loads it. */
static void *private_caller;

static void *find_symbol(const char *name, void *caller) {
    void *found = dlsym(RTLD_NEXT, name);
    Dl_info object;
    if (found) return found;
    if (!private_caller && caller && dladdr(caller, &object)) private_caller = dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return private_caller ? dlsym(private_caller, name) : NULL;
}

/* A program may hold its own copy of a library's variable, which is then the one that counts. */
static void *find_variable(const char *name) {
    void *found = dlsym(RTLD_DEFAULT, name);
    return found ? found : find_symbol(name, NULL);
}

#define CACHED(lookup) ({ static void *cached; cached ? cached : (cached = lookup); })
#define REAL(name) ((__typeof__(&PMPI_##name))CACHED(find_symbol("PMPI_" #name, NULL)))

#ifdef OPEN_MPI
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, name) ((type)CACHED(find_variable(#name)))
#endif

/* Whether handles and statuses of the MPI that has this function are those that the recorder was compiled for. */
static int is_expected_mpi(void *function) {
    int is_open_mpi = find_variable("ompi_mpi_comm_world") != NULL;
#ifdef OPEN_MPI
    (void)function;
    return is_open_mpi;
#else
    enum { WORLD_OF_STANDARD_ABI = 0x101 };
    Dl_info object;
    int has_standard_abi = dladdr(function, &object) && strstr(object.dli_fname, "libmpi_abi");
    if ((word)MPI_COMM_WORLD == WORLD_OF_STANDARD_ABI) return has_standard_abi;
    return !is_open_mpi && !has_standard_abi;
#endif
}

static inline int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline int64_t now(void) { return read_clock(CLOCK_MONOTONIC); }

/* Fibonacci hashing, to a number of `bits` bits. */
static inline size_t hash(uint64_t key, int bits) { return (size_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits)); }
