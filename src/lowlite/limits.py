"""What lowlite refuses to exceed. Each is far above what real models need.

Past them a few damaged bytes could claim gigabytes or hours. `docs/safety.md` lists them.
"""

# Of a file
MAX_RANK = 32
MAX_ELEMENTS = 2**30  # of a tensor whose elements are not all in the file
MAX_STRINGS = 2**24  # likewise; each one is a Python object
MAX_SPARSE_ELEMENTS = 2**24  # that a sparse tensor expands to, however few it stores
MAX_SPARSE_RATIO = 1000  # of expanded to stored elements, in a larger one
MAX_OPERATORS = 2**18
MAX_CALL_DEPTH = 32

# Of a program. Loops whose shapes change may be unrolled, and calls are inlined, so a file can
# ask for any number of operators. This limit is on top of a few visits to each one in the file.
MAX_UNROLLED_OPERATORS = 50_000
MAX_INDEX = 2**31 - 1  # vector lanes hold indices in 32 bits
MAX_MULTIPLY_ADDS = 2**42  # in one convolution or matrix product
MAX_POOLED_ELEMENTS = 2**36  # in all the windows of one pool
MAX_ARENA_BYTES = 2**33

# Of what is worked out in Python while compiling
MAX_FOLDED_BYTES = 2**32  # in one array
MAX_FOLDED_TRIPS = 2**17  # of a loop

# Of a language model's bundle
MAX_TOKENIZER_BYTES = 2**28  # once it is unpacked
MAX_TEMPLATE_SECONDS = 10  # to render a chat template
MAX_TEMPLATE_BYTES = 2**29  # of memory, in the process that renders it
MAX_TEMPLATE_CHARACTERS = 2**20  # that it adds to the messages
