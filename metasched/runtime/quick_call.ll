; Checks a tuple of NumPy arrays against what a kernel expects, and runs it without the GIL.
; It gives the kernel's status, or -1 without running it if anything is not exactly as expected.
; The offsets of an array's fields are filled in from array_layout.py.

; run, pool, dims, ndarray's type, arguments, of them inputs, buffers, their addresses, %wanted each
%plan = type { ptr, ptr, ptr, ptr, i64, i64, i64, ptr, ptr }
; slot, dtype, flags, bytes, rank, shape
%wanted = type { i64, ptr, i64, i64, i64, ptr }

declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @memcmp(ptr, ptr, i64)

define i32 @call(ptr %tuple, ptr %described, ptr %scratch) nounwind {
entry:
  %plan = load %plan, ptr %described
  %type = extractvalue %plan %plan, 3
  %count = extractvalue %plan %plan, 4
  %inputs = extractvalue %plan %plan, 5
  %slots = extractvalue %plan %plan, 6
  %fixed = extractvalue %plan %plan, 7
  %list = extractvalue %plan %plan, 8
  %buffers = alloca i64, i64 %slots
  %table_bytes = mul i64 %slots, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %buffers, ptr %fixed, i64 %table_bytes, i1 false)
  %given = call i64 @PyTuple_Size(ptr %tuple)
  %complete = icmp eq i64 %given, %count
  br i1 %complete, label %take, label %refuse
take:
  %n = phi i64 [0, %entry], [%next, %taken]
  %object = call ptr @PyTuple_GetItem(ptr %tuple, i64 %n)
  %place = getelementptr %wanted, ptr %list, i64 %n
  %suits = call i1 @suits(ptr %object, ptr %type, ptr %place)
  br i1 %suits, label %note, label %refuse
note:
  %data_field = getelementptr i8, ptr %object, i64 OFFSET_OF_DATA
  %data = load i64, ptr %data_field
  %slot = load i64, ptr %place
  %entry_of_slot = getelementptr i64, ptr %buffers, i64 %slot
  store i64 %data, ptr %entry_of_slot
  %is_input = icmp ult i64 %n, %inputs
  br i1 %is_input, label %taken, label %output
output:
  %overlaps = call i1 @overlaps_earlier(ptr %list, ptr %buffers, i64 %n)
  br i1 %overlaps, label %refuse, label %taken
taken:
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %take, label %run
run:
  %function = extractvalue %plan %plan, 0
  %pool = extractvalue %plan %plan, 1
  %dims = extractvalue %plan %plan, 2
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %function(ptr %buffers, ptr %dims, ptr %scratch, ptr %pool)
  call void @PyEval_RestoreThread(ptr %thread)
  ret i32 %status
refuse:
  ret i32 -1
}

define internal i1 @suits(ptr %object, ptr %type, ptr %place) nounwind alwaysinline {
entry:
  %type_field = getelementptr i8, ptr %object, i64 OFFSET_OF_TYPE
  %own_type = load ptr, ptr %type_field
  %is_array = icmp eq ptr %own_type, %type
  br i1 %is_array, label %fields, label %no
fields:
  %wanted = load %wanted, ptr %place
  %dtype_field = getelementptr i8, ptr %object, i64 OFFSET_OF_DTYPE
  %dtype = load ptr, ptr %dtype_field
  %wanted_dtype = extractvalue %wanted %wanted, 1
  ; 2 is Py_EQ. An unpickled array has a dtype object of its own.
  %equality = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %wanted_dtype, i32 2)
  %same_dtype = icmp eq i32 %equality, 1
  %flags_field = getelementptr i8, ptr %object, i64 OFFSET_OF_FLAGS
  %narrow_flags = load i32, ptr %flags_field
  %flags = zext i32 %narrow_flags to i64
  %wanted_flags = extractvalue %wanted %wanted, 2
  %present = and i64 %flags, %wanted_flags
  %has_flags = icmp eq i64 %present, %wanted_flags
  %rank_field = getelementptr i8, ptr %object, i64 OFFSET_OF_RANK
  %narrow_rank = load i32, ptr %rank_field
  %rank = zext i32 %narrow_rank to i64
  %wanted_rank = extractvalue %wanted %wanted, 4
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %plain = and i1 %same_dtype, %has_flags
  %comparable = and i1 %plain, %same_rank
  br i1 %comparable, label %shape, label %no
shape:
  %shape_field = getelementptr i8, ptr %object, i64 OFFSET_OF_SHAPE
  %sizes = load ptr, ptr %shape_field
  %wanted_sizes = extractvalue %wanted %wanted, 5
  %bytes = mul i64 %rank, 8
  %order = call i32 @memcmp(ptr %sizes, ptr %wanted_sizes, i64 %bytes)
  %same_shape = icmp eq i32 %order, 0
  ret i1 %same_shape
no:
  ret i1 false
}

define internal i1 @overlaps_earlier(ptr %list, ptr %buffers, i64 %n) nounwind alwaysinline {
entry:
  %own = call [2 x i64] @span(ptr %list, ptr %buffers, i64 %n)
  %start = extractvalue [2 x i64] %own, 0
  %stop = extractvalue [2 x i64] %own, 1
  br label %test
test:
  %m = phi i64 [0, %entry], [%next, %compare]
  %left = icmp ult i64 %m, %n
  br i1 %left, label %compare, label %done
compare:
  %other = call [2 x i64] @span(ptr %list, ptr %buffers, i64 %m)
  %other_start = extractvalue [2 x i64] %other, 0
  %other_stop = extractvalue [2 x i64] %other, 1
  %begins_before = icmp ult i64 %start, %other_stop
  %ends_after = icmp ult i64 %other_start, %stop
  %meets = and i1 %begins_before, %ends_after
  %next = add i64 %m, 1
  br i1 %meets, label %done, label %test
done:
  ret i1 %left
}

define internal [2 x i64] @span(ptr %list, ptr %buffers, i64 %n) nounwind alwaysinline {
  %place = getelementptr %wanted, ptr %list, i64 %n
  %wanted = load %wanted, ptr %place
  %slot = extractvalue %wanted %wanted, 0
  %bytes = extractvalue %wanted %wanted, 3
  %entry_of_slot = getelementptr i64, ptr %buffers, i64 %slot
  %start = load i64, ptr %entry_of_slot
  %stop = add i64 %start, %bytes
  %half = insertvalue [2 x i64] poison, i64 %start, 0
  %both = insertvalue [2 x i64] %half, i64 %stop, 1
  ret [2 x i64] %both
}
