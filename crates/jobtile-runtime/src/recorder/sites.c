/* Numbers the places in the program from which MPI is called. Site 0 stands for all that found no room.
 *
 * A call from Fortran or C++ comes through a binding in one of MPI's own libraries. Unwinding the stack takes
 * microseconds, so it is done once: it shows how far above the recorder's frame the program's return address lies. */

enum { CALLER_BITS = 12, CALLERS = 1 << CALLER_BITS, MAX_FRAMES = 12, MAX_SURPRISES = 64 };

static struct caller {
    void *address;
    const char *function;
    /* For a binding: where the program's return address is, in words above the recorder's frame. */
    ptrdiff_t distance;
    uint16_t site, surprises;
} callers[CALLERS];
static int callers_used;

INLINE struct caller *place_of_caller(void *address, const char *function) {
    size_t at = hash((word)address ^ (word)function << 20, CALLER_BITS);
    for (;; at = (at + 1) % CALLERS) {
        void *known = __atomic_load_n(&callers[at].address, __ATOMIC_ACQUIRE);
        if (!known || (known == address && callers[at].function == function)) return &callers[at];
    }
}

static int is_in_binding(void *address) {
    Dl_info object;
    if (!dladdr(address, &object) || !object.dli_fname) return 0;
    const char *slash = strrchr(object.dli_fname, '/'), *name = slash ? slash + 1 : object.dli_fname;
    return !strncmp(name, "libmpi", 6) || !strncmp(name, "libfmpi", 7);
}

struct unwinding {
    void *binding, *address, **stack;
    int frames, has_passed_binding;
};

static _Unwind_Reason_Code visit_frame(struct _Unwind_Context *context, void *argument) {
    struct unwinding *unwinding = argument;
    void *address = (void *)_Unwind_GetIP(context);
    if (address == unwinding->binding) unwinding->has_passed_binding = 1;
    if (unwinding->has_passed_binding && !is_in_binding(address)) {
        unwinding->address = address;
        unwinding->stack = (void **)_Unwind_GetCFA(context);
        return _URC_END_OF_STACK;
    }
    return ++unwinding->frames < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

/* How far above `frame` the first return address outside MPI's libraries lies, or 0 if it was not found. */
static ptrdiff_t distance_to_program(void *binding, void **frame) {
    struct unwinding unwinding = {.binding = binding};
    _Unwind_Backtrace(visit_frame, &unwinding);
    if (!unwinding.address) return 0;
    for (void **slot = unwinding.stack - 1; slot > frame; slot--) {
        if (*slot == unwinding.address) return slot - frame;
    }
    return 0;
}

/* The size and the time of a file let a report see whether it has been rebuilt since. */
static unsigned number_of_module(const char *name) {
    struct header *header = out.header;
    struct stat status;
    char *path = realpath(*name ? name : "/proc/self/exe", NULL);
    unsigned number = 0;
    if (!path) return MODULES;
    while (number < header->modules_used && strcmp(header->modules[number].path, path)) number++;
    if (number == header->modules_used && number < MODULES) {
        struct module *module = &header->modules[header->modules_used++];
        snprintf(module->path, sizeof module->path, "%s", path);
        if (stat(path, &status) == 0) module->bytes = status.st_size, module->modified = status.st_mtime;
    }
    free(path);
    return number;
}

static uint16_t add_site(void *address, const char *function) {
    struct link_map *map = NULL;
    Dl_info object;
    if (out.header->sites_used == SITES) return 0;
    struct site *site = &out.header->sites[out.header->sites_used];
    snprintf(site->function, sizeof site->function, "%s", function);
    site->module = MODULES;
    if (dladdr1(address, &object, (void **)&map, RTLD_DL_LINKMAP) && map) {
        site->module = number_of_module(map->l_name);
        site->address = (word)address - map->l_addr;
    }
    return (uint16_t)out.header->sites_used++;
}

static struct caller *add_caller(void *address, const char *function, ptrdiff_t distance) {
    struct caller *caller = place_of_caller(address, function);
    if (caller->address || callers_used >= CALLERS / 4 * 3) return caller;
    callers_used++;
    caller->function = function;
    caller->distance = distance;
    caller->site = distance ? 0 : add_site(address, function);
    __atomic_store_n(&caller->address, address, __ATOMIC_RELEASE);
    return caller;
}

static __attribute__((noinline)) unsigned learn_site(void *address, const char *function, void **frame) {
    int saved_errno = errno;
    if (callers_used >= CALLERS / 4 * 3) return 0;
    ptrdiff_t distance = is_in_binding(address) ? distance_to_program(address, frame) : 0;
    lock();
    struct caller *caller = add_caller(address, function, distance);
    /* A binding whose frame keeps changing its size stands for its callers. */
    if (caller->distance && caller->distance != distance && ++caller->surprises > MAX_SURPRISES) {
        caller->site = add_site(address, function);
        caller->distance = 0;
    }
    if (distance) caller = add_caller(frame[distance], function, 0);
    unlock();
    errno = saved_errno;
    return caller->site;
}

INLINE unsigned site_of(void *address, const char *function, void **frame) {
    struct caller *caller = place_of_caller(address, function);
    if (caller->address && caller->distance) caller = place_of_caller(frame[caller->distance], function);
    return caller->address && !caller->distance ? caller->site : learn_site(address, function, frame);
}
