; Runs kernels in turn. Gives 0, or the failed step's number in the high half and its status in the
; low half. codegen/program.py describes the calls.
;
; A step's arguments lie in `words`: its buffers, its dims, then its scratch. Each is filled in just
; before, as the sum of the two `values` that its entry in `sources` names.

%step = type { ptr, i64, i64, i64 } ; run, and where its buffers, dims and scratch are in `words`
%source = type { i32, i32 }

define i64 @run_steps(ptr %steps, i64 %first, i64 %stop, ptr %sources, ptr %values, ptr %words, ptr %pool) nounwind {
entry:
  br label %test
test:
  %number = phi i64 [%first, %entry], [%next, %call]
  %more = icmp slt i64 %number, %stop
  br i1 %more, label %fetch, label %done
fetch:
  %place = getelementptr %step, ptr %steps, i64 %number
  %step = load %step, ptr %place
  %run = extractvalue %step %step, 0
  %buffers.at = extractvalue %step %step, 1
  %dims.at = extractvalue %step %step, 2
  %scratch.at = extractvalue %step %step, 3
  br label %fill
fill:
  %at = phi i64 [%buffers.at, %fetch], [%following, %fill]
  %source.place = getelementptr %source, ptr %sources, i64 %at
  %source = load %source, ptr %source.place
  %base.slot = extractvalue %source %source, 0
  %offset.slot = extractvalue %source %source, 1
  %base.place = getelementptr i64, ptr %values, i32 %base.slot
  %offset.place = getelementptr i64, ptr %values, i32 %offset.slot
  %base = load i64, ptr %base.place
  %offset = load i64, ptr %offset.place
  %word = add i64 %base, %offset
  %home = getelementptr i64, ptr %words, i64 %at
  store i64 %word, ptr %home
  %following = add i64 %at, 1
  %filled = icmp eq i64 %at, %scratch.at
  br i1 %filled, label %call, label %fill
call:
  %buffers = getelementptr i64, ptr %words, i64 %buffers.at
  %dims = getelementptr i64, ptr %words, i64 %dims.at
  %scratch = inttoptr i64 %word to ptr
  %status = call i32 %run(ptr %buffers, ptr %dims, ptr %scratch, ptr %pool)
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
