"""The CPU device: kernels become vector machine code, through LLVM."""
