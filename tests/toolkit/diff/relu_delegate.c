/* A LiteRT delegate that takes every RELU, in float32.

   Options: `ceiling` clips the results, which is a fault only for some layers' values; `crash`
   ends the process; `idle` takes nothing. The structures are the beginnings of those in LiteRT's
   classic C interface. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RELU = 19 };

typedef struct { int size, data[]; } Integers;
typedef struct { int type; float *data; void *unused[3]; size_t bytes; void *rest[8]; } Tensor;
typedef struct { Integers *inputs, *outputs; } Node;
typedef struct Context Context;
typedef struct {
    void *init, *free, *prepare;
    int (*invoke)(Context *, Node *);
    void *profiling_string;
    int code;
    const char *name;
    int version;
    void *rest[3];
} Registration;
struct Context {
    size_t tensor_count;
    int (*get_plan)(Context *, Integers **);
    Tensor *tensors;
    void *unused[4];
    int (*get_node)(Context *, int, Node **, Registration **);
    int (*replace)(Context *, Registration, Integers *, void *);
};
typedef struct Delegate { void *data; int (*prepare)(Context *, struct Delegate *); void *rest[5]; } Delegate;

static float ceiling = 1e30f;
static int crash, idle;

static int invoke(Context *context, Node *node) {
    if (crash) _Exit(99);
    Tensor *x = &context->tensors[node->inputs->data[0]], *y = &context->tensors[node->outputs->data[0]];
    for (size_t i = 0; i < x->bytes / sizeof(float); i++)
        y->data[i] = x->data[i] < 0 ? 0 : x->data[i] > ceiling ? ceiling : x->data[i];
    return 0;
}

/* One node at a time, so that each partition has one input and one output. */
static int prepare(Context *context, Delegate *delegate) {
    Registration kernel = {.invoke = invoke, .name = "relu", .version = 1}, *found;
    Integers *plan, *one = malloc(2 * sizeof(int));
    Node *node;
    context->get_plan(context, &plan);
    int status = 0, count = idle ? 0 : plan->size;
    for (int index = 0; index < count && !status; index++) {
        context->get_node(context, index, &node, &found);
        one->size = 1, one->data[0] = index;
        if (found->code == RELU) status = context->replace(context, kernel, one, delegate);
    }
    free(one);
    return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    static Delegate delegate = {.prepare = prepare};
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(keys[i], "ceiling")) ceiling = atof(values[i]);
        crash |= !strcmp(keys[i], "crash");
        idle |= !strcmp(keys[i], "idle");
    }
    puts("Delegates like to announce themselves.");
    fflush(stdout);
    return &delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {}
