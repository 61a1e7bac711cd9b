"""The compiler for CPUs. A graph goes through these passes, in order:

    arithmetic   fuses multiplications with additions, and turns divisions into multiplications
    reshapes     takes out the reshapes around a product
    layout       chooses the axis along which each matrix is stored, and so along which the vectors run
    fusion       groups the nodes into kernels
    memory       gives each stored matrix its place
    kernels      describes each kernel, apart from its sizes
    codegen      writes a kernel as LLVM IR, with `tiling`, `assembly` and `functions`
    machine      compiles that, by way of `cache`

`program` runs the passes, and `library` decides how much compiling each kernel deserves. `driver` is the
native loop that calls the kernels, and `engine` turns loops and their `operands` into `jobs` for it.

A run's bits depend on its graph alone. Each sum is one chain in index order, and exp and its kin are computed
here from +, × and ÷. Vectors, tiles and threads only ever run across independent results.
"""
