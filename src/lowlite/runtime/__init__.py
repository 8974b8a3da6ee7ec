"""Loading and running compiled code. Nothing here needs the compiler or LLVM."""
