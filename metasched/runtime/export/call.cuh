inline int64_t size_floordiv(int64_t a, int64_t b) { return b ? a / b - (a % b && (a ^ b) < 0) : 0; }
inline int64_t size_mod(int64_t a, int64_t b) { return b ? a - size_floordiv(a, b) * b : 0; }
inline int64_t size_mul(int64_t a, int64_t b) { return a * b; }
inline int64_t size_min(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t size_max(int64_t a, int64_t b) { return a > b ? a : b; }

// One call's work on its stream. After a failure it does nothing more, but free its memory.
struct Call {
  struct Copy { void *to, *from; int64_t bytes; };
  struct Grid { int64_t x, y, z; };

  cudaStream_t stream;
  cudaError_t error = cudaSuccess;
  std::vector<void *> taken = {};
  std::vector<Copy> results = {};

  void *take(int64_t bytes) {
    void *memory = nullptr;
    if (!error) error = cudaMallocAsync(&memory, size_max(bytes, 1), stream);
    if (memory) taken.push_back(memory);
    return memory;
  }

  void copy(Copy what) {
    if (!error) error = cudaMemcpyAsync(what.to, what.from, what.bytes, cudaMemcpyDefault, stream);
  }

  // The kernels load and store 16 bytes at a time.
  void *input(const void *given, int64_t bytes) {
    if ((uintptr_t)given % 16 == 0) return (void *)given;
    void *aligned = take(bytes);
    copy({aligned, (void *)given, bytes});
    return aligned;
  }

  void *output(void *given, int64_t bytes) {
    if ((uintptr_t)given % 16 == 0) return given;
    results.push_back({given, take(bytes), bytes});
    return results.back().from;
  }

  void *updated(void *given, int64_t bytes) {
    void *aligned = input(given, bytes);
    if (aligned != given) results.push_back({given, aligned, bytes});
    return aligned;
  }

  template <class T> void *symbol(T &array) {
    void *address = nullptr;
    if (!error) error = cudaGetSymbolAddress(&address, array);
    return address;
  }

  void clear(void *status) {
    if (!error) error = cudaMemsetAsync(status, 0, sizeof(int), stream);
  }

  void launch(void *kernel, Grid grid, dim3 block, int shared, std::vector<void *> arguments) {
    if (grid.x <= 0 || grid.y <= 0 || grid.z <= 0) return;
    if (!error && shared > 48 << 10)
      error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
    const dim3 blocks(grid.x, grid.y, grid.z);
    if (!error) error = cudaLaunchKernel(kernel, blocks, block, arguments.data(), shared, stream);
  }

  // It waits for the work, since the next call may be on another stream.
  template <class Work> void once_for_each_device(Work work) {
    static std::mutex mutex;
    static std::set<int> done;
    const std::lock_guard<std::mutex> lock(mutex);
    int device = 0;
    if (!error) error = cudaGetDevice(&device);
    if (error || done.count(device)) return;
    work();
    if (!error) error = cudaStreamSynchronize(stream);
    if (!error) done.insert(device);
  }

  // It waits for the stream only if there are bounds checks, whose outcome is at `status`.
  int finish(void *status) {
    int failure = 0;
    if (status) copy({&failure, status, sizeof failure});
    if (status && !error) error = cudaStreamSynchronize(stream);
    if (!failure) for (const Copy &each : results) copy(each);
    for (void *memory : taken) cudaFreeAsync(memory, stream);
    if (error == cudaErrorMemoryAllocation) return METASCHED_OUT_OF_MEMORY;
    return error ? METASCHED_CUDA_FAILED : failure;
  }
};
