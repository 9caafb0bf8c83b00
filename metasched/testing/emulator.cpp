// Runs a CUDA kernel on one CPU thread, with a fiber for each thread of a block.
//
// The kernel is compiled with the thread and undefined-behaviour sanitizers but without their
// libraries. The hooks that they call are defined here, so that every access is checked before it
// happens, against CUDA's rules. The first fault ends the launch.
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

struct Index { unsigned x, y, z; };
// `unit` is the size of the elements that races are tracked for.
struct Buffer { char* start; size_t size, unit, writable; };

constexpr unsigned WARP = 32, MOST_THREADS = 1024, SEVERAL = MOST_THREADS;
// It stands for the writer after an atomic update, which may meet any number of others.
constexpr unsigned ATOMICS = SEVERAL + 1;
// It stands for the writer from the start of an asynchronous copy until that is waited for.
constexpr unsigned IN_FLIGHT = ATOMICS + 1, MOST_COPIES = 4096;
constexpr size_t STACK_BYTES = 4 << 20, MOST_SHARED_BYTES = 256 << 10;

extern "C" {
Index threadIdx, blockIdx, blockDim, gridDim;
// The room beyond the largest arena keeps a stray access from landing in other variables.
alignas(16) unsigned char arena[16 * MOST_SHARED_BYTES];
}

namespace {

// A phase is the time between two barriers of one block. Phases count from 1 in each launch.
struct History { uint32_t written, read, first_read; uint16_t writer, reader; };
enum State { READY, AT_BARRIER, AT_SHUFFLE, AT_INSTRUCTION, DONE };
// Where to go on, as `__builtin_setjmp` notes it.
struct Place { void* words[5]; };
struct Fiber {
  Place start, paused;
  State state;
  int line;
  unsigned lanes;
  int distance;  // To the lane that a shuffle takes from. Lower lanes are at negative ones.
  bool flips;  // Whether the distance flips bits of the lane's number instead.
  uint64_t offered, received;
  const char* instruction;
  const uint64_t* operands;
  uint32_t* results;
  unsigned groups, copy_count;
};
struct Copy { char *to, *from; unsigned bytes, read_bytes, group; };
// As `Access` in traffic.py.
struct Access { size_t thread, site, address, bytes, is_shared; };

Fiber fibers[MOST_THREADS];
Place scheduler;
char* stacks;
unsigned current, threads, fibers_made;
uint32_t phase, block_began;
void (*entry)(void**);
void** arguments;
Buffer *buffers, shared;
History **histories, *shared_history;
size_t buffer_count;
char report[512];
Copy copies[MOST_THREADS][MOST_COPIES];
bool is_noting;
Access* accesses;
size_t access_count;

void run_in_warp(Fiber* warp);

// `swapcontext` would make a system call each time, which costs far more than a thread's step.
// `noipa` keeps the compiler from concluding that nothing changes during a switch.
[[noreturn, gnu::noipa]] void go_to(Place& place) { __builtin_longjmp(place.words, 1); }

[[gnu::noipa]] void switch_places(Place& here, Place& there) {
  if (!__builtin_setjmp(here.words)) go_to(there);
}

void describe(const char* format, va_list values) {
  const int used = vsnprintf(report, sizeof report / 2, format, values);
  snprintf(report + used, sizeof report / 2, ", in block (%u, %u, %u)", blockIdx.x, blockIdx.y,
           blockIdx.z);
}

// In the scheduler.
bool refuse(const char* format, ...) {
  va_list values;
  va_start(values, format);
  describe(format, values);
  va_end(values);
  return false;
}

// In a fiber, which never goes on.
[[noreturn]] void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  describe(format, values);
  va_end(values);
  go_to(scheduler);
}

void suspend(State state) {
  fibers[current].state = state;
  switch_places(fibers[current].paused, scheduler);
}

void track_atomic(History& past, bool is_shared, size_t byte) {
  if (is_shared && past.written < block_began)
    fail("read of unwritten shared memory: thread %u updates byte %zu", current, byte);
  const uint32_t since = is_shared ? phase : 1;
  if (past.read >= since || (past.written >= since && past.writer != ATOMICS))
    fail("race: thread %u updates byte %zu atomically, which is also accessed plainly", current, byte);
  past.written = phase, past.writer = ATOMICS;
}

void track(History& past, bool writes, bool is_shared, size_t byte) {
  if (past.writer == IN_FLIGHT && past.written >= block_began)
    fail("unfinished copy: thread %u %s byte %zu of shared memory before its copy is waited for",
         current, writes ? "writes" : "reads", byte);
  if (past.writer == ATOMICS && (!is_shared || past.written == phase))
    fail("race: thread %u accesses byte %zu plainly, which is also updated atomically", current, byte);
  const char* place = is_shared ? "shared" : "global";
  const char* verb = writes ? "writes" : "reads";
  if (is_shared && !writes && past.written < block_began)
    fail("read of unwritten shared memory: thread %u reads byte %zu", current, byte);
  const bool written_elsewhere = past.written && past.written < block_began;
  const bool read_elsewhere = past.first_read && past.first_read < block_began;
  if (!is_shared && (written_elsewhere || (writes && read_elsewhere)))
    fail("race: thread %u %s byte %zu of a buffer that another block %s", current, verb, byte,
         written_elsewhere ? "writes" : "reads");
  if (past.written == phase && past.writer != current)
    fail("race: thread %u %s byte %zu of %s memory, which thread %u writes with no barrier between",
         current, verb, byte, place, past.writer);
  if (writes && past.read == phase && past.reader != current)
    fail("race: thread %u writes byte %zu of %s memory, which another reads with no barrier between",
         current, byte, place);
  if (writes) {
    past.written = phase, past.writer = current;
  } else {
    past.reader = past.read == phase && past.reader != current ? SEVERAL : current;
    past.read = phase;
    if (!past.first_read) past.first_read = phase;
  }
}

bool holds(const void* start, size_t size, const char* address, size_t bytes) {
  const size_t offset = address - (const char*)start;
  return offset < size && bytes <= size - offset;
}

void check(char* address, size_t bytes, bool writes, bool tracked, bool is_atomic = false) {
  if (holds(stacks + current * STACK_BYTES, STACK_BYTES, address, bytes)) return;
  const Buffer* buffer = &shared;
  History* history = shared_history;
  for (size_t n = 0; n < buffer_count && !holds(buffer->start, buffer->size, address, bytes); n++)
    buffer = &buffers[n], history = histories[n];
  const char* verb = writes ? "writes" : "reads";
  if (!holds(buffer->start, buffer->size, address, bytes)) {
    const Index* numbers[] = {&threadIdx, &blockIdx, &blockDim, &gridDim};
    for (const Index* number : numbers)
      if (!writes && holds(number, sizeof(Index), address, bytes)) return;
    fail("out-of-bounds access: thread %u %s %zu bytes outside every buffer", current, verb, bytes);
  }
  const size_t byte = address - buffer->start;
  if (bytes <= 16 && (uintptr_t)address % bytes)
    fail("misaligned access: thread %u %s %zu bytes at byte %zu", current, verb, bytes, byte);
  if (writes && !buffer->writable) fail("write to an input: thread %u writes byte %zu", current, byte);
  for (size_t at = byte; tracked && history && at < byte + bytes; at += buffer->unit) {
    if (is_atomic) track_atomic(history[at / buffer->unit], buffer == &shared, at);
    else track(history[at / buffer->unit], writes, buffer == &shared, at);
  }
}

void note(const void* site, char* address, size_t bytes) {
  if (!is_noting) return;
  const bool is_shared = holds(arena, shared.size, address, bytes);
  bool is_listed = is_shared || !bytes;
  for (size_t n = 0; n < buffer_count; n++)
    is_listed |= holds(buffers[n].start, buffers[n].size, address, bytes);
  if (!is_listed) return;
  if (!(access_count & (access_count + 1)))
    accesses = (Access*)realloc(accesses, 2 * (access_count + 1) * sizeof(Access));
  const size_t place = is_shared ? address - (char*)arena : (size_t)address;
  accesses[access_count++] = {current, (size_t)site, place, bytes, is_shared};
}

// The outermost frame of a fiber's stack. It never returns, so each block can start from it again.
void run_fiber() {
  if (!__builtin_setjmp(fibers[fibers_made].start.words)) go_to(scheduler);
  entry(arguments);
  fibers[current].state = DONE;
  go_to(scheduler);
}

[[gnu::noipa]] void make_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks + fibers_made * STACK_BYTES;
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_fiber, 0);
  if (!__builtin_setjmp(scheduler.words)) setcontext(&context);
  fibers_made++;
}

void resume(unsigned thread) {
  current = thread;
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y,
               thread / blockDim.x / blockDim.y};
  switch_places(scheduler, fibers[thread].paused);
}

// Lets go the lanes of this thread's shuffle, if all have come to it.
bool finish_shuffle(unsigned thread) {
  const Fiber& own = fibers[thread];
  Fiber* warp = fibers + thread / WARP * WARP;
  const unsigned lanes = own.lanes;
  const int distance = own.distance;
  if (!(lanes >> thread % WARP & 1)) return false;
  for (unsigned lane = 0; lane < WARP; lane++) {
    const Fiber& other = warp[lane];
    const bool met = &other < fibers + threads && other.state == AT_SHUFFLE &&
                     other.lanes == lanes && other.distance == distance &&
                     other.flips == own.flips;
    if (lanes >> lane & 1 && !met) return false;
  }
  for (unsigned lane = 0; lane < WARP; lane++) {
    const unsigned wanted = own.flips ? lane ^ distance : lane + distance;  // Below 0 it wraps.
    const unsigned source = wanted < WARP ? wanted : lane;
    if (!(lanes >> lane & 1)) continue;
    warp[lane].received = lanes >> source & 1 ? warp[source].offered : ~0ULL;
    warp[lane].state = READY;
  }
  return true;
}

// Runs the instruction of the warp that starts at this thread, if all its lanes have come to it.
bool finish_instruction(unsigned first) {
  Fiber* warp = fibers + first;
  for (unsigned lane = 0; lane < WARP; lane++)
    if (first + lane >= threads || warp[lane].state != AT_INSTRUCTION ||
        warp[lane].instruction != warp->instruction)
      return false;
  run_in_warp(warp);
  for (unsigned lane = 0; lane < WARP; lane++) warp[lane].state = READY;
  return true;
}

bool run_block() {
  block_began = ++phase;
  memset(arena, 0xff, shared.size);
  for (unsigned thread = 0; thread < threads; thread++) {
    if (thread == fibers_made) make_fiber();
    fibers[thread].paused = fibers[thread].start;
    fibers[thread].state = READY;
    fibers[thread].groups = fibers[thread].copy_count = 0;
  }
  for (;;) {
    bool moved = false;
    for (unsigned thread = 0; thread < threads && !*report; thread++)
      if (fibers[thread].state == READY) resume(thread);
    if (*report) return false;
    for (unsigned thread = 0; thread < threads; thread++)
      moved |= fibers[thread].state == AT_SHUFFLE && finish_shuffle(thread);
    for (unsigned thread = 0; thread < threads; thread += WARP) moved |= finish_instruction(thread);
    if (moved) continue;
    for (unsigned thread = 0; thread < threads; thread++)
      if (fibers[thread].state == AT_INSTRUCTION)
        return refuse("divergent instruction: not all of the warp of thread %u come to %s", thread,
                      fibers[thread].instruction);
    for (unsigned thread = 0; thread < threads; thread++)
      if (fibers[thread].state == AT_SHUFFLE)
        return refuse("divergent shuffle: the lanes %#x that thread %u names never all come to it",
                      fibers[thread].lanes, thread);
    const Fiber& first = fibers[0];
    for (unsigned thread = 0; thread < threads; thread++) {
      const Fiber& own = fibers[thread];
      if (own.state != first.state || (own.state == AT_BARRIER && own.line != first.line))
        return refuse("divergent barrier: threads 0 and %u do not both come to line %d", thread,
                      first.state == AT_BARRIER ? first.line : own.line);
    }
    if (first.state == DONE) return true;
    phase++;
    for (unsigned thread = 0; thread < threads; thread++) fibers[thread].state = READY;
  }
}

bool run_grid() {
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
        if (!run_block()) return false;
        is_noting = false;
      }
  return true;
}

struct Location { const char* file; unsigned line, column; };

}  // namespace

extern "C" {

// Before a launch: note the accesses of its first block.
void emulated_note_accesses() { is_noting = true, access_count = 0; }

// After that launch.
size_t emulated_accesses(const Access** first) { return *first = accesses, access_count; }

// `sizes` are the grid's and then the block's. Gives the fault, or an empty text.
const char* emulated_launch(void (*kernel)(void**), void** table, const Index* sizes,
                            size_t shared_bytes, Buffer* listed, size_t count) {
  gridDim = sizes[0], blockDim = sizes[1], threads = blockDim.x * blockDim.y * blockDim.z;
  if (!threads || threads > MOST_THREADS || shared_bytes > MOST_SHARED_BYTES)
    return "the launch is past CUDA's limits";
  if (!stacks) {
    void* mapped = mmap(0, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return "there is no memory for the threads' stacks";
    stacks = (char*)mapped;
  }
  entry = kernel, arguments = table, buffers = listed, buffer_count = count;
  shared = {(char*)arena, shared_bytes, 1, true};
  shared_history = (History*)calloc(shared_bytes + 1, sizeof(History));
  histories = (History**)calloc(count + 1, sizeof(History*));
  phase = *report = 0;
  for (size_t n = 0; n < count; n++) {
    if (!listed[n].writable) continue;
    histories[n] = (History*)calloc(listed[n].size / listed[n].unit + 1, sizeof(History));
    if (!histories[n]) strcpy(report, "there is no memory to track the accesses");
  }
  if (!*report) run_grid();
  is_noting = false;
  for (size_t n = 0; n < count; n++) free(histories[n]);
  free(histories), free(shared_history);
  return report;
}

void emulated_barrier(int line) {
  fibers[current].line = line;
  suspend(AT_BARRIER);
}

unsigned long long emulated_shuffle(unsigned lanes, unsigned long long bits, int distance,
                                    bool flips) {
  Fiber& own = fibers[current];
  own.lanes = lanes, own.offered = bits, own.distance = distance, own.flips = flips;
  suspend(AT_SHUFFLE);
  return own.received;
}

void emulated_atomic(void* address, unsigned bytes) { check((char*)address, bytes, true, true, true); }

int atomicCAS(int* address, int expected, int value) {
  check((char*)address, sizeof(int), true, false);
  const int old = *address;
  if (old == expected) *address = value;
  return old;
}

float __nv_half2float(unsigned short bits) {
  _Float16 half;
  memcpy(&half, &bits, sizeof half);
  return half;
}

unsigned short __nv_float2half_rn(float x) {
  const _Float16 half = x;
  unsigned short bits;
  memcpy(&bits, &half, sizeof bits);
  return bits;
}

// A volatile read declares that it may race or see unwritten memory, so only its place is checked.
#define HOOK(bytes, writes, tracked)                    \
  {                                                     \
    check(address, bytes, writes, tracked);             \
    note(__builtin_return_address(0), address, bytes);  \
  }
#define ACCESS_HOOKS(bytes)                                                 \
  void __tsan_read##bytes(char* address) HOOK(bytes, false, true)           \
  void __tsan_write##bytes(char* address) HOOK(bytes, true, true)           \
  void __tsan_volatile_read##bytes(char* address) HOOK(bytes, false, false) \
  void __tsan_volatile_write##bytes(char* address) HOOK(bytes, true, true)
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __tsan_read_range(char* address, size_t bytes) HOOK(bytes, false, true)
void __tsan_write_range(char* address, size_t bytes) HOOK(bytes, true, true)
void __tsan_init() {}

#define UNDEFINED(hook, what)                                       \
  void __ubsan_handle_##hook(const Location* at) {                  \
    fail(what ": thread %u, at line %u", current, at->line);        \
  }
UNDEFINED(out_of_bounds, "out-of-bounds access to an array")
UNDEFINED(add_overflow, "signed overflow")
UNDEFINED(sub_overflow, "signed overflow")
UNDEFINED(mul_overflow, "signed overflow")
UNDEFINED(negate_overflow, "signed overflow")
UNDEFINED(divrem_overflow, "undefined division")
UNDEFINED(shift_out_of_bounds, "undefined shift")
UNDEFINED(float_cast_overflow, "undefined conversion")
}
