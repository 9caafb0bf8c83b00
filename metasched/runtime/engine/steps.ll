; Runs kernels in turn. Gives 0, or the failed step's number in the high half and its status in the
; low half. codegen/program.py describes the calls.

%step = type { ptr, ptr, ptr } ; run, buffers, scratch

define i64 @run_steps(ptr %steps, i64 %first, i64 %stop, ptr %pool) nounwind {
entry:
  br label %test
test:
  %number = phi i64 [%first, %entry], [%next, %call]
  %more = icmp slt i64 %number, %stop
  br i1 %more, label %call, label %done
call:
  %place = getelementptr %step, ptr %steps, i64 %number
  %step = load %step, ptr %place
  %run = extractvalue %step %step, 0
  %buffers = extractvalue %step %step, 1
  %scratch = extractvalue %step %step, 2
  %status = call i32 %run(ptr %buffers, ptr null, ptr %scratch, ptr %pool)
  %next = add i64 %number, 1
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
