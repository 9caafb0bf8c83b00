; Following the tables of a routine, which routines.py writes.

; Its sizes: rows, their count, the count of the caller's dims, and a text for each row.
; Its steps: rows, their count, sources, and for each the number of bounds checks before it.
; Its needs: words, the caller's arrays, and the slot of its memory's size.
%routine = type { ptr, i64, i64, ptr, ptr, i64, ptr, ptr, i64, i64, i64 }

@thread_setting = global i32 DEFAULT_THREADS

define i32 @set_threads(i32 %wanted) nounwind {
entry:
  %is.bad = icmp ugt i32 %wanted, MOST_THREADS
  br i1 %is.bad, label %refuse, label %keep
keep:
  %is.default = icmp eq i32 %wanted, 0
  %count = select i1 %is.default, i32 DEFAULT_THREADS, i32 %wanted
  store atomic i32 %count, ptr @thread_setting monotonic, align 4
  ret i32 0
refuse:
  ret i32 BAD_SIZE
}

; The number of threads is one more dim. It is read once, since it may change during a call.
define internal i64 @routine_sizes(ptr %address, ptr %given, i32 %wanted, ptr %values) nounwind {
  %routine = load %routine, ptr %address
  %rows = extractvalue %routine %routine, 0
  %row.count = extractvalue %routine %routine, 1
  %dim.count = extractvalue %routine %routine, 2
  %with.threads = add i64 %dim.count, 1
  %dims = alloca i64, i64 %with.threads
  %bytes = shl i64 %dim.count, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %dims, ptr %given, i64 %bytes, i1 false)
  %usual = load atomic i32, ptr @thread_setting monotonic, align 4
  %is.usual = icmp eq i32 %wanted, 0
  %threads = select i1 %is.usual, i32 %usual, i32 %wanted
  %wide = zext i32 %threads to i64
  %last = getelementptr i64, ptr %dims, i64 %dim.count
  store i64 %wide, ptr %last
  %failure = call i64 @evaluate_sizes(ptr %rows, i64 %row.count, ptr %dims, ptr %values)
  ret i64 %failure
}

; Gives null and fills in the values of `count` slots, or says why the dims do not fit.
define ptr @look_up(ptr %address, ptr %dims, ptr %slots, i64 %count, ptr %found) nounwind {
entry:
  %routine = load %routine, ptr %address
  %row.count = extractvalue %routine %routine, 1
  %values = alloca i64, i64 %row.count
  %failure = call i64 @routine_sizes(ptr %address, ptr %dims, i32 0, ptr %values)
  %fits = icmp eq i64 %failure, 0
  br i1 %fits, label %test, label %explain
test:
  %at = phi i64 [0, %entry], [%next, %copy]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %copy, label %done
copy:
  %slot.place = getelementptr i64, ptr %slots, i64 %at
  %slot = load i64, ptr %slot.place
  %value.place = getelementptr i64, ptr %values, i64 %slot
  %value = load i64, ptr %value.place
  %home = getelementptr i64, ptr %found, i64 %at
  store i64 %value, ptr %home
  %next = add i64 %at, 1
  br label %test
explain:
  %reasons = extractvalue %routine %routine, 3
  %row = sub i64 %failure, 1
  %reason.place = getelementptr ptr, ptr %reasons, i64 %row
  %reason = load ptr, ptr %reason.place
  ret ptr %reason
done:
  ret ptr null
}

; Gives an export's status. With 0 `threads`, it takes the number that was set.
define i32 @run_routine(ptr %address, ptr %weights, ptr %arrays, ptr %dims, i32 %threads) nounwind {
entry:
  %is.supported = call i1 @is_supported()
  br i1 %is.supported, label %weigh, label %done
weigh:
  %lacks.weights = icmp eq ptr %weights, null
  br i1 %lacks.weights, label %done, label %measure
measure:
  %routine = load %routine, ptr %address
  %row.count = extractvalue %routine %routine, 1
  %values = alloca i64, i64 %row.count
  %unfit = call i64 @routine_sizes(ptr %address, ptr %dims, i32 %threads, ptr %values)
  %fits = icmp eq i64 %unfit, 0
  br i1 %fits, label %allocate, label %done
allocate:
  %size.slot = extractvalue %routine %routine, 10
  %size.place = getelementptr i64, ptr %values, i64 %size.slot
  %size = load i64, ptr %size.place
  %memory = call ptr @take_memory(i64 %size)
  %refused = icmp eq ptr %memory, null
  br i1 %refused, label %done, label %run
run:
  %array.count = extractvalue %routine %routine, 9
  %base.count = add i64 %array.count, 3
  %bases = alloca ptr, i64 %base.count
  %memory.base = getelementptr ptr, ptr %bases, i64 1
  %weights.base = getelementptr ptr, ptr %bases, i64 2
  %array.bases = getelementptr ptr, ptr %bases, i64 3
  store ptr null, ptr %bases
  store ptr %memory, ptr %memory.base
  store ptr %weights, ptr %weights.base
  %array.bytes = shl i64 %array.count, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %array.bases, ptr %arrays, i64 %array.bytes, i1 false)
  %steps = extractvalue %routine %routine, 4
  %step.count = extractvalue %routine %routine, 5
  %sources = extractvalue %routine %routine, 6
  %word.count = extractvalue %routine %routine, 8
  %words = alloca i64, i64 %word.count
  %pool = call ptr @metasched_pool_1()
  %failure = call i64 @run_steps(ptr %steps, i64 0, i64 %step.count, ptr %sources, ptr %bases, ptr %values, ptr %words, ptr %pool, ptr @expect_reads)
  call void @give_back(ptr %memory)
  %fine = icmp eq i64 %failure, 0
  br i1 %fine, label %done, label %locate
locate:
  %step = lshr i64 %failure, 32
  %own = trunc i64 %failure to i32
  %checks = extractvalue %routine %routine, 7
  %before.place = getelementptr i32, ptr %checks, i64 %step
  %before = load i32, ptr %before.place
  %check = add i32 %before, %own
  br label %done
done:
  %status = phi i32 [UNSUPPORTED_CPU, %entry], [NO_WEIGHTS, %weigh], [BAD_SIZE, %measure], [OUT_OF_MEMORY, %allocate], [0, %run], [%check, %locate]
  ret i32 %status
}
