"""The export for browsers and Node: the host's plan, and its kernels as WebAssembly."""
