; What every exported library needs around its kernels. It runs on any processor of its family.

@once = internal global i32 0
@spare = internal global ptr null
@weights = global ptr null
@binary = private constant [3 x i8] c"rb\00"

declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @fopen(ptr, ptr)
declare i64 @fread(ptr, i64, i64, ptr)
declare i32 @fclose(ptr)
declare i32 @memcmp(ptr, ptr, i64)

; The linker keeps one of these, so that all exports in a program share one pool of threads. The
; number changes whenever the convention of codegen/program.py does.
define weak ptr @metasched_pool_1() nounwind {
  call i32 @pthread_once(ptr @once, ptr @start_pool)
  ret ptr @pool
}

define internal void @start_pool() nounwind {
  call ptr @reset()
  call i32 @pthread_atfork(ptr null, ptr null, ptr @reset)
  ret void
}

; A block has its size in the cache line before it. One is kept for the next call, since fresh pages
; would cost more than many kernels take. One that was too small is followed by one half as large
; again, since a decoder needs more at every token. Gives null if there is no memory.
define ptr @take_memory(i64 %size) nounwind {
entry:
  %kept = atomicrmw xchg ptr @spare, ptr null acq_rel
  %none = icmp eq ptr %kept, null
  br i1 %none, label %allocate, label %compare
compare:
  %has = load i64, ptr %kept
  %enough = icmp uge i64 %has, %size
  br i1 %enough, label %found, label %grow
grow:
  call void @free(ptr %kept)
  %half = lshr i64 %has, 1
  %more = add i64 %has, %half
  %ample = call i64 @llvm.umax.i64(i64 %size, i64 %more)
  br label %allocate
allocate:
  %wanted = phi i64 [%size, %entry], [%ample, %grow], [%size, %retry]
  %padded = add i64 %wanted, 127
  %whole = and i64 %padded, -64
  %fresh = call ptr @aligned_alloc(i64 64, i64 %whole)
  %refused = icmp eq ptr %fresh, null
  br i1 %refused, label %retry, label %note
retry:
  %was.least = icmp eq i64 %wanted, %size
  br i1 %was.least, label %failed, label %allocate
note:
  store i64 %wanted, ptr %fresh
  br label %found
found:
  %block = phi ptr [%kept, %compare], [%fresh, %note]
  %memory = getelementptr i8, ptr %block, i64 64
  ret ptr %memory
failed:
  ret ptr null
}

define void @give_back(ptr %memory) nounwind {
  %block = getelementptr i8, ptr %memory, i64 -64
  %other = atomicrmw xchg ptr @spare, ptr %block acq_rel
  call void @free(ptr %other)
  ret void
}

; The file has `size` bytes, a multiple of 64, and starts with the 64 of `stamp`. Loading it again
; changes nothing, since a run may be reading the first copy.
define i32 @load_weights(ptr %path, ptr %stamp, i64 %size) nounwind {
entry:
  %file = call ptr @fopen(ptr %path, ptr @binary)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %done, label %allocate
allocate:
  %memory = call ptr @aligned_alloc(i64 64, i64 %size)
  %refused = icmp eq ptr %memory, null
  br i1 %refused, label %close, label %read
read:
  %count = call i64 @fread(ptr %memory, i64 %size, i64 1, ptr %file)
  %whole = icmp eq i64 %count, 1
  br i1 %whole, label %compare, label %close
compare:
  %order = call i32 @memcmp(ptr %memory, ptr %stamp, i64 64)
  %ours = icmp eq i32 %order, 0
  br i1 %ours, label %keep, label %close
keep:
  %exchange = cmpxchg ptr @weights, ptr null, ptr %memory acq_rel acquire
  %is_first = extractvalue { ptr, i1 } %exchange, 1
  %surplus = select i1 %is_first, ptr null, ptr %memory
  br label %close
close:
  %unused = phi ptr [null, %allocate], [%memory, %read], [%memory, %compare], [%surplus, %keep]
  %outcome = phi i32 [OUT_OF_MEMORY, %allocate], [NO_WEIGHTS, %read], [NO_WEIGHTS, %compare], [0, %keep]
  call void @free(ptr %unused)
  call i32 @fclose(ptr %file)
  br label %done
done:
  %status = phi i32 [NO_WEIGHTS, %entry], [%outcome, %close]
  ret i32 %status
}
