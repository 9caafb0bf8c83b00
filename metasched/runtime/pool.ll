; The thread pool behind `launch`, which codegen/program.py specifies.
;
; A job is open while `epoch` is odd. A worker counts itself `inside` before it reads the job, and
; the caller waits only for those inside, so a worker that wakes late delays nobody. Each thread
; starts on its own share of the iterations, which keeps its cache warm from call to call, and then
; helps with the others'. A caller that finds the pool busy does its work alone.
;
; Between jobs, a worker prefetches the start of its share of what `expect_reads` has named. That
; keeps memory busy while the caller runs a model's small layers.

%job = type { ptr, ptr, i64, i64, i64 } ; task, closure, count, threads, grain
%range = type { i64, i64 } ; address, bytes
%notice = type { i64, %job, %range } ; epoch, job, expected reads
%progress = type { i64, i64, i64, i64 } ; a range's address, the next line, the end, threads

@pool = global ptr @launch
@busy = internal global i32 0, align 64
@started = internal global i64 0
@attributes = internal global ptr null
; The job and the expected reads follow the epoch in its cache line, so one miss brings a worker all.
@epoch = internal global %notice zeroinitializer, align 64
@inside = internal global i32 0, align 64
@sleepers = internal global i32 0, align 64
@mutex = internal global [128 x i8] zeroinitializer, align 64
@wakeup = internal global [128 x i8] zeroinitializer, align 64
@cursors = internal global [MAX_THREADS x [16 x i64]] zeroinitializer, align 128

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; Called at the start, and in the child of a fork, which has none of the workers.
define ptr @reset() nounwind {
  store i32 0, ptr @busy
  store i64 0, ptr @started
  store i64 0, ptr @epoch
  store i32 0, ptr @inside
  store i32 0, ptr @sleepers
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  ret ptr @pool
}

; Workers start with this `pthread_attr_t`. Without one, they inherit the caller's affinity mask.
define void @set_attributes(ptr %attributes) nounwind {
  store ptr %attributes, ptr @attributes
  ret void
}

; Only a hint: the memory may be freed at any time, and several callers may overwrite each other's.
define void @expect_reads(i64 %address, i64 %bytes) nounwind {
entry:
  %address.place = getelementptr %notice, ptr @epoch, i64 0, i32 2, i32 0
  %bytes.place = getelementptr %notice, ptr @epoch, i64 0, i32 2, i32 1
  %known = load atomic i64, ptr %address.place monotonic, align 8
  %same = icmp eq i64 %known, %address
  br i1 %same, label %done, label %tell
tell:
  store atomic i64 %bytes, ptr %bytes.place monotonic, align 8
  store atomic i64 %address, ptr %address.place release, align 8
  br label %done
done:
  ret void
}

define internal void @launch(ptr %pool, ptr %task, ptr %closure, i64 %count, i32 %wanted) nounwind {
entry:
  %wide = zext i32 %wanted to i64
  %threads = call i64 @llvm.smin.i64(i64 %wide, i64 %count)
  %several = icmp sgt i64 %threads, 1
  br i1 %several, label %claim, label %alone
claim:
  %was = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %was, 0
  br i1 %free, label %open, label %alone
alone:
  call void %task(ptr %closure, i64 0, i64 %count, i32 0)
  ret void
open:
  call void @start_workers(i64 %threads)
  call void @describe(ptr %task, ptr %closure, i64 %count, i64 %threads)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  %asleep = load atomic i32, ptr @sleepers seq_cst, align 4
  %some = icmp ne i32 %asleep, 0
  br i1 %some, label %wake, label %work
wake:
  call i32 @pthread_mutex_lock(ptr @mutex)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %work
work:
  call void @work(i64 0)
  atomicrmw add ptr @epoch, i64 1 seq_cst
  br label %drain
drain:
  %spins = phi i32 [0, %work], [%more, %wait]
  %working = load atomic i32, ptr @inside seq_cst, align 4
  %drained = icmp eq i32 %working, 0
  br i1 %drained, label %done, label %wait
wait:
  %more = call i32 @relax(i32 %spins)
  br label %drain
done:
  store atomic i32 0, ptr @busy release, align 4
  ret void
}

; If a thread cannot be started, the others take its share.
define internal void @start_workers(i64 %threads) nounwind {
entry:
  %handle = alloca i64
  br label %test
test:
  %have = load i64, ptr @started
  %id = add i64 %have, 1
  %lacking = icmp slt i64 %id, %threads
  br i1 %lacking, label %start, label %done
start:
  %argument = inttoptr i64 %id to ptr
  %attributes = load ptr, ptr @attributes
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr @serve, ptr %argument)
  %running = icmp eq i32 %error, 0
  br i1 %running, label %keep, label %done
keep:
  %thread = load i64, ptr %handle
  call i32 @pthread_detach(i64 %thread)
  store i64 %id, ptr @started
  br label %test
done:
  ret void
}

define internal void @describe(ptr %task, ptr %closure, i64 %count, i64 %threads) nounwind {
entry:
  %pieces = mul i64 %threads, 8
  %piece = udiv i64 %count, %pieces
  %grain = call i64 @llvm.umax.i64(i64 %piece, i64 1)
  %a = insertvalue %job poison, ptr %task, 0
  %b = insertvalue %job %a, ptr %closure, 1
  %c = insertvalue %job %b, i64 %count, 2
  %d = insertvalue %job %c, i64 %threads, 3
  %e = insertvalue %job %d, i64 %grain, 4
  store %job %e, ptr getelementptr (%notice, ptr @epoch, i64 0, i32 1)
  br label %share
share:
  %id = phi i64 [0, %entry], [%next, %share]
  %scaled = mul i64 %count, %id
  %first = udiv i64 %scaled, %threads
  %cursor = getelementptr [16 x i64], ptr @cursors, i64 %id
  store i64 %first, ptr %cursor
  %next = add i64 %id, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %share, label %done
done:
  ret void
}

define internal void @work(i64 %id) nounwind {
entry:
  %job = load %job, ptr getelementptr (%notice, ptr @epoch, i64 0, i32 1)
  %task = extractvalue %job %job, 0
  %closure = extractvalue %job %job, 1
  %count = extractvalue %job %job, 2
  %threads = extractvalue %job %job, 3
  %grain = extractvalue %job %job, 4
  %worker = trunc i64 %id to i32
  %invited = icmp ult i64 %id, %threads
  br i1 %invited, label %share, label %done
share:
  %owner = phi i64 [%id, %entry], [%following, %emptied]
  %neighbour = add i64 %owner, 1
  %scaled = mul i64 %count, %neighbour
  %stop = udiv i64 %scaled, %threads
  %cursor = getelementptr [16 x i64], ptr @cursors, i64 %owner
  br label %take
take:
  ; Pieces shrink towards the end of a share, so that the threads finish together.
  %taken = load atomic i64, ptr %cursor monotonic, align 8
  %rest = sub i64 %stop, %taken
  %any = icmp sgt i64 %rest, 0
  br i1 %any, label %claim, label %emptied
claim:
  %quarter = lshr i64 %rest, 2
  %modest = call i64 @llvm.umin.i64(i64 %quarter, i64 %grain)
  %piece = call i64 @llvm.umax.i64(i64 %modest, i64 1)
  %begin = atomicrmw add ptr %cursor, i64 %piece monotonic
  %left = icmp slt i64 %begin, %stop
  br i1 %left, label %run, label %emptied
run:
  %reach = add i64 %begin, %piece
  %end = call i64 @llvm.smin.i64(i64 %reach, i64 %stop)
  call void %task(ptr %closure, i64 %begin, i64 %end, i32 %worker)
  br label %take
emptied:
  %following = urem i64 %neighbour, %threads
  %round = icmp eq i64 %following, %id
  br i1 %round, label %done, label %share
done:
  ret void
}

define internal ptr @serve(ptr %argument) nounwind {
entry:
  %id = ptrtoint ptr %argument to i64
  %progress = alloca %progress
  store %progress zeroinitializer, ptr %progress
  %threads.place = getelementptr %progress, ptr %progress, i64 0, i32 3
  br label %look
look:
  %seen = phi i64 [0, %entry], [%now, %look], [%now, %leave]
  %now = call i64 @await_change(i64 %seen, i64 %id, ptr %progress)
  %open = trunc i64 %now to i1
  br i1 %open, label %enter, label %look
enter:
  atomicrmw add ptr @inside, i32 1 seq_cst
  %again = load atomic i64, ptr @epoch seq_cst, align 8
  %same = icmp eq i64 %again, %now
  br i1 %same, label %help, label %leave
help:
  %threads = load i64, ptr getelementptr (%notice, ptr @epoch, i64 0, i32 1, i32 3)
  store i64 %threads, ptr %threads.place
  call void @work(i64 %id)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i32 1 release
  br label %look
}

; Spins for some hundreds of microseconds, which bridges the gap between calls, and then sleeps.
define internal i64 @await_change(i64 %seen, i64 %id, ptr %progress) nounwind {
entry:
  br label %look
look:
  %spins = phi i32 [0, %entry], [0, %fetch], [%more, %spin], [0, %woken]
  %now = load atomic i64, ptr @epoch acquire, align 8
  %changed = icmp ne i64 %now, %seen
  br i1 %changed, label %done, label %fetch
fetch:
  %fetched = call i1 @fetch_ahead(i64 %id, ptr %progress)
  br i1 %fetched, label %look, label %spin
spin:
  %more = call i32 @relax(i32 %spins)
  %patient = icmp ult i32 %more, 16384
  br i1 %patient, label %look, label %sleep
sleep:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i32 1 seq_cst
  %last = load atomic i64, ptr @epoch seq_cst, align 8
  %idle = icmp eq i64 %last, %seen
  br i1 %idle, label %wait, label %woken
wait:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %woken
woken:
  atomicrmw sub ptr @sleepers, i32 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %look
done:
  ret i64 %now
}

; A few lines into the second cache, up to 256 KiB of one range. Tells whether any were left.
define internal i1 @fetch_ahead(i64 %id, ptr %progress) nounwind {
entry:
  %address.place = getelementptr %notice, ptr @epoch, i64 0, i32 2, i32 0
  %bytes.place = getelementptr %notice, ptr @epoch, i64 0, i32 2, i32 1
  %next.place = getelementptr %progress, ptr %progress, i64 0, i32 1
  %end.place = getelementptr %progress, ptr %progress, i64 0, i32 2
  %threads.place = getelementptr %progress, ptr %progress, i64 0, i32 3
  %threads = load i64, ptr %threads.place
  %invited = icmp ult i64 %id, %threads
  br i1 %invited, label %compare, label %idle
compare:
  %address = load atomic i64, ptr %address.place acquire, align 8
  %known = load i64, ptr %progress
  %same = icmp eq i64 %address, %known
  br i1 %same, label %test, label %begin
begin:
  %bytes = load atomic i64, ptr %bytes.place monotonic, align 8
  %share = udiv i64 %bytes, %threads
  %skipped = mul i64 %share, %id
  %first = add i64 %address, %skipped
  %length = call i64 @llvm.umin.i64(i64 %share, i64 262144)
  %last = add i64 %first, %length
  store i64 %address, ptr %progress
  store i64 %first, ptr %next.place
  store i64 %last, ptr %end.place
  br label %test
test:
  %next = load i64, ptr %next.place
  %end = load i64, ptr %end.place
  %stop = add i64 %next, 512
  %left = icmp ult i64 %next, %end
  br i1 %left, label %ask, label %idle
ask:
  %at = phi i64 [%next, %test], [%following, %ask]
  %line = inttoptr i64 %at to ptr
  call void @llvm.prefetch.p0(ptr %line, i32 0, i32 2, i32 1)
  %following = add i64 %at, 64
  %more = icmp ne i64 %following, %stop
  br i1 %more, label %ask, label %asked
asked:
  store i64 %stop, ptr %next.place
  ret i1 true
idle:
  ret i1 false
}

; Now and then the core is given up, in case the awaited thread is queued on it.
define internal i32 @relax(i32 %spins) nounwind {
entry:
  PAUSE
  %more = add i32 %spins, 1
  %phase = and i32 %more, 255
  %due = icmp eq i32 %phase, 0
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret i32 %more
}
