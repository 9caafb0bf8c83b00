; Evaluates the rows of a `SizeTable` into `values`. Gives 0, or one more than the first row that
; fails its requirement or overflows.

%row = type { i64, i64, i64 } ; code, a, b

define i64 @evaluate_sizes(ptr %rows, i64 %count, ptr %dims, ptr %values) nounwind {
entry:
  br label %test
test:
  %slot = phi i64 [0, %entry], [%next, %keep]
  %next = add i64 %slot, 1
  %more = icmp slt i64 %slot, %count
  br i1 %more, label %fetch, label %done
fetch:
  %place = getelementptr %row, ptr %rows, i64 %slot
  %row = load %row, ptr %place
  %code = extractvalue %row %row, 0
  %first = extractvalue %row %row, 1
  %second = extractvalue %row %row, 2
  switch i64 %code, label %operands [
    i64 NUMBER, label %keep
    i64 DIM, label %dim
  ]
dim:
  %dim.place = getelementptr i64, ptr %dims, i64 %first
  %given = load i64, ptr %dim.place
  br label %keep
operands:
  %a.place = getelementptr i64, ptr %values, i64 %first
  %b.place = getelementptr i64, ptr %values, i64 %second
  %a = load i64, ptr %a.place
  %b = load i64, ptr %b.place
  switch i64 %code, label %require [
    i64 ADD, label %add
    i64 MULTIPLY, label %multiply
    i64 DIVIDE, label %divisor
    i64 MINIMUM, label %minimum
    i64 MAXIMUM, label %maximum
  ]
add:
  %added = call { i64, i1 } @llvm.sadd.with.overflow.i64(i64 %a, i64 %b)
  %sum = extractvalue { i64, i1 } %added, 0
  %sum.wraps = extractvalue { i64, i1 } %added, 1
  br i1 %sum.wraps, label %failed, label %keep
multiply:
  %multiplied = call { i64, i1 } @llvm.smul.with.overflow.i64(i64 %a, i64 %b)
  %product = extractvalue { i64, i1 } %multiplied, 0
  %product.wraps = extractvalue { i64, i1 } %multiplied, 1
  br i1 %product.wraps, label %failed, label %keep
divisor:
  %by.zero = icmp eq i64 %b, 0
  br i1 %by.zero, label %keep, label %dividend
dividend:
  %would.trap = icmp eq i64 %a, -9223372036854775808
  br i1 %would.trap, label %failed, label %divide
divide:
  %truncated = sdiv i64 %a, %b
  %rest = srem i64 %a, %b
  %signs = xor i64 %rest, %b
  %differ = icmp slt i64 %signs, 0
  %inexact = icmp ne i64 %rest, 0
  %rounded.up = and i1 %differ, %inexact
  %excess = zext i1 %rounded.up to i64
  %quotient = sub i64 %truncated, %excess
  br label %keep
minimum:
  %least = call i64 @llvm.smin.i64(i64 %a, i64 %b)
  br label %keep
maximum:
  %most = call i64 @llvm.smax.i64(i64 %a, i64 %b)
  br label %keep
require:
  %outside = icmp ugt i64 %a, %b
  br i1 %outside, label %failed, label %keep
keep:
  %value = phi i64 [%first, %fetch], [%given, %dim], [%sum, %add], [%product, %multiply], [0, %divisor], [%quotient, %divide], [%least, %minimum], [%most, %maximum], [%a, %require]
  %home = getelementptr i64, ptr %values, i64 %slot
  store i64 %value, ptr %home
  br label %test
failed:
  ret i64 %next
done:
  ret i64 0
}
