"""`lowlite run`: a model on one set of files, on a folder, or on a cluster."""
