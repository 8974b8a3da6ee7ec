/* The types of the tables in models.h, which describe the compiled models. tables.py has the same
   records, and writes that file.

   An interpreter owns one block of memory, its arena. It holds the variables, every graph's inputs
   and outputs, and the scratch memory. Code and weights are in the library, and never change. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LIST(type) struct { int count; const type *items; }
#define EACH(item, list) \
    for (__typeof__(&*(list).items) item = (list).items, end = item ? item + (list).count : NULL; \
         item != end; item++)

typedef const char *Text;
typedef LIST(int) Integers;

/* An input, an output or a variable tensor. The lists start with their length, as TFLite's do. */
typedef struct {
    int number; /* its index among all the tensors of its graph */
    Text name;
    int type;
    size_t element_bytes, offset;
    bool is_variable;
    Integers signature, scale_bits, zero_points;
    int quantized_axis;
} Port;

/* A size is `most`, unless it has a `place` in a vector of the sizes that vary. */
typedef struct { int most, place; } Axis;
typedef struct { LIST(Axis) axes; } Shape;

/* An offset in the library's data, or else in the arena. */
typedef struct { bool is_data; size_t offset; } Binding;

/* A graph, compiled for some input shapes. */
typedef struct {
    size_t code;
    LIST(Binding) bindings;
    LIST(Shape) shapes; /* of each port */
    LIST(Text) failures;
    /* If sizes vary: where the code reads those of the inputs, where it writes those of the
       outputs, and a function that works out the second from the first without a run. */
    size_t given, reported;
    void (*predict)(const int32_t *given, int32_t *reported);
} Variant;

/* Ports go by their number. The first `input_ports` of them are the inputs. */
typedef struct {
    LIST(Port) ports;
    int input_ports;
    Integers inputs, outputs, variables;
    LIST(Variant) variants;
} Graph;

typedef struct { Text name; int number; } Name;
typedef LIST(Name) Names;
typedef struct { Text key; int graph; Names inputs, outputs; } Signature;

/* A variable starts as a copy of the data at `initial`, as zeros, or as random bytes. */
typedef struct { size_t offset, bytes, initial; bool is_zero, is_random; } State;

typedef struct {
    Text name;
    uint64_t fingerprint; /* of its file */
    size_t arena_bytes, thread_bytes; /* the arena has the second for each further thread */
    size_t scratch;
    bool uses_team;
    LIST(State) states;
    LIST(Graph) graphs; /* the main one first */
    LIST(Signature) signatures;
    Signature main_signature; /* for a caller that names none */
} Model;

/* All the models, compiled for one kind of CPU. `share` and `serve` are the code of a team. */
typedef struct { LIST(Text) needs; size_t share, serve; LIST(Model) models; } Build;

extern const char lowlite_code[] __attribute__((visibility("hidden")));
extern const char lowlite_data[] __attribute__((visibility("hidden")));

/* For each `predict`. A quotient rounds down. */
static inline int64_t quotient(int64_t a, int64_t b) {
    return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}
static inline int64_t minimum(int64_t a, int64_t b) { return a < b ? a : b; }
