/* Notes when a rank was last alive, and how it ended. Without that, a rank that was killed looks like one that is stuck. */

#define HEARTBEAT_NS 200000000

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
static struct sigaction earlier_actions[NSIG];

static void note_ending(uint32_t ending) {
    if (!out.is_on || getpid() != out.process || out.header->ending == ABORTED) return;
    out.header->ending = ending;
    out.header->alive = out.header->ending_at = now();
}

__attribute__((destructor)) static void note_exit(void) { note_ending(EXITED); }

/* Replaces a mapping that the file system can no longer back, as when it copies on write and is full. */
static int rescue(void *mapping, size_t length, void *address) {
    if (!mapping || (word)address - (word)mapping >= length) return 0;
    out.is_on = 0;
    return mmap(mapping, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

/* The signal then takes its earlier course: a fault happens again on return, and any other is raised again. */
static void note_signal(int signal, siginfo_t *info, void *context) {
    (void)context;
    int is_fault = info->si_code > 0;
    if (signal == SIGBUS && is_fault) {
        if (rescue(out.chunk, CHUNK, info->si_addr) || rescue(out.header, sizeof *out.header, info->si_addr)) return;
    }
    note_ending(SIGNALLED + (uint32_t)signal);
    sigaction(signal, &earlier_actions[signal], NULL);
    if (!is_fault) raise(signal);
}

static int note_if_unseen(struct dl_phdr_info *object, size_t size, void *unused) {
    static const char *const libraries[] = {"libnccl", "librccl", "liboshmem", "libnvshmem", "libsma.", "libgasnet", "libGPI2"};
    (void)size, (void)unused;
    for (size_t i = 0; i < sizeof libraries / sizeof *libraries; i++) {
        const char *name = strstr(object->dlpi_name, libraries[i]);
        if (name) snprintf(out.header->unseen, sizeof out.header->unseen, "%s", name);
    }
    return 0;
}

/* Names a loaded library through which ranks can wait for each other without MPI. */
static void note_unseen_libraries(void) { dl_iterate_phdr(note_if_unseen, NULL); }

static char schedstat_path[64];
static int64_t queued_at_start;

/* How long the thread that called MPI_Init has been ready to run without a CPU, or 0 if the kernel does not say. */
static int64_t time_queued(void) {
    char text[96] = "", *rest;
    int file = open(schedstat_path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 && (rest = strchr(text, ' ')) ? strtoll(rest, NULL, 10) : 0;
}

static void note_time_queued(void) { out.header->queued = time_queued() - queued_at_start; }

static void *beat(void *unused) {
    uint64_t calls_before = 0;
    sigset_t bus_error;
    sigemptyset(&bus_error);
    sigaddset(&bus_error, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus_error, NULL);
    while (__atomic_load_n(&out.is_on, __ATOMIC_RELAXED)) {
        out.header->alive = now();
        /* A rank that hangs must not seem to read files. */
        uint64_t calls = __atomic_load_n(&out.header->calls, __ATOMIC_RELAXED);
        if (calls != calls_before) note_time_queued();
        calls_before = calls;
        nanosleep(&(struct timespec){0, HEARTBEAT_NS}, NULL);
    }
    return unused;
}

static void watch_life(void) {
    struct sigaction action = {.sa_sigaction = note_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigset_t all, earlier;
    pthread_attr_t attributes;
    pthread_t thread;
    snprintf(schedstat_path, sizeof schedstat_path, "/proc/self/task/%ld/schedstat", syscall(SYS_gettid));
    queued_at_start = time_queued();
    for (size_t i = 0; i < sizeof fatal_signals / sizeof *fatal_signals; i++) {
        sigaction(fatal_signals[i], &action, &earlier_actions[fatal_signals[i]]);
    }
    /* The program's signals must not be delivered to this thread. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    /* Large thread-local arrays do not fit a small stack. */
    if (pthread_create(&thread, &attributes, beat, NULL) != 0 && pthread_create(&thread, NULL, beat, NULL) != 0) out.header->alive = 0;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
}
