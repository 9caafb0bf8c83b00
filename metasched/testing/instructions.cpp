// The PTX instructions that kernels hold inline. It follows emulator.cpp in one unit.
//
// Which thread has which element is taken from NVIDIA's PTX manual, and written in its terms. The
// compiler states it in another way, and the tests compare it with CUTLASS's tables.
#include <math.h>

namespace {

struct Position { unsigned row, column; };

// The manual's groupID and threadID_in_group.
unsigned group_of(unsigned lane) { return lane >> 2; }
unsigned member_of(unsigned lane) { return lane % 4; }

Position place_in_a(unsigned terms, unsigned lane, unsigned i) {
  const unsigned group = group_of(lane), member = member_of(lane);
  if (terms == 8) return {i == 0 || i == 2 ? group : group + 8, i < 2 ? member : member + 4};
  if (terms == 16)
    return {i < 2 || (i >= 4 && i < 6) ? group : group + 8, member * 2 + (i & 1) + (i < 4 ? 0 : 8)};
  return {i < 4 || (i >= 8 && i < 12) ? group : group + 8, member * 4 + (i & 3) + (i < 8 ? 0 : 16)};
}

Position place_in_b(unsigned terms, unsigned lane, unsigned i) {
  const unsigned group = group_of(lane), member = member_of(lane);
  if (terms == 8) return {i == 0 ? member : member + 4, group};
  if (terms == 16) return {member * 2 + (i & 1) + (i < 2 ? 0 : 8), group};
  return {member * 4 + (i & 3) + (i < 4 ? 0 : 16), group};
}

Position place_in_c(unsigned lane, unsigned i) {
  return {i < 2 ? group_of(lane) : group_of(lane) + 8, member_of(lane) * 2 + (i & 1)};
}

template <class To, class From> To with_bits(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

bool starts_with(const char* text, const char* start) { return !strncmp(text, start, strlen(start)); }

// The elements of consecutive registers count from the low bits up.
double element_of(const char* type, const uint64_t* registers, unsigned i) {
  if (*type == 't') return with_bits<float>(uint32_t(registers[i] & 0xffffe000));
  if (*type == 'f') return with_bits<_Float16>(uint16_t(registers[i / 2] >> i % 2 * 16));
  if (*type == 'b') return with_bits<float>(uint32_t(registers[i / 2] >> i % 2 * 16 << 16));
  const uint8_t byte = registers[i / 4] >> i % 4 * 8;
  return *type == 's' ? int8_t(byte) : byte;
}

// Its operands are four registers of A, two of B and four of C.
void multiply_matrices(Fiber* warp) {
  char total[8], first[8], second[8];
  unsigned terms = 0;
  sscanf(warp->instruction, "mma.sync.aligned.m16n8k%u.row.col.%7[^.].%7[^.].%7[^.]", &terms, total,
         first, second);
  double a[16][32], b[32][8];
  for (unsigned lane = 0; lane < WARP; lane++) {
    for (unsigned i = 0; i < terms / 2; i++) {
      const Position at = place_in_a(terms, lane, i);
      a[at.row][at.column] = element_of(first, warp[lane].operands, i);
    }
    for (unsigned i = 0; i < terms / 4; i++) {
      const Position at = place_in_b(terms, lane, i);
      b[at.row][at.column] = element_of(second, warp[lane].operands + 4, i);
    }
  }
  for (unsigned lane = 0; lane < WARP; lane++)
    for (unsigned i = 0; i < 4; i++) {
      const Position at = place_in_c(lane, i);
      const uint32_t old = warp[lane].operands[6 + i];
      double sum = 0;
      for (unsigned k = 0; k < terms; k++) sum += a[at.row][k] * b[k][at.column];
      warp[lane].results[i] =
          *total == 'f' ? with_bits<uint32_t>(float(with_bits<float>(old) + sum)) : old + int32_t(sum);
    }
}

unsigned matrix_count(const char* instruction) { return strstr(instruction, ".x")[2] - '0'; }

// Lanes 8m to 8m + 7 name the rows of matrix m. Four lanes in turn get one row, or one column.
void load_matrices(Fiber* warp) {
  const bool transposed = strstr(warp->instruction, ".trans");
  for (unsigned matrix = 0; matrix < matrix_count(warp->instruction); matrix++)
    for (unsigned lane = 0; lane < WARP; lane++) {
      uint16_t pair[2];
      for (unsigned n = 0; n < 2; n++) {
        const unsigned line = group_of(lane), along = 2 * member_of(lane) + n;
        const unsigned char* row = arena + warp[8 * matrix + (transposed ? along : line)].operands[0];
        memcpy(pair + n, row + 2 * (transposed ? line : along), 2);
      }
      memcpy(warp[lane].results + matrix, pair, sizeof pair);
    }
}

void run_in_warp(Fiber* warp) {
  if (*warp->instruction == 'm') multiply_matrices(warp);
  else load_matrices(warp);
}

void start_copy(const char* site, const uint64_t* operands) {
  Fiber& own = fibers[current];
  const Copy copy = {(char*)arena + operands[0], (char*)operands[1], unsigned(operands[2]),
                     unsigned(operands[3]), own.groups};
  if (copy.read_bytes) check(copy.from, copy.bytes, false, true);
  check(copy.to, copy.bytes, true, true);
  note(site, copy.to, copy.bytes);
  note(site + 1, copy.from, copy.read_bytes);
  for (unsigned n = 0; n < copy.bytes; n++) shared_history[operands[0] + n].writer = IN_FLIGHT;
  if (own.copy_count == MOST_COPIES) fail("thread %u has too many copies in flight", current);
  copies[current][own.copy_count++] = copy;
}

// A copy arrives as late as it may, so that a wait which is missing shows.
void wait_for_copies(unsigned later_groups) {
  Fiber& own = fibers[current];
  unsigned kept = 0;
  for (unsigned n = 0; n < own.copy_count; n++) {
    const Copy copy = copies[current][n];
    if (copy.group + later_groups >= own.groups) {
      copies[current][kept++] = copy;
      continue;
    }
    memset(copy.to, 0, copy.bytes);
    if (copy.read_bytes) memcpy(copy.to, copy.from, copy.read_bytes);
    for (unsigned byte = 0; byte < copy.bytes; byte++) {
      History& past = shared_history[copy.to - (char*)arena + byte];
      past.written = phase, past.writer = current;
    }
  }
  own.copy_count = kept;
}

uint32_t to_bfloat16(float x) {
  const uint32_t bits = with_bits<uint32_t>(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint32_t of_one_thread(const char* instruction, const uint64_t* operands) {
  const float x = with_bits<float>(uint32_t(operands[0])), y = with_bits<float>(uint32_t(operands[1]));
  if (!strcmp(instruction, "cvt.rn.f16x2.f32"))
    return uint32_t(with_bits<uint16_t>(_Float16(x))) << 16 | with_bits<uint16_t>(_Float16(y));
  if (!strcmp(instruction, "cvt.rn.bf16x2.f32")) return to_bfloat16(x) << 16 | to_bfloat16(y);
  if (!strcmp(instruction, "cvt.rna.tf32.f32"))
    return x != x ? 0x7fffe000 : (with_bits<uint32_t>(x) + 0x1000) & 0xffffe000;
  if (!strcmp(instruction, "max.NaN.f32")) return with_bits<uint32_t>(x != x || x > y ? x : y);
  if (!strcmp(instruction, "ex2.approx.ftz.f32")) return x < -126 ? 0 : with_bits<uint32_t>(exp2f(x));
  fail("unknown instruction %s", instruction);
}

}  // namespace

// `operands` has room for the ten of `mma`, and `results` for its four.
extern "C" void emulated_ptx(const char* instruction, const uint64_t* operands, uint32_t* results) {
  Fiber& own = fibers[current];
  const bool loads = starts_with(instruction, "ldmatrix.sync.aligned.m8n8.");
  if (loads && current % WARP < 8 * matrix_count(instruction)) {
    check((char*)arena + operands[0], 16, false, true);
    note(instruction, (char*)arena + operands[0], 16);
  }
  if (loads || starts_with(instruction, "mma.sync.aligned.m16n8k")) {
    own.instruction = instruction, own.operands = operands, own.results = results;
    suspend(AT_INSTRUCTION);
  } else if (!strcmp(instruction, "cp.async.commit_group")) {
    own.groups++;
  } else if (!strcmp(instruction, "cp.async.wait_group")) {
    wait_for_copies(operands[0]);
  } else if (starts_with(instruction, "cp.async.c")) {
    start_copy(instruction, operands);
  } else {
    results[0] = of_one_thread(instruction, operands);
  }
}
