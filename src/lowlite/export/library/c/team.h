/* An interpreter's threads. The generated code shares out the work, through the memory that
   runtime/team_layout.py describes. This file only supplies that memory and the threads. */

typedef struct {
    Thread thread;
    Semaphore lock;
    char *fields;
    int64_t seat;
    void (*serve)(char *fields, int64_t seat);
} Worker;

typedef struct {
    char *fields;
    long process; /* that has the workers */
    int count;
    Worker workers[];
} Team;

static void *aligned(void *memory, size_t alignment) {
    return (char *)memory + -(uintptr_t)memory % alignment;
}

static void set_field(void *record, size_t offset, uint64_t value) {
    __atomic_store_n((uint64_t *)((char *)record + offset), value, __ATOMIC_SEQ_CST);
}

static ThreadResult work(void *argument) {
    Worker *worker = argument;
    worker->serve(worker->fields, worker->seat);
    return 0;
}

/* The caller is one of the `size`. If a worker cannot start, the others do its share. */
static Team *start_team(const Build *build, int size) {
    Team *team =
        calloc(1, sizeof *team + size * sizeof(Worker) + TEAM_SEATS + (size + 1) * TEAM_LINE);
    if (!team) return NULL;
    team->process = process_id();
    char *fields = team->fields = aligned(team->workers + size, TEAM_LINE);
    set_field(fields, TEAM_SHARE_FUNCTION, (uintptr_t)(lowlite_code + build->share));
    set_field(fields, TEAM_LOCK_FUNCTION, (uintptr_t)wait_semaphore);
    set_field(fields, TEAM_UNLOCK_FUNCTION, (uintptr_t)post_semaphore);
    set_field(fields, TEAM_YIELD_FUNCTION, (uintptr_t)yield_core);
    set_field(fields, TEAM_SIZE, size);
    for (int seat = 1; seat < size; seat++) {
        Worker *worker = &team->workers[team->count];
        *worker = (Worker){.fields = fields, .seat = seat};
        worker->serve = (void (*)(char *, int64_t))(uintptr_t)(lowlite_code + build->serve);
        set_field(fields, TEAM_SEATS + seat * TEAM_LINE + TEAM_LOCK, (uintptr_t)&worker->lock);
        if (!make_semaphore(&worker->lock)) break;
        if (!start_thread(&worker->thread, work, worker)) {
            free_semaphore(&worker->lock);
            break;
        }
        team->count++;
    }
    return team;
}

static void stop_team(Team *team) {
    if (!team) return;
    if (team->process != process_id()) team->count = 0; /* a fork copies no threads */
    set_field(team->fields, TEAM_SIZE, 0);
    for (Worker *worker = team->workers; worker < team->workers + team->count; worker++) {
        post_semaphore(&worker->lock);
        join_thread(worker->thread);
        free_semaphore(&worker->lock);
    }
    free(team);
}
