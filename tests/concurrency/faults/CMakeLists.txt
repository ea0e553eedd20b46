pindown_need("the tests that inject faults" found liburing>=2.3)
if(NOT found)
  return()
endif()

pindown_split_test(faults SOURCES sweep.c workload.c inject.c LIBS test-pinned-testing)
foreach(call malloc calloc realloc free pthread_key_create pthread_setspecific pthread_atfork
             io_uring_register io_uring_register_buffers_sparse)
  target_link_options(test-faults PRIVATE LINKER:--wrap=${call})
endforeach()
