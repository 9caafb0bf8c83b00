; Runs kernels in turn. Gives 0, or the failed step's number in the high half and its status in the
; low half. codegen/program.py describes the calls, and steps.py the tables.
;
; Each step's arguments are put into `words` just before it runs: its buffers, its dims, then its
; scratch. Two more go to the pool's `expect_reads`. Each is the sum of one of the `bases` and one
; of the `values`.

%step = type { ptr, i64, i64, i64, i64 } ; run, the start of its sources, its buffers, its dims, when
%source = type { i32, i32 } ; base, offset

define i64 @run_steps(ptr %steps, i64 %first, i64 %stop, ptr %sources, ptr %bases, ptr %values, ptr %words, ptr %pool, ptr %expect_reads) nounwind {
entry:
  br label %test
test:
  %number = phi i64 [%first, %entry], [%next, %call], [%next, %fetch]
  %more = icmp slt i64 %number, %stop
  br i1 %more, label %fetch, label %done
fetch:
  %place = getelementptr %step, ptr %steps, i64 %number
  %step = load %step, ptr %place
  %run = extractvalue %step %step, 0
  %start = extractvalue %step %step, 1
  %buffer.count = extractvalue %step %step, 2
  %dim.count = extractvalue %step %step, 3
  %scratch.at = add i64 %buffer.count, %dim.count
  %last = add i64 %scratch.at, 2
  %own = getelementptr %source, ptr %sources, i64 %start
  %when.slot = extractvalue %step %step, 4
  %when.place = getelementptr i64, ptr %values, i64 %when.slot
  %when = load i64, ptr %when.place
  %is.left.out = icmp eq i64 %when, 0
  %next = add i64 %number, 1
  br i1 %is.left.out, label %test, label %fill
fill:
  %at = phi i64 [0, %fetch], [%following, %fill]
  %source.place = getelementptr %source, ptr %own, i64 %at
  %source = load %source, ptr %source.place
  %base.number = extractvalue %source %source, 0
  %offset.slot = extractvalue %source %source, 1
  %base.place = getelementptr i64, ptr %bases, i32 %base.number
  %offset.place = getelementptr i64, ptr %values, i32 %offset.slot
  %base = load i64, ptr %base.place
  %offset = load i64, ptr %offset.place
  %word = add i64 %base, %offset
  %home = getelementptr i64, ptr %words, i64 %at
  store i64 %word, ptr %home
  %following = add i64 %at, 1
  %filled = icmp eq i64 %at, %last
  br i1 %filled, label %call, label %fill
call:
  %dims = getelementptr i64, ptr %words, i64 %buffer.count
  %scratch.place = getelementptr i64, ptr %words, i64 %scratch.at
  %scratch = load ptr, ptr %scratch.place
  %upcoming.place = getelementptr i64, ptr %scratch.place, i64 1
  %upcoming = load i64, ptr %upcoming.place
  call void %expect_reads(i64 %upcoming, i64 %word)
  %status = call i32 %run(ptr %words, ptr %dims, ptr %scratch, ptr %pool)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %test, label %failed
failed:
  %high = shl i64 %number, 32
  %low = zext i32 %status to i64
  %both = or i64 %high, %low
  ret i64 %both
done:
  ret i64 0
}
