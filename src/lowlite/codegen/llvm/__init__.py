"""Writing LLVM's text, and having LLVM compile it."""
