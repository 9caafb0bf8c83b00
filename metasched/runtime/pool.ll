; The thread pool behind `launch`, which codegen/program.py specifies.
;
; A job is open while `epoch` is odd. A worker counts itself `inside` before it reads the job, and
; the caller waits only for those inside, so a worker that wakes late delays nobody. Each thread
; starts on its own share of the iterations, which keeps its cache warm from call to call, and then
; helps with the others'. A caller that finds the pool busy does its work alone.

%job = type { ptr, ptr, i64, i64, i64 } ; task, closure, count, threads, grain

@pool = global ptr @launch
@busy = internal global i32 0, align 64
@started = internal global i64 0
@attributes = internal global ptr null
@epoch = internal global i64 0, align 64
@job = internal global %job zeroinitializer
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
  store %job %e, ptr @job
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
  %job = load %job, ptr @job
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
  %begin = atomicrmw add ptr %cursor, i64 %grain monotonic
  %left = icmp slt i64 %begin, %stop
  br i1 %left, label %run, label %emptied
run:
  %reach = add i64 %begin, %grain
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
  br label %look
look:
  %seen = phi i64 [0, %entry], [%now, %look], [%now, %leave]
  %now = call i64 @await_change(i64 %seen)
  %open = trunc i64 %now to i1
  br i1 %open, label %enter, label %look
enter:
  atomicrmw add ptr @inside, i32 1 seq_cst
  %again = load atomic i64, ptr @epoch seq_cst, align 8
  %same = icmp eq i64 %again, %now
  br i1 %same, label %help, label %leave
help:
  call void @work(i64 %id)
  br label %leave
leave:
  atomicrmw sub ptr @inside, i32 1 release
  br label %look
}

; Spins for some hundreds of microseconds, which bridges the gap between calls, and then sleeps.
define internal i64 @await_change(i64 %seen) nounwind {
entry:
  br label %look
look:
  %spins = phi i32 [0, %entry], [%more, %spin], [0, %woken]
  %now = load atomic i64, ptr @epoch acquire, align 8
  %changed = icmp ne i64 %now, %seen
  br i1 %changed, label %done, label %spin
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
