"""What each CPU can do, and what that costs. Nothing here needs LLVM."""
