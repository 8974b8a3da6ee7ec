
/* The most stack that a call uses, that and the arena together, and the code with its weights. */
#define ${PREFIX}_STACK_BYTES $stack
#define ${PREFIX}_RAM_BYTES $ram
#define ${PREFIX}_FLASH_BYTES $flash

/* If this is 0, a run overwrites the inputs, and writing an input may overwrite the outputs. */
#define ${PREFIX}_KEEPS_INPUTS $keeps_inputs
