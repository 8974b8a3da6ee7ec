/* TensorFlow Lite's C API, for the models that lowlite has compiled into this library.

   Nothing here parses a model. A file is recognized by its fingerprint, and models.h has the rest.
   There is no global state, so any thread may use any interpreter, one thread at a time. */
#define _GNU_SOURCE
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "system.h"
#include "tables.h"
#include "models.h"
#include "team.h"

/* ---- The types whose layout TFLite fixes ---- */

typedef enum { OK = 0, FAILED = 1, CANCELLED = 8 } Status;
enum { ARENA_RW = 2, ARENA_RW_PERSISTENT = 3, NO_BUFFER_HANDLE = -1 };

typedef struct {
    int size, data[MOST_AXES];
} Dims;
typedef struct {
    float scale;
    int32_t zero_point;
} Params;
typedef struct {
    const int *scale, *zero_point;
    int32_t axis;
} Affine;
typedef struct {
    void (*function)(void *user_data, const char *, va_list);
    void *user_data;
} Reporter;
typedef struct Interpreter Interpreter;

typedef struct {
    int type;
    void *data;
    Dims *dims;
    Params params;
    int allocation_type;
    size_t bytes;
    const void *allocation;
    const char *name;
    void *delegate;
    int buffer_handle;
    bool data_is_stale, is_variable;
    struct {
        int is_affine;
        Affine *params;
    } quantization;
    void *sparsity;
    const int *dims_signature;
    /* TfLiteTensor ends here. */
    Dims own_dims;
    Affine own_affine;
    const Port *port;
    const Interpreter *owner;
    bool is_refused; /* its last resize failed */
} Tensor;

/* XNNPACK's options have grown over time. Writing more than the oldest would overrun a caller's. */
typedef struct {
    int32_t threads, unused[5];
} XnnpackOptions;

/* ---- The types that are opaque to callers ---- */

typedef struct {
    const Build *build;
    const Model *model;
} Loaded;
typedef struct {
    int threads, delegate_threads;
    bool is_cancellable;
    Reporter reporter;
} Options;
typedef struct {
    const void *maker;
    int64_t unused[6];
    int threads;
} Delegate;

/* One graph of an interpreter. It has no `variant` until its tensors are allocated. */
typedef struct {
    Interpreter *owner;
    const Graph *graph;
    const Variant *variant;
    Tensor *tensors;
} Runner;

typedef struct {
    Runner *runner;
    const Signature *signature;
} SignatureRunner;

struct Interpreter {
    const Model *model;
    Options options;
    void *memory;
    char *arena;
    Team *team;
    uint64_t table[MOST_FIELDS]; /* what the code is called with: see runtime/artifact.py */
    Runner runners[];
};

/* ---- Errors ---- */

static void call_reporter(Reporter reporter, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    reporter.function(reporter.user_data, format, arguments);
    va_end(arguments);
}

/* Names come from a model, so control characters are escaped. A reporter gets a format that takes
   no arguments, because go-tflite's does not pass them on. */
__attribute__((format(printf, 2, 3))) static Status fail(Reporter reporter, const char *format,
                                                         ...) {
    char message[1024], safe[4 * sizeof message], *end = safe;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (const char *c = message; *c; c++) {
        if (*c < ' ' || *c > '~') end += snprintf(end, 5, "\\x%02x", *c & 0xff);
        else *end++ = *c;
        if (*c == '%' && reporter.function) *end++ = '%';
    }
    *end = '\0';
    if (reporter.function) call_reporter(reporter, safe);
    else fprintf(stderr, "ERROR: %s\n", safe);
    return FAILED;
}

static void *allocate(Reporter reporter, size_t bytes) {
    void *memory = calloc(1, bytes ? bytes : 1);
    if (!memory) fail(reporter, "There is not enough memory for %zu bytes.", bytes);
    return memory;
}

/* ---- Models ---- */

EXPORT const char *TfLiteVersion(void) { return VERSION; }
EXPORT const char *TfLiteExtensionApisVersion(void) { return VERSION; }
EXPORT int TfLiteSchemaVersion(void) { return 3; }

/* SplitMix64's output for a seed and a position. For each position, it is a bijection. */
static uint64_t mixed(uint64_t x, uint64_t position) {
    x += position * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* A fingerprint is the sum of a file's size and its mixed words. This is one piece's part. */
static uint64_t fingerprint_of(const char *piece, size_t bytes, uint64_t offset) {
    uint64_t sum = bytes, word;
    size_t done = 0;
    for (; done + 8 <= bytes; done += 8) {
        memcpy(&word, piece + done, 8);
        sum += mixed(word, (offset + done) / 8);
    }
    if (done == bytes) return sum;
    word = 0;
    memcpy(&word, piece + done, bytes - done);
    return sum + mixed(word, (offset + done) / 8);
}

/* The first build that this CPU can run. They are listed best first. */
static const Build *best_build(Reporter reporter) {
    const char *missing = NULL;
    EACH(build, BUILDS) {
        missing = NULL;
        EACH(need, build->needs)
            if (!missing && !has_feature(*need)) missing = *need;
        if (!missing) return build;
    }
    fail(reporter,
         "This library's code needs %s, which this CPU lacks. Run `lowlite export --to "
         "library` again, and add a --cpu that names this CPU or an older one.",
         missing);
    return NULL;
}

static Loaded *load(uint64_t fingerprint, const char *name, Reporter reporter) {
    const Build *build = best_build(reporter);
    if (!build) return NULL;
    EACH(model, build->models) {
        if (model->fingerprint != fingerprint) continue;
        Loaded *loaded = allocate(reporter, sizeof *loaded);
        if (loaded) *loaded = (Loaded){build, model};
        return loaded;
    }
    fail(reporter,
         "%s is not one of the models in this library. Add it with `lowlite export --to "
         "library`. Models are matched by content, and the library has those of %s.",
         name, MODEL_NAMES);
    return NULL;
}

EXPORT Loaded *TfLiteModelCreateWithErrorReporter(const void *content, size_t bytes,
                                                  void (*function)(void *, const char *, va_list),
                                                  void *user_data) {
    uint64_t fingerprint = content ? fingerprint_of(content, bytes, 0) : 0;
    return load(fingerprint, "The model", (Reporter){function, user_data});
}

EXPORT Loaded *TfLiteModelCreateFromFileWithErrorReporter(
    const char *path, void (*function)(void *, const char *, va_list), void *user_data) {
    Reporter reporter = {function, user_data};
    FILE *file = path ? fopen(path, "rb") : NULL;
    char piece[1 << 14];
    uint64_t fingerprint = 0, offset = 0;
    for (size_t bytes; file && (bytes = fread(piece, 1, sizeof piece, file)); offset += bytes)
        fingerprint += fingerprint_of(piece, bytes, offset);
    bool is_read = file && !ferror(file);
    if (file) fclose(file);
    if (is_read) return load(fingerprint, path, reporter);
    fail(reporter, "Cannot read the model file %s.", path ? path : "NULL");
    return NULL;
}

EXPORT Loaded *TfLiteModelCreate(const void *content, size_t bytes) {
    return TfLiteModelCreateWithErrorReporter(content, bytes, NULL, NULL);
}

EXPORT Loaded *TfLiteModelCreateFromFile(const char *path) {
    return TfLiteModelCreateFromFileWithErrorReporter(path, NULL, NULL);
}

EXPORT void TfLiteModelDelete(Loaded *loaded) { free(loaded); }

/* ---- Options ---- */

EXPORT Options *TfLiteInterpreterOptionsCreate(void) { return calloc(1, sizeof(Options)); }
EXPORT void TfLiteInterpreterOptionsDelete(Options *options) { free(options); }
EXPORT void TfLiteInterpreterOptionsSetNumThreads(Options *options, int32_t n) {
    options->threads = n;
}

EXPORT Options *TfLiteInterpreterOptionsCopy(const Options *from) {
    Options *copy = TfLiteInterpreterOptionsCreate();
    if (copy) *copy = *from;
    return copy;
}

EXPORT void TfLiteInterpreterOptionsSetErrorReporter(
    Options *options, void (*function)(void *, const char *, va_list), void *user_data) {
    options->reporter = (Reporter){function, user_data};
}

EXPORT Status TfLiteInterpreterOptionsEnableCancellation(Options *options, bool is_enabled) {
    options->is_cancellable = is_enabled;
    return OK;
}

/* Every operator is already compiled, so a delegate has nothing to do. But many programs ask for
   threads through XNNPACK's options, so its delegate carries their number. */
EXPORT XnnpackOptions TfLiteXNNPackDelegateOptionsDefault(void) { return (XnnpackOptions){0}; }
EXPORT void TfLiteXNNPackDelegateDelete(Delegate *delegate) { free(delegate); }

EXPORT Delegate *TfLiteXNNPackDelegateCreate(const XnnpackOptions *options) {
    Delegate *delegate = malloc(sizeof *delegate);
    if (delegate)
        *delegate = (Delegate){.maker = &BUILDS, .threads = options ? options->threads : 0};
    return delegate;
}

EXPORT void TfLiteInterpreterOptionsAddDelegate(Options *options, const Delegate *delegate) {
    if (delegate && delegate->maker == &BUILDS) options->delegate_threads = delegate->threads;
}

/* These choose kernels too. Bindings refer to them, and would not link without them. */
EXPORT void TfLiteInterpreterOptionsAddOperator(void) {}
EXPORT void TfLiteInterpreterOptionsAddBuiltinOp(void) {}
EXPORT void TfLiteInterpreterOptionsAddCustomOp(void) {}
EXPORT void TfLiteInterpreterOptionsSetUseNNAPI(void) {}
EXPORT void TfLiteInterpreterOptionsSetEnableDelegateFallback(void) {}
EXPORT Status TfLiteInterpreterModifyGraphWithDelegate(void) { return OK; }

/* ---- Tensors ---- */

/* A program gets NULL where TFLite has a tensor: for an inner one, or of a model that this library
   lacks. That has been reported, and many programs never check. So NULL is an empty tensor. */
static const Tensor *or_empty(const Tensor *tensor) {
    static Dims no_axes;
    static const Tensor empty = {.dims = &no_axes, .name = ""};
    return tensor ? tensor : &empty;
}

EXPORT int TfLiteTensorType(const Tensor *tensor) { return or_empty(tensor)->type; }
EXPORT int32_t TfLiteTensorNumDims(const Tensor *tensor) { return or_empty(tensor)->dims->size; }
EXPORT size_t TfLiteTensorByteSize(const Tensor *tensor) { return or_empty(tensor)->bytes; }
EXPORT void *TfLiteTensorData(const Tensor *tensor) { return or_empty(tensor)->data; }
EXPORT const char *TfLiteTensorName(const Tensor *tensor) { return or_empty(tensor)->name; }

EXPORT Params TfLiteTensorQuantizationParams(const Tensor *tensor) {
    return or_empty(tensor)->params;
}

EXPORT int32_t TfLiteTensorDim(const Tensor *tensor, int32_t axis) {
    return axis >= 0 && axis < TfLiteTensorNumDims(tensor) ? tensor->dims->data[axis] : -1;
}

static Status copy(const Tensor *tensor, void *to, const void *from, size_t bytes) {
    if (bytes != tensor->bytes)
        return fail(tensor->owner->options.reporter,
                    "Tensor '%s' has %zu bytes, but the buffer has %zu.", tensor->name,
                    tensor->bytes, bytes);
    if (bytes) memmove(to, from, bytes);
    return OK;
}

EXPORT Status TfLiteTensorCopyFromBuffer(Tensor *tensor, const void *buffer, size_t bytes) {
    return tensor ? copy(tensor, tensor->data, buffer, bytes) : FAILED;
}

EXPORT Status TfLiteTensorCopyToBuffer(const Tensor *tensor, void *buffer, size_t bytes) {
    return tensor ? copy(tensor, buffer, tensor->data, bytes) : FAILED;
}

static void set_dims(Tensor *tensor, const int *sizes, int rank) {
    tensor->dims->size = rank;
    tensor->bytes = tensor->port->element_bytes;
    for (int i = 0; i < rank; i++) tensor->bytes *= tensor->dims->data[i] = sizes[i];
}

/* `varying` has the sizes that vary. Without it they are 1, as a converter declares them. */
static void set_shape(Tensor *tensor, const Shape *shape, const int32_t *varying) {
    int sizes[MOST_AXES], rank = 0;
    EACH(axis, shape->axes) {
        int size = axis->place < 0 ? axis->most : varying ? varying[axis->place] : 1;
        sizes[rank++] = size < 0 ? 0 : size > axis->most ? axis->most : size;
    }
    set_dims(tensor, sizes, rank);
}

static void describe(Tensor *tensor, const Port *port, const Interpreter *owner) {
    *tensor = (Tensor){
        .type = port->type,
        .data = owner->arena + port->offset,
        .dims = &tensor->own_dims,
        .allocation_type = port->is_variable ? ARENA_RW_PERSISTENT : ARENA_RW,
        .name = port->name,
        .buffer_handle = NO_BUFFER_HANDLE,
        .is_variable = port->is_variable,
        .dims_signature = port->signature.items,
        .port = port,
        .owner = owner,
        .own_affine = {port->scale_bits.items, port->zero_points.items, port->quantized_axis},
    };
    if (!port->scale_bits.count) return;
    tensor->quantization.is_affine = 1;
    tensor->quantization.params = &tensor->own_affine;
    if (port->scale_bits.items[0] > 1) return;
    memcpy(&tensor->params.scale, &port->scale_bits.items[1], sizeof(float));
    tensor->params.zero_point = port->zero_points.items[1];
}

/* ---- Running a graph ---- */

static Tensor *tensor_at(const Runner *runner, int index) {
    for (int i = 0; i < runner->graph->ports.count; i++)
        if (runner->graph->ports.items[i].number == index) return &runner->tensors[i];
    return NULL;
}

static bool fits(const Shape *shape, const int *sizes, int rank) {
    if (rank != shape->axes.count) return false;
    EACH(axis, shape->axes) {
        int size = *sizes++;
        if (size > axis->most || size < (axis->place < 0 ? axis->most : 1)) return false;
    }
    return true;
}

static void reset_state(Interpreter *interpreter, const State *state) {
    char *memory = interpreter->arena + state->offset;
    if (state->is_random) {
        static uint64_t draws; /* tells apart interpreters that get one address in one clock tick */
        uint64_t seed = mixed(time(NULL), clock()) ^ (uintptr_t)memory;
        for (size_t i = 0; i < state->bytes; i++)
            memory[i] = (char)mixed(seed, __atomic_add_fetch(&draws, 1, __ATOMIC_RELAXED));
    } else if (state->is_zero) memset(memory, 0, state->bytes);
    else memcpy(memory, lowlite_data + state->initial, state->bytes);
}

/* Variable tensors only. TFLite never resets resource variables. */
static Status reset_variables(const Runner *runner) {
    EACH(port, runner->graph->ports)
        EACH(state, runner->owner->model->states)
            if (port->is_variable && state->offset == port->offset)
                reset_state(runner->owner, state);
    return OK;
}

/* TFLite's resize does not fail, so many programs check only the allocation that follows. They
   must not go on to fill a larger tensor than there is, so a refusal is remembered until then. */
static Status resize(Runner *runner, Tensor *input, const int *sizes, int rank) {
    if (!input) return FAILED;
    input->is_refused = true;
    EACH(variant, runner->graph->variants)
        if (fits(&variant->shapes.items[input - runner->tensors], sizes, rank))
            input->is_refused = false;
    if (input->is_refused) {
        char text[256] = "";
        for (int i = 0, n = 0; i < rank && n < (int)sizeof text; i++)
            n += snprintf(text + n, sizeof text - n, i ? ",%d" : "%d", sizes[i]);
        return fail(runner->owner->options.reporter,
                    "This library has no code for input '%s' of %s with shape [%s]. "
                    "Run `lowlite export --to library` again, and add --shape '%s=%s'.",
                    input->name, runner->owner->model->name, text, input->name, text);
    }
    if (rank != input->dims->size) runner->variant = NULL;
    for (int i = 0; i < rank; i++)
        if (sizes[i] != input->dims->data[i]) runner->variant = NULL;
    set_dims(input, sizes, rank);
    return OK;
}

static void shape_outputs(Runner *runner) {
    const Variant *variant = runner->variant;
    const int32_t *reported = (int32_t *)(runner->owner->arena + variant->reported);
    for (int i = runner->graph->input_ports; i < runner->graph->ports.count; i++)
        set_shape(&runner->tensors[i], &variant->shapes.items[i], reported);
}

static bool suits(const Runner *runner, const Variant *variant) {
    for (int i = 0; i < runner->graph->input_ports; i++) {
        const Dims *dims = runner->tensors[i].dims;
        if (!fits(&variant->shapes.items[i], dims->data, dims->size)) return false;
    }
    return true;
}

static void adopt(Runner *runner, const Variant *variant) {
    char *arena = runner->owner->arena;
    int32_t *given = (int32_t *)(arena + variant->given);
    for (int i = 0; i < runner->graph->input_ports; i++) {
        const Shape *shape = &variant->shapes.items[i];
        for (int axis = 0; axis < shape->axes.count; axis++) {
            int place = shape->axes.items[axis].place;
            if (place >= 0) given[place] = runner->tensors[i].dims->data[axis];
        }
    }
    if (variant->predict) variant->predict(given, (int32_t *)(arena + variant->reported));
    runner->variant = variant;
    shape_outputs(runner);
}

/* The arena has room for every variant, so this only chooses one. No tensor ever moves. */
static Status allocate_tensors(Runner *runner) {
    Reporter reporter = runner->owner->options.reporter;
    const char *model = runner->owner->model->name;
    if (!runner->graph->variants.count)
        return fail(reporter, "This library lacks the main graph of %s. Use a signature.", model);
    for (int i = 0; i < runner->graph->input_ports; i++) {
        if (!runner->tensors[i].is_refused) continue;
        runner->variant = NULL;
        return fail(reporter, "Input '%s' was not resized. Give it a shape that this library has.",
                    runner->tensors[i].name);
    }
    if (runner->variant) return OK;
    EACH(variant, runner->graph->variants) {
        if (!suits(runner, variant)) continue;
        adopt(runner, variant);
        return reset_variables(runner);
    }
    return fail(reporter,
                "This library has no code for these input shapes of %s together. "
                "Run `lowlite export --to library` again, and add a --shape for each input.",
                model);
}

static Status invoke(Runner *runner) {
    Interpreter *owner = runner->owner;
    const Variant *variant = runner->variant;
    if (!variant)
        return fail(owner->options.reporter,
                    "The model is not ready to run. Allocate its tensors first.");
    uint64_t *field = &owner->table[TABLE_FIRST_BINDING];
    EACH(binding, variant->bindings)
        *field++ = (uintptr_t)(binding->is_data ? lowlite_data : owner->arena) + binding->offset;
    set_field(&owner->table[TABLE_STOP_FLAG], 0, 0);
    int32_t (*entry)(uint64_t *) = (int32_t (*)(uint64_t *))(lowlite_code + variant->code);
    int32_t status = entry(owner->table);
    if (status == TABLE_STOPPED) return CANCELLED;
    if (status) return fail(owner->options.reporter, "%s", variant->failures.items[status - 1]);
    if (variant->predict) shape_outputs(runner);
    return OK;
}

static Status cancel(Interpreter *interpreter) {
    if (!interpreter->options.is_cancellable) return FAILED;
    set_field(&interpreter->table[TABLE_STOP_FLAG], 0, 1);
    return OK;
}

/* ---- Interpreters. Some programs never check for NULL, so a NULL interpreter only fails. ---- */

EXPORT void TfLiteInterpreterDelete(Interpreter *interpreter) {
    if (!interpreter) return;
    stop_team(interpreter->team);
    for (int i = 0; i < interpreter->model->graphs.count; i++)
        free(interpreter->runners[i].tensors);
    free(interpreter->memory);
    free(interpreter);
}

/* More threads than cores would only wait for each other. */
static int team_size(Options options) {
    int size = options.threads > 1 ? options.threads : 1;
    if (size < options.delegate_threads) size = options.delegate_threads;
    return minimum(size, core_count());
}

static bool set_up(Interpreter *self, const Build *build) {
    const Model *model = self->model;
    Options options = self->options;
    int threads = model->uses_team ? team_size(options) : 1;
    size_t bytes = model->arena_bytes + (threads - 1) * model->thread_bytes;
    if (!(self->memory = allocate(options.reporter, bytes + ALIGNMENT))) return false;
    self->arena = aligned(self->memory, ALIGNMENT);
    self->table[TABLE_SCRATCH] = (uintptr_t)(self->arena + model->scratch);
    EACH(state, model->states)
        if (state->is_random || !state->is_zero) reset_state(self, state);

    Runner *runner = self->runners;
    EACH(graph, model->graphs) {
        Tensor *tensors = allocate(options.reporter, graph->ports.count * sizeof *tensors);
        if (!tensors) return false;
        *runner++ = (Runner){.owner = self, .graph = graph, .tensors = tensors};
        for (int i = 0; i < graph->ports.count; i++) {
            describe(&tensors[i], &graph->ports.items[i], self);
            set_shape(&tensors[i], &graph->variants.items->shapes.items[i], NULL);
        }
    }

    if (!model->uses_team) return true;
    if (!(self->team = start_team(build, threads))) return false;
    self->table[TABLE_TEAM] = (uintptr_t)self->team->fields;
    return true;
}

EXPORT Interpreter *TfLiteInterpreterCreate(const Loaded *loaded, const Options *given) {
    if (!loaded) return NULL;
    Options options = given ? *given : (Options){0};
    size_t bytes = sizeof(Interpreter) + loaded->model->graphs.count * sizeof(Runner);
    Interpreter *interpreter = allocate(options.reporter, bytes);
    if (!interpreter) return NULL;
    interpreter->model = loaded->model;
    interpreter->options = options;
    if (set_up(interpreter, loaded->build)) return interpreter;
    TfLiteInterpreterDelete(interpreter);
    return NULL;
}

EXPORT Interpreter *TfLiteInterpreterCreateWithSelectedOps(const Loaded *loaded,
                                                           const Options *options) {
    return TfLiteInterpreterCreate(loaded, options);
}

static const Graph *main_graph(const Interpreter *self) {
    static const Graph none;
    return self ? self->model->graphs.items : &none;
}

static int index_in(Integers indices, int32_t position) {
    return position >= 0 && position < indices.count ? indices.items[position] : -1;
}

static Tensor *tensor_in(const Interpreter *self, Integers indices, int32_t position) {
    return self ? tensor_at(self->runners, index_in(indices, position)) : NULL;
}

EXPORT int32_t TfLiteInterpreterGetInputTensorCount(const Interpreter *self) {
    return main_graph(self)->inputs.count;
}
EXPORT int32_t TfLiteInterpreterGetOutputTensorCount(const Interpreter *self) {
    return main_graph(self)->outputs.count;
}
EXPORT int32_t TfLiteInterpreterGetVariableTensorCount(const Interpreter *self) {
    return main_graph(self)->variables.count;
}
EXPORT const int *TfLiteInterpreterInputTensorIndices(const Interpreter *self) {
    return main_graph(self)->inputs.items;
}
EXPORT const int *TfLiteInterpreterOutputTensorIndices(const Interpreter *self) {
    return main_graph(self)->outputs.items;
}

EXPORT int32_t TfLiteInterpreterGetInputTensorIndex(const Interpreter *self, int32_t position) {
    return index_in(main_graph(self)->inputs, position);
}

EXPORT int32_t TfLiteInterpreterGetOutputTensorIndex(const Interpreter *self, int32_t position) {
    return index_in(main_graph(self)->outputs, position);
}

EXPORT Tensor *TfLiteInterpreterGetInputTensor(const Interpreter *self, int32_t position) {
    return tensor_in(self, main_graph(self)->inputs, position);
}

EXPORT Tensor *TfLiteInterpreterGetOutputTensor(const Interpreter *self, int32_t position) {
    return tensor_in(self, main_graph(self)->outputs, position);
}

EXPORT Tensor *TfLiteInterpreterGetVariableTensor(const Interpreter *self, int32_t position) {
    return tensor_in(self, main_graph(self)->variables, position);
}

EXPORT Tensor *TfLiteInterpreterGetTensor(const Interpreter *self, int index) {
    Tensor *tensor = self ? tensor_at(self->runners, index) : NULL;
    if (self && !tensor)
        fail(self->options.reporter,
             "Tensor %d of %s is not an input, an output or a variable, so the "
             "compiled code does not keep it. Make it an output of the model.",
             index, self->model->name);
    return tensor;
}

EXPORT Status TfLiteInterpreterResizeInputTensor(Interpreter *self, int32_t position,
                                                 const int *sizes, int32_t rank) {
    return self
               ? resize(self->runners, TfLiteInterpreterGetInputTensor(self, position), sizes, rank)
               : FAILED;
}

EXPORT Status TfLiteInterpreterAllocateTensors(Interpreter *self) {
    return self ? allocate_tensors(self->runners) : FAILED;
}
EXPORT Status TfLiteInterpreterResetVariableTensors(Interpreter *self) {
    return self ? reset_variables(self->runners) : FAILED;
}
EXPORT Status TfLiteInterpreterInvoke(Interpreter *self) {
    return self ? invoke(self->runners) : FAILED;
}
EXPORT Status TfLiteInterpreterCancel(Interpreter *self) { return self ? cancel(self) : FAILED; }

/* ---- Signatures ---- */

EXPORT int32_t TfLiteInterpreterGetSignatureCount(const Interpreter *self) {
    return self ? self->model->signatures.count : 0;
}

EXPORT const char *TfLiteInterpreterGetSignatureKey(const Interpreter *self, int32_t position) {
    bool exists = position >= 0 && position < TfLiteInterpreterGetSignatureCount(self);
    return exists ? self->model->signatures.items[position].key : NULL;
}

EXPORT SignatureRunner *TfLiteInterpreterGetSignatureRunner(Interpreter *self, const char *key) {
    if (!self) return NULL;
    const Signature *found = key ? NULL : &self->model->main_signature;
    EACH(signature, self->model->signatures)
        if (!found && !strcmp(key, signature->key)) found = signature;
    if (!found) {
        fail(self->options.reporter, "This library has no signature '%s' of %s.", key,
             self->model->name);
        return NULL;
    }
    SignatureRunner *made = allocate(self->options.reporter, sizeof *made);
    if (made) *made = (SignatureRunner){&self->runners[found->graph], found};
    return made;
}

static const char *name_in(Names names, int32_t position) {
    return position >= 0 && position < names.count ? names.items[position].name : NULL;
}

static Tensor *tensor_named(const SignatureRunner *self, Names names, const char *name) {
    EACH(each, names)
        if (name && !strcmp(name, each->name)) return tensor_at(self->runner, each->number);
    fail(self->runner->owner->options.reporter, "Signature '%s' has no such tensor as '%s'.",
         self->signature->key, name ? name : "");
    return NULL;
}

EXPORT size_t TfLiteSignatureRunnerGetInputCount(const SignatureRunner *self) {
    return self->signature->inputs.count;
}
EXPORT size_t TfLiteSignatureRunnerGetOutputCount(const SignatureRunner *self) {
    return self->signature->outputs.count;
}

EXPORT const char *TfLiteSignatureRunnerGetInputName(const SignatureRunner *self,
                                                     int32_t position) {
    return name_in(self->signature->inputs, position);
}

EXPORT const char *TfLiteSignatureRunnerGetOutputName(const SignatureRunner *self,
                                                      int32_t position) {
    return name_in(self->signature->outputs, position);
}

EXPORT Tensor *TfLiteSignatureRunnerGetInputTensor(const SignatureRunner *self, const char *name) {
    return tensor_named(self, self->signature->inputs, name);
}

EXPORT Tensor *TfLiteSignatureRunnerGetOutputTensor(const SignatureRunner *self, const char *name) {
    return tensor_named(self, self->signature->outputs, name);
}

EXPORT Status TfLiteSignatureRunnerResizeInputTensor(SignatureRunner *self, const char *name,
                                                     const int *sizes, int32_t rank) {
    return resize(self->runner, TfLiteSignatureRunnerGetInputTensor(self, name), sizes, rank);
}

EXPORT Status TfLiteSignatureRunnerAllocateTensors(SignatureRunner *self) {
    return allocate_tensors(self->runner);
}
EXPORT Status TfLiteSignatureRunnerInvoke(SignatureRunner *self) { return invoke(self->runner); }
EXPORT Status TfLiteSignatureRunnerCancel(SignatureRunner *self) {
    return cancel(self->runner->owner);
}
EXPORT void TfLiteSignatureRunnerDelete(SignatureRunner *self) { free(self); }
