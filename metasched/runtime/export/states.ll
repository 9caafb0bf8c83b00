; The memory of a model's states. states.py writes the functions that call these.

%block = type { ptr, i64 } ; its start, its capacity
%state = type { %block, %block } ; the contents, and where the next go unless they are appended

declare i64 @sysconf(i32)

; Linux would grant more than it has, and end the process when the pages are written.
define i1 @exceeds_memory(i64 %size) nounwind {
  %pages = call i64 @sysconf(i32 85) ; _SC_PHYS_PAGES
  %page = call i64 @sysconf(i32 30) ; _SC_PAGESIZE
  %all = mul i64 %pages, %page
  %exceeds = icmp ugt i64 %size, %all
  ret i1 %exceeds
}

; Gives the block's start once it holds `size` bytes, or null with the block unchanged.
define internal ptr @with_room(ptr %place, i64 %size, i64 %kept) nounwind {
entry:
  %block = load %block, ptr %place
  %start = extractvalue %block %block, 0
  %capacity = extractvalue %block %block, 1
  %padded = or i64 %size, 63
  %least = add i64 %padded, 1
  %fits = icmp ule i64 %least, %capacity
  br i1 %fits, label %done, label %grow
grow:
  %doubled = shl i64 %capacity, 1
  %ample = call i64 @llvm.umax.i64(i64 %least, i64 %doubled)
  %large = call ptr @aligned_alloc(i64 64, i64 %ample)
  %is.tight = icmp eq ptr %large, null
  br i1 %is.tight, label %retry, label %move
retry:
  %small = call ptr @aligned_alloc(i64 64, i64 %least)
  %refused = icmp eq ptr %small, null
  br i1 %refused, label %done, label %move
move:
  %fresh = phi ptr [%large, %grow], [%small, %retry]
  %has = phi i64 [%ample, %grow], [%least, %retry]
  call void @llvm.memcpy.p0.p0.i64(ptr %fresh, ptr %start, i64 %kept, i1 false)
  call void @free(ptr %start)
  %half = insertvalue %block poison, ptr %fresh, 0
  %whole = insertvalue %block %half, i64 %has, 1
  store %block %whole, ptr %place
  br label %done
done:
  %result = phi ptr [%start, %entry], [null, %retry], [%fresh, %move]
  ret ptr %result
}

; Stores where a run reads the state, and where it writes. Gives true if there is no memory.
define i1 @place_state(ptr %state, i1 %has.run, i64 %size, i64 %next.size, i64 %appends, ptr %input, ptr %output) nounwind {
entry:
  %grows = icmp ne i64 %appends, 0
  %needed = select i1 %grows, i64 %next.size, i64 %size
  %kept = select i1 %has.run, i64 %size, i64 0
  %contents = call ptr @with_room(ptr %state, i64 %needed, i64 %kept)
  %refused = icmp eq ptr %contents, null
  br i1 %refused, label %done, label %clear
clear:
  %zeros = sub i64 %size, %kept
  call void @llvm.memset.p0.i64(ptr %contents, i8 0, i64 %zeros, i1 false)
  store ptr %contents, ptr %input
  %end = getelementptr i8, ptr %contents, i64 %size
  br i1 %grows, label %done, label %replace
replace:
  %spare = getelementptr %state, ptr %state, i64 0, i32 1
  %other = call ptr @with_room(ptr %spare, i64 %next.size, i64 0)
  br label %done
done:
  %target = phi ptr [null, %entry], [%end, %clear], [%other, %replace]
  store ptr %target, ptr %output
  %failed = icmp eq ptr %target, null
  ret i1 %failed
}

; After a run that has succeeded.
define void @advance_state(ptr %state, i64 %appends) nounwind {
entry:
  %grows = icmp ne i64 %appends, 0
  br i1 %grows, label %done, label %swap
swap:
  %spare = getelementptr %state, ptr %state, i64 0, i32 1
  %old = load %block, ptr %state
  %new = load %block, ptr %spare
  store %block %new, ptr %state
  store %block %old, ptr %spare
  br label %done
done:
  ret void
}

define void @empty_state(ptr %state) nounwind {
  %both = load %state, ptr %state
  %contents = extractvalue %state %both, 0, 0
  %spare = extractvalue %state %both, 1, 0
  call void @free(ptr %contents)
  call void @free(ptr %spare)
  store %state zeroinitializer, ptr %state
  ret void
}
