"""From a dataflow program to kernels, their loops and their order."""
