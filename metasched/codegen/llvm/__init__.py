"""The CPU emitter: LLVM IR with explicit vectors."""
